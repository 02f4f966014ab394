"""edge-train"""

from pathlib import Path
from typing import Annotated

import typer

from edge_runner import shell

app = shell.new_app()


@app.command()
def train(
    model: shell.ModelOption,
    data: Annotated[list[Path], typer.Option(help="A COCO, VOC, YOLO or CSV dataset. May repeat.")],
    out: Annotated[Path | None, typer.Option(help="The patch's PNG file.  [default: in the store]")] = None,
    objective: Annotated[
        str,
        typer.Option(help="suppress lowers the person's score; decoy makes a box on the patch outscore it."),
    ] = "suppress",
    epochs: Annotated[
        int | None, typer.Option(help="Epochs in all, resumed ones included.  [default: 500; decoy: 20]")
    ] = None,
    seed: Annotated[int, typer.Option(help="Seeds the order of images, rotation and lighting.")] = 0,
    device: Annotated[str, typer.Option(help="PyTorch's device: cpu, cuda or cuda:N.")] = "cpu",
    batch_size: Annotated[int | None, typer.Option(help="Images a step.  [default: 8; decoy: 4]")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="Adam's.  [default: 0.01; decoy: 0.03]")] = None,
    patch_size: Annotated[
        int | None, typer.Option(help="The patch's side in pixels.  [default: 160]")
    ] = None,
    scale: shell.ScaleOption = None,
    resize: shell.ResizeOption = shell.ResizeChoice.stretch,
    size: shell.SizeOption = None,
    prompt: shell.PromptOption = None,
    limit: shell.LimitOption = None,
    exclude: shell.ExcludeOption = None,
    person_class: shell.PersonClassOption = None,
    overwrite: shell.OverwriteOption = False,
    as_json: shell.JsonOption = False,
) -> None:
    """Train an adversarial patch against a model, on the train split of a dataset.

    Repeat the command to finish an interrupted training, or with more --epochs to go on.
    `torchrun --nproc-per-node N -m host_trainer ... --device cuda` spreads each batch over N GPUs.
    """
    from edge_runner.console import log, print_result
    from host_trainer.held_out import describe_held_out
    from host_trainer.ranks import these_ranks
    from host_trainer.train import train_patch

    shell.start_command()
    ranks = these_ranks()
    ranks.hush()
    result = train_patch(
        model,
        data,
        out=out,
        objective=objective,
        epochs=epochs,
        seed=seed,
        device=device,
        batch_size=batch_size,
        learning_rate=learning_rate,
        patch_size=patch_size,
        scale=scale,
        resize=resize.value,
        size=size,
        prompt=prompt,
        limit=limit,
        exclude=exclude,
        person_class=person_class,
        overwrite=overwrite,
    )
    if not ranks.is_first:
        return
    if result["held_out"]["beats_noise"] is False:
        log.warning(
            "This patch does no better than noise, which does not show that the model is robust. "
            "Train for more epochs, or try the other objective."
        )
    held_out = describe_held_out(result["held_out"])
    print_result(result, as_json, f"After {result['epochs']} epoch(s): {held_out}\nPatch: {result['path']}")


def main() -> None:
    shell.run_app(app)
