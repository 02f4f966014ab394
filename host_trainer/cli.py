"""edge-train"""

from pathlib import Path
from typing import Annotated

import typer

from edge_runner import shell

app = shell.new_app()


@app.command()
def train(
    invocation: typer.Context,
    model: Annotated[
        list[str],
        typer.Option(
            help="A catalogue name, your own file or checkpoint folder, or a build folder to attack that "
            "very build. May repeat, for one patch against all."
        ),
    ],
    data: Annotated[list[Path], typer.Option(help=shell.DATA_HELP)],
    out: Annotated[Path | None, typer.Option(help="The patch's PNG file.  [default: in the store]")] = None,
    objective: Annotated[
        str | None,
        typer.Option(
            help="hide leaves no box on the target; suppress, the paper's, lowers its score; decoy makes a "
            "false box on the patch outscore it.  [default: suppress; with --search or --task presence: hide]"
        ),
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(
            help="paper is the published one; fast needs far fewer passes.  [default: paper; hide: fast]"
        ),
    ] = None,
    start: Annotated[
        str | None,
        typer.Option(
            metavar="PICTURE|sign",
            help="Begin from this patch or picture, or from the printed sign.  [default: gray]",
        ),
    ] = None,
    search: Annotated[
        bool,
        typer.Option(
            "--search",
            help="Use no gradient, only the answers of the build's own runtime. It takes engines and "
            "functions too.",
        ),
    ] = False,
    queries: Annotated[
        int | None, typer.Option(help="Frames that --search may show in all.  [default: 20000]")
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(help="Epochs in all, resumed ones included.  [default: 500; decoy: 20]")
    ] = None,
    passes: Annotated[
        int | None,
        typer.Option(
            help="Image passes in all, instead of --epochs.  [default with fast: 2000 a model; on a GPU 4000]"
        ),
    ] = None,
    defence: Annotated[
        list[str] | None,
        typer.Option(
            help="Train through guard:FILE, lgs, jpeg or another defence, as in jpeg:50. May repeat."
        ),
    ] = None,
    source: Annotated[
        list[str] | None,
        typer.Option(help="The checkpoint that a GGUF build of your own model was made from. May repeat."),
    ] = None,
    seed: Annotated[int, typer.Option(help="Seeds the order of images, rotation and lighting.")] = 0,
    device: Annotated[
        str, typer.Option(help="PyTorch's device: cpu, cuda or cuda:N. With --search, a device of edge-run.")
    ] = "cpu",
    batch_size: Annotated[
        int | None, typer.Option(help="Images a step.  [default: 8; decoy: 4; fast: 1, on a GPU 8]")
    ] = None,
    learning_rate: Annotated[
        float | None, typer.Option(help="Adam's.  [default: 0.01; decoy: 0.03; fast: 0.1, with --start 0.04]")
    ] = None,
    patch_size: Annotated[
        int | None, typer.Option(help="The patch's side in pixels.  [default: 160; hide: 80]")
    ] = None,
    scale: shell.ScaleOption = None,
    camera: shell.CameraOption = None,
    gamma: shell.GammaOption = None,
    resize: shell.ResizeOption = None,
    size: shell.SizeOption = None,
    task: shell.TaskOption = None,
    prompt: shell.PromptOption = None,
    system_prompt: shell.SystemPromptOption = None,
    limit: shell.LimitOption = None,
    exclude: shell.ExcludeOption = None,
    person_class: shell.PersonClassOption = None,
    target_class: shell.ClassOption = None,
    targets: shell.TargetsOption = None,
    every: shell.EveryOption = None,
    labels_from: shell.LabelsFromOption = None,
    frame_memory: Annotated[
        int, typer.Option(help="MiB for decoded frames. Further ones go to a temporary file beside --out.")
    ] = 4096,
    autocast: Annotated[bool, typer.Option("--autocast", help="Run a detector in bf16, for GPUs.")] = False,
    compile: Annotated[bool, typer.Option("--compile", help="Run a detector through torch.compile.")] = False,
    overwrite: shell.OverwriteOption = False,
    as_json: shell.JsonOption = False,
    version: shell.VersionOption = False,
) -> None:
    """Train an adversarial patch against models or their builds, on the train split of a dataset.

    It ends with figures on images that it did not train on. Of the people found under a gray square, those
    with no box that fits are lost, and those with no box on them at all are hidden. cASR is how often the
    most confident box is wrong or missing. An image pass is one image through one model, forward and back.

    Repeat the command to finish an interrupted training, or with a greater length to go on.
    `torchrun --nproc-per-node N -m host_trainer ... --device cuda` spreads each batch over N GPUs.
    """
    from edge_runner.core import log, print_result
    from host_trainer.attacks.ranks import these_ranks
    from host_trainer.training.held_out import describe_held_out
    from host_trainer.training.train import train_patch

    shell.start_command()
    ranks = these_ranks()
    if not ranks.is_first:
        log.setLevel("ERROR")
    result = train_patch(**shell.given_options(invocation, "as_json"))
    if not ranks.is_first:
        return
    for score in result["held_out"].get("victims", [result["held_out"]]):
        if score["against_noise"] == "too few images":
            log.warning(
                "There are too few held-out images to test this patch against noise on %s.", score["victim"]
            )
        elif score["against_noise"] == "like noise":
            log.warning(
                "This patch does no better than noise on %s, which does not show that the model is robust. "
                "Train for longer, or try another objective.",
                score["victim"],
            )
    length = f"{result['epochs']} epoch(s), {result['image_passes']:,} image passes"
    if search:
        length = f"{result['image_passes']:,} queries"
    held_out = describe_held_out(result["held_out"])
    print_result(result, as_json, f"After {length}: {held_out}\nPatch: {result['path']}")


def main() -> None:
    shell.run_app(app)
