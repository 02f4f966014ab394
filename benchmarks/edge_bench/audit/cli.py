"""edge-bench audit"""

from pathlib import Path
from typing import Annotated

import typer

from edge_runner import shell


def audit(
    invocation: typer.Context,
    model: shell.ModelOption,
    data: Annotated[list[Path], typer.Option(help=shell.DATA_HELP)],
    out: Annotated[Path, typer.Option(help="Folder for the results and the patches.")],
    build: shell.BuildOption = None,
    budget: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="How long it may take in all, as in 90s, 10m or 2h.  [default: 10m]"
        ),
    ] = None,
    passes: Annotated[
        int | None,
        typer.Option(help="Image passes and queries in all, instead of --budget. The result is repeatable."),
    ] = None,
    defence: Annotated[
        str | None, typer.Option(help="Attack the builds behind it, as in guard:DIR/guard.onnx or lgs.")
    ] = None,
    camera: shell.CameraOption = None,
    gamma: shell.GammaOption = None,
    scale: shell.ScaleOption = None,
    targets: shell.AllTargetsOption = None,
    target_class: shell.ClassOption = None,
    person_class: shell.PersonClassOption = None,
    size: shell.SizeOption = None,
    resize: shell.ResizeOption = None,
    task: shell.TaskOption = None,
    prompt: shell.PromptOption = None,
    system_prompt: shell.SystemPromptOption = None,
    limit: shell.SplitLimitOption = None,
    exclude: shell.ExcludeOption = None,
    every: shell.EveryOption = None,
    labels_from: shell.LabelsFromOption = None,
    seed: Annotated[int, typer.Option(help="Seeds the attacks, the camera and the noise control.")] = 0,
    device: shell.MeasuringDeviceOption = None,
    runtime: shell.RuntimeOption = None,
    ssh: shell.SshOption = None,
    ssh_options: shell.SshOptionsOption = None,
    remote_command: shell.RemoteCommandOption = None,
    overwrite: shell.OverwriteOption = False,
    as_json: shell.JsonOption = False,
) -> None:
    """Attack a model's builds as hard as we know how, and report whether someone can hide from them.

    It tries the ready patches, trains patches that hide and that draw false boxes against each build, and
    searches for one without gradients. All are then measured on held-out images. There is no attack setting.

    Repeat the command to finish an interrupted audit, or with a larger budget to take it further.
    """
    from edge_bench.audit.run import audit_model
    from edge_bench.audit.terminal import print_audit

    shell.start_command()
    raise typer.Exit(print_audit(audit_model(**shell.given_options(invocation, "as_json")), as_json))
