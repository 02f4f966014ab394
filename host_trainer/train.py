"""`train_patch`: from a user's options to a patch file. It loads torch only once they are checked."""

from collections.abc import Sequence
from typing import Any

from edge_runner import store
from edge_runner.catalogue import YOLO_ONNX
from edge_runner.classes import PersonClass
from edge_runner.datasets import load_datasets
from edge_runner.errors import InputError
from edge_runner.files import PathLike, absolute
from edge_runner.protocol import Resize
from edge_runner.sources import Source, resolve_source
from host_trainer.ranks import these_ranks
from host_trainer.recipe import DEFAULT_EPOCHS, make_recipe

_MAX_HELD_OUT_IMAGES = 128


def train_patch(
    model: PathLike,
    data: PathLike | Sequence[PathLike],
    *,
    out: PathLike | None = None,
    objective: str = "suppress",
    epochs: int | None = None,
    seed: int = 0,
    device: str = "cpu",
    batch_size: int | None = None,
    learning_rate: float | None = None,
    patch_size: int | None = None,
    scale: float | None = None,
    resize: Resize = "stretch",
    size: int | None = None,
    prompt: str | None = None,
    limit: int | None = None,
    exclude: PathLike | None = None,
    person_class: PersonClass = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Train a patch on the `train` split, as `edge-train` does with the flags of the same names.

    `epochs` is the total: with a checkpoint of the same inputs beside `out`, training goes on from there.
    Under torchrun every rank calls it, and they share each batch.
    Returns the provenance that the PNG carries, plus `path`. Bad input raises `InputError`.
    """
    recipe = make_recipe(
        objective,
        seed=seed,
        batch_size=batch_size,
        learning_rate=learning_rate,
        patch_size=patch_size,
        scale=scale,
        resize=resize,
    )
    epochs = DEFAULT_EPOCHS[objective] if epochs is None else epochs
    if epochs < 1:
        raise InputError(f"--epochs {epochs} is not allowed. Give 1 or more.")
    ranks = these_ranks()
    device = ranks.device_name(device)
    source = resolve_source(model, size=size, prompt=prompt, person_class=person_class)
    path = store.patches_folder(source.model) / f"{objective}.png" if out is None else absolute(out)
    if path.suffix.lower() != ".png" or path.is_dir():
        raise InputError(f"--out {path} must be a .png file, because other formats change the pixels.")
    training = load_datasets(data, "train", limit=limit, exclude=exclude, person_class=person_class)
    if not training:
        raise InputError("Training needs images. Pass --data.")
    held_out_limit = max(1, min(limit or _MAX_HELD_OUT_IMAGES, _MAX_HELD_OUT_IMAGES // len(training)))
    held_out = load_datasets(
        data, "val", limit=held_out_limit, exclude=exclude, person_class=person_class, allow_empty=True
    )
    check_trainable(source)
    build = source.torch_build
    from host_trainer.job import Job, run_job

    provenance = run_job(Job(build, recipe, training, held_out, epochs, path, overwrite), device, ranks)
    return {**provenance.model_dump(mode="json"), "path": str(path)}


def check_trainable(source: Source) -> None:
    given = source.as_given.manifest if source.as_given else None
    if given and (given.build != "fp32" or given.model.family != YOLO_ONNX):
        raise InputError(
            f"Cannot train through the {given.build} build {source.path}. Train on the source model that it "
            "was made from, then measure this build with that patch."
        )
