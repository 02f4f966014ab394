"""edge-bench gate"""

from pathlib import Path
from typing import Annotated

import typer

from edge_bench.report.cli import RunsArgument
from edge_runner import shell


def gate(
    runs: RunsArgument,
    max_casr: Annotated[
        str | None, typer.Option(metavar="SHARE", help="The highest cASR under any patch: 0.2 or 20%.")
    ] = None,
    max_silent: Annotated[
        str | None, typer.Option(metavar="SHARE", help="The highest rate of silent failures under any patch.")
    ] = None,
    min_clean: Annotated[
        str | None, typer.Option(metavar="SHARE", help="The lowest rate of hits on clean images.")
    ] = None,
    max_p90_ms: Annotated[float | None, typer.Option(help="The highest p90 latency.")] = None,
    max_memory_mb: Annotated[float | None, typer.Option(help="The highest peak memory, in MiB.")] = None,
    baseline: Annotated[
        list[Path] | None, typer.Option(metavar="RUN", help="Check for regressions against it. May repeat.")
    ] = None,
    margin: Annotated[
        str | None,
        typer.Option(metavar="SHARE", help="How much worse than --baseline a build may be.  [default: 5%]"),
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

    Exits 0 if all pass, 1 if one fails, 3 if the evidence does not decide, and 2 on bad input.
    """
    from edge_bench.gate.decision import gate_runs
    from edge_bench.gate.terminal import describe_gate
    from edge_runner.console import log, print_result

    shell.start_command()
    result = gate_runs(
        runs,
        max_casr=max_casr,
        max_silent=max_silent,
        min_clean=min_clean,
        max_p90_ms=max_p90_ms,
        max_memory_mb=max_memory_mb,
        baseline=baseline or (),
        margin=margin,
        strict=strict,
        any_build=any_build,
        junit=junit,
    )
    print_result(result, as_json, describe_gate(result))
    for build in result["builds"] if as_json else ():
        for caveat in build["caveats"]:
            log.warning("%s: %s", build["build"], caveat)
    raise typer.Exit(result["exit_code"])
