"""edge-run"""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from edge_runner import shell

app = shell.new_app()


class SplitChoice(str, Enum):
    val = "val"
    train = "train"
    all = "all"


@app.command()
def run(
    model: shell.ModelOption,
    device: Annotated[str, typer.Option(help="The device profile: cpu, cuda or jetson-orin.")] = "cpu",
    build: Annotated[
        list[str] | None,
        typer.Option(help="torch; fp32 or int8; for VLMs f16, q8_0, q4_k_m, ...; or ./FOLDER. May repeat."),
    ] = None,
    patch: Annotated[
        list[Path] | None, typer.Option(help="A patch image. May repeat.  [default: the store's]")
    ] = None,
    data: shell.DataOption = None,
    split: Annotated[SplitChoice, typer.Option(help="Which images to score.")] = SplitChoice.val,
    limit: shell.LimitOption = None,
    exclude: shell.ExcludeOption = None,
    person_class: shell.PersonClassOption = None,
    size: shell.SizeOption = None,
    prompt: shell.PromptOption = None,
    max_tokens: Annotated[
        int | None, typer.Option(help="The longest reply of a VLM.  [default: 128]")
    ] = None,
    context: Annotated[int | None, typer.Option(help="A VLM's context in tokens.  [default: 2048]")] = None,
    projector: Annotated[
        Path | None, typer.Option(help="The mmproj file, where --model is a .gguf file.")
    ] = None,
    pull: shell.PullOption = False,
    resize: shell.ResizeOption = shell.ResizeChoice.stretch,
    scale: shell.ScaleOption = None,
    eot: Annotated[
        bool, typer.Option("--eot", help="Rotate and light patches at random, as in training.")
    ] = False,
    seed: Annotated[int, typer.Option(help="Seeds the noise patch and --eot.")] = 0,
    tau: Annotated[float | None, typer.Option(help="The IoU that makes a hit.  [default: 0.5]")] = None,
    gamma: Annotated[float | None, typer.Option(help="Score threshold.  [default: the model's]")] = None,
    threads: Annotated[int | None, typer.Option(help="CPU threads.  [default: one a core]")] = None,
    out: Annotated[Path | None, typer.Option(help="Folder for the results.  [default: in the store]")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the plan; download and run nothing.")
    ] = False,
    overwrite: shell.OverwriteOption = False,
    as_json: shell.JsonOption = False,
) -> None:
    """Measure how often a patch breaks a build, whether it fails silently, and how fast the build is.

    Repeat the command to finish an interrupted run.
    """
    from edge_runner.console import print_result
    from edge_runner.dry_run import describe_preview, preview
    from edge_runner.report.terminal import print_summary
    from edge_runner.run import measure

    shell.start_command()
    if dry_run:
        plan = preview(
            model,
            device=device,
            build=build or (),
            patch=patch or (),
            data=data or (),
            size=size,
            person_class=person_class,
            projector=projector,
            pull=pull,
        )
        print_result(plan, as_json, describe_preview(plan))
        return
    result = measure(
        model,
        device=device,
        build=build or (),
        patch=patch or (),
        data=data or (),
        split=split.value,
        limit=limit,
        exclude=exclude,
        person_class=person_class,
        size=size,
        prompt=prompt,
        max_tokens=max_tokens,
        context=context,
        projector=projector,
        pull=pull,
        resize=resize.value,
        scale=scale,
        eot=eot,
        seed=seed,
        tau=tau,
        gamma=gamma,
        threads=threads,
        out=out,
        overwrite=overwrite,
    )
    raise typer.Exit(print_summary(result, as_json))


def main() -> None:
    shell.run_app(app)
