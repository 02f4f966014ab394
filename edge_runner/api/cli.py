"""edge-run"""

from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Annotated, Any

import typer

from edge_runner import shell
from edge_runner.core.errors import InputError

app = shell.new_app()


@app.command(no_args_is_help=True)
@shell.with_run_options
def run(
    invocation: typer.Context,
    bundle: Annotated[
        Path | None, typer.Argument(help="A file from edge-bench pack or judge --pack, instead of --model.")
    ] = None,
    model: shell.OptionalModelOption = None,
    device: Annotated[
        str | None,
        typer.Option(
            help="auto, cpu, cuda, jetson-orin, jetson-thor, raspberry-pi-5, or a .toml file.  "
            "[default: cpu; a bundle's own; auto with --ssh or --doctor]"
        ),
    ] = None,
    runtime: shell.RuntimeOption = None,
    ssh: shell.SshOption = None,
    ssh_options: shell.SshOptionsOption = None,
    remote_command: shell.RemoteCommandOption = None,
    *,
    threads: Annotated[int | None, typer.Option(help="CPU threads.  [default: one a core]")] = None,
    out: Annotated[Path | None, typer.Option(help="Folder for the results.  [default: in the store]")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the plan; download and run nothing.")
    ] = False,
    doctor: Annotated[
        bool, typer.Option("--doctor", help="Check the board, its runtimes and sensors; print the fixes.")
    ] = False,
    serve: Annotated[bool, typer.Option("--serve", hidden=True)] = False,
    overwrite: shell.OverwriteOption = False,
    as_json: shell.JsonOption = False,
    version: shell.VersionOption = False,
    **_: object,
) -> None:
    """Measure whom a patch hides from a build of a model, and how fast the build is.

    Each person is shown bare (clean), under a gray square, under random noise and under each patch. Of those
    found under gray, a person is lost if no box fits them under the patch, and hidden if no box even touches
    them. Ghosts are boxes that fit nobody. cASR, the conditional attack success rate, looks only at the most
    confident box: how often the patch makes it wrong or missing.

    Repeat the command to finish an interrupted run.
    """
    shell.start_command()
    options = shell.given_options(invocation, "as_json", "doctor", "dry_run")
    if serve:
        from edge_runner.remote import server

        server.serve()
    elif doctor:
        _doctor(options, as_json)
    elif dry_run:
        _dry_run(options, as_json)
    else:
        _measure(options, as_json)


def _measure(options: dict[str, Any], as_json: bool) -> None:
    from edge_runner.api.run import measure, run_bundle
    from edge_runner.report.terminal import print_summary

    if "bundle" in options:
        _refuse_others(run_bundle, options, "a bundle, which fixes what is measured. Pack it anew for that")
        result = run_bundle(**options)
        if "judges" in result:
            from edge_runner.judges.terminal import print_judges

            raise typer.Exit(print_judges(result, as_json))
    else:
        _require_model(options)
        result = measure(**{"device": "auto" if "ssh" in options else "cpu", **options})
    raise typer.Exit(print_summary(result, as_json))


def _dry_run(options: dict[str, Any], as_json: bool) -> None:
    from edge_runner.api.dry_run import describe_preview, preview
    from edge_runner.core.console import print_result

    if "bundle" in options:
        raise InputError("--dry-run plans a run of --model. `unzip -l` lists what a bundle holds.")
    _require_model(options)
    if "ssh" in options and options.get("device", "auto").lower() == "auto":
        raise InputError("--dry-run contacts no board, so it cannot find out which it is. Add --device.")
    plan = preview(**{name: options[name] for name in options.keys() & signature(preview).parameters})
    print_result(plan, as_json, describe_preview(plan))


def _doctor(options: dict[str, Any], as_json: bool) -> None:
    from edge_runner.api.places import check_device
    from edge_runner.core.console import print_result
    from edge_runner.doctor.findings import describe_findings, exit_code

    _refuse_others(check_device, options, "--doctor. Drop it")
    findings = check_device(**options)
    print_result(findings, as_json, describe_findings(findings))
    raise typer.Exit(exit_code(findings))


def _require_model(options: dict[str, Any]) -> None:
    if "model" not in options:
        raise InputError("There is nothing to measure. Pass --model, or a bundle from edge-bench pack.")


def _refuse_others(function: Callable[..., object], options: dict[str, Any], mode: str) -> None:
    for name in sorted(options.keys() - signature(function).parameters.keys()):
        flag = "A bundle" if name == "bundle" else "--" + name.removeprefix("target_").replace("_", "-")
        raise InputError(f"{flag} does not go with {mode}.")


def main() -> None:
    shell.run_app(app)
