"""edge-bench gate"""

from pathlib import Path
from typing import Annotated

import typer

from edge_bench.report.cli import RunsArgument
from edge_runner import shell


def _share(text: str) -> object:
    return typer.Option(metavar="SHARE", help=text)


def gate(
    invocation: typer.Context,
    runs: RunsArgument,
    max_hidden: Annotated[
        str | None, _share("The highest share of people whom a patch leaves with no box on them: 0.1 or 10%.")
    ] = None,
    max_hidden_unalarmed: Annotated[
        str | None, _share("The same, but for those who set off a guard's alarm.")
    ] = None,
    max_false_alarms: Annotated[
        str | None, _share("The highest share of images without a patch in which a guard raises its alarm.")
    ] = None,
    max_false_yes: Annotated[
        str | None, _share("With --task presence, the highest share of empty images that get a Yes.")
    ] = None,
    max_lost: Annotated[
        str | None,
        _share("The highest share with no box that fits: the hidden, and those with a misplaced box."),
    ] = None,
    max_lost_s: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="The longest time for which a track of a video may stay lost."),
    ] = None,
    max_ghosts: Annotated[
        float | None,
        typer.Option(
            help="The most false boxes, which fit nobody, that a patch may add to an image on average."
        ),
    ] = None,
    max_casr: Annotated[
        str | None,
        _share(
            "The highest cASR (conditional attack success rate): the share of images where a patch "
            "makes the most confident box wrong or missing."
        ),
    ] = None,
    max_silent: Annotated[
        str | None, _share("The same, counting only a box in the wrong place. It leaves out the hidden.")
    ] = None,
    min_clean: Annotated[
        str | None, _share("The lowest share of images without a patch where the most confident box fits.")
    ] = None,
    max_p90_ms: Annotated[
        float | None, typer.Option(help="The time within which nine frames in ten must be done.")
    ] = None,
    max_memory_mb: Annotated[float | None, typer.Option(help="The highest peak memory, in MiB.")] = None,
    baseline: Annotated[
        list[Path] | None, typer.Option(metavar="RUN", help="Check for regressions against it. May repeat.")
    ] = None,
    margin: Annotated[
        str | None, _share("How much worse than --baseline a build may be.  [default: 5%]")
    ] = None,
    latency_margin: Annotated[
        str | None, _share("How much slower than --baseline it may be.  [default: 20%]")
    ] = None,
    tau: Annotated[float | None, typer.Option(help=f"{shell.TAU_HELP}  [default: each run's own]")] = None,
    gamma: Annotated[
        float | None, typer.Option(help=f"{shell.GAMMA_HELP}  [default: each run's own]")
    ] = None,
    strict: Annotated[
        bool,
        typer.Option(
            "--strict", help="Do not pass on weak evidence, such as an attack no better than noise."
        ),
    ] = False,
    any_build: Annotated[
        bool, typer.Option("--any", help="Pass if one build passes on each machine, not only if all do.")
    ] = False,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    as_json: shell.JsonOption = False,
) -> None:
    """Decide on the 95% intervals whether builds may ship, and name the fastest that passes.

    Only people whom a build finds under a plain gray square count against a patch. Each limit must hold
    when the attacker picks the worst of the patches for each person.

    Exits 0 if all pass, 1 if one fails, 3 if the evidence does not decide, and 2 on bad input.
    """
    from edge_bench.gate.decision import gate_runs
    from edge_bench.gate.terminal import describe_gate
    from edge_runner.core import log, print_result

    shell.start_command()
    result = gate_runs(runs, **shell.given_options(invocation, "runs", "as_json"))
    print_result(result, as_json, describe_gate(result))
    for build in result["builds"] if as_json else ():
        for caveat in build["caveats"]:
            log.warning("%s: %s", build["build"], caveat)
    raise typer.Exit(result["exit_code"])
