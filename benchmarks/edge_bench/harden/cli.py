"""edge-bench harden"""

from pathlib import Path
from typing import Annotated

import typer

from edge_runner import shell


def harden(
    invocation: typer.Context,
    model: shell.ModelOption,
    data: Annotated[list[Path], typer.Option(help=shell.DATA_HELP)],
    out: Annotated[Path, typer.Option(help="Folder for the remedy, its audits and the page.")],
    guard: Annotated[
        bool,
        typer.Option("--guard", help="Leave the model as it is, and train a network that finds patches."),
    ] = False,
    budget: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="How long to train, as in 2h.  [default: 30m; with --guard: 10m]"),
    ] = None,
    passes: Annotated[
        int | None, typer.Option(help="Image passes in all, instead of --budget. The result is repeatable.")
    ] = None,
    audit: Annotated[
        bool, typer.Option("--audit/--no-audit", help="End by attacking the original and each remedy.")
    ] = True,
    audit_budget: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="For the original's audit. Each remedy then meets at least as many passes.  "
            "[default: a third of the training's; with --guard: as much]",
        ),
    ] = None,
    audit_passes: Annotated[int | None, typer.Option(help="Instead of --audit-budget.")] = None,
    build: shell.BuildOption = None,
    camera: shell.CameraOption = None,
    gamma: shell.GammaOption = None,
    scale: shell.ScaleOption = None,
    targets: shell.AllTargetsOption = None,
    target_class: shell.ClassOption = None,
    person_class: shell.PersonClassOption = None,
    size: shell.SizeOption = None,
    resize: shell.ResizeOption = None,
    prompt: shell.PromptOption = None,
    system_prompt: shell.SystemPromptOption = None,
    limit: shell.SplitLimitOption = None,
    exclude: shell.ExcludeOption = None,
    every: shell.EveryOption = None,
    labels_from: shell.LabelsFromOption = None,
    seed: Annotated[int, typer.Option(help="Seeds the training. The audits take other seeds.")] = 0,
    device: shell.MeasuringDeviceOption = None,
    runtime: shell.RuntimeOption = None,
    ssh: shell.SshOption = None,
    ssh_options: shell.SshOptionsOption = None,
    remote_command: shell.RemoteCommandOption = None,
    overwrite: shell.OverwriteOption = False,
    as_json: shell.JsonOption = False,
) -> None:
    """Fine-tune a detector against patches, or train a guard, and test the result against a fresh attack.

    It writes model.onnx, which drops in for the original, or guard.onnx, for --defence guard:FILE. Then it
    audits the original, a lower score threshold, LGS and each remedy in --out, and compares them on one page.
    --build, --camera and --device are for those audits. Training uses CUDA if there is a GPU.

    Repeat the command to finish an interrupted one, or with a larger budget to take it further.
    """
    from edge_bench.harden.run import harden_model
    from edge_bench.harden.terminal import print_hardening
    from edge_runner.core import log
    from host_trainer.attacks import these_ranks

    shell.start_command()
    if not (is_first := these_ranks().is_first):
        log.setLevel("ERROR")
    result = harden_model(**shell.given_options(invocation, "as_json"))
    if is_first:
        raise typer.Exit(print_hardening(result, as_json))
