"""`train_patch`: from a user's options to a patch file. It loads torch only once they are checked."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edge_runner import store
from edge_runner.builds import Build
from edge_runner.catalogue import YOLO_ONNX, Model
from edge_runner.classes import PersonClass
from edge_runner.console import log
from edge_runner.datasets import Dataset, load_datasets
from edge_runner.errors import InputError
from edge_runner.files import PathLike, absolute, fingerprint, sole_writer
from edge_runner.patches import Patch, Provenance, save_patch
from edge_runner.protocol import Resize
from edge_runner.sources import Source, resolve_source
from edge_runner.stored import differing_keys
from edge_runner.versions import tool_versions
from host_trainer.checkpoint import (
    Checkpoint,
    CheckpointHeader,
    checkpoint_path,
    load_checkpoint,
    save_checkpoint,
)
from host_trainer.frames import FrameBank
from host_trainer.recipe import DEFAULT_EPOCHS, Recipe, describe_recipe, make_recipe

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
    with sole_writer(path.with_name(f".{path.name}.lock"), path):
        import torch

        try:
            provenance = _train(build, recipe, training, held_out, epochs, device, path, overwrite)
        except torch.OutOfMemoryError as error:
            raise InputError(f"{device} has too little memory for this batch. Lower --batch-size.") from error
    return {**provenance.model_dump(mode="json"), "path": str(path)}


def check_trainable(source: Source) -> None:
    given = source.as_given.manifest if source.as_given else None
    if given and (given.build != "fp32" or given.model.family != YOLO_ONNX):
        raise InputError(
            f"Cannot train through the {given.build} build {source.path}. Train on the source model that it "
            "was made from, then measure this build with that patch."
        )


def _train(
    build: Build,
    recipe: Recipe,
    training: list[Dataset],
    held_out: list[Dataset],
    epochs: int,
    device_name: str,
    path: Path,
    overwrite: bool,
) -> Provenance:
    from host_trainer.compositor import to_pixels
    from host_trainer.held_out import HeldOutMonitor
    from host_trainer.loop import run_epochs
    from host_trainer.optimiser import PatchOptimiser
    from host_trainer.runtime import runtime_of
    from host_trainer.victims.loading import load_victim, torch_device
    from host_trainer.victims.vlm import Vlm
    from host_trainer.wording import adopt_own_wording

    model = build.manifest.model
    inputs = {
        "model": fingerprint([model.identity(), build.manifest.source_sha256]),
        "images or labels": [dataset.info.sha256 for dataset in training],
        **recipe.model_dump(),
    }
    checkpoint = None if overwrite else _earlier_checkpoint(path, inputs)
    device = torch_device(device_name)
    victim = load_victim(build, device)
    frames, held_out_frames = (
        FrameBank([sample for dataset in datasets for sample in dataset.samples], model.size, recipe.resize)
        for datasets in (training, held_out)
    )
    if not frames.samples:
        first = frames.skipped[0]
        raise InputError(
            f"No training image can be read; for {first.image}, {first.reason}. Copy them again."
        )

    runtime = runtime_of(victim, device)
    details = describe_recipe(recipe)
    if isinstance(victim, Vlm):
        adopt_own_wording(victim, runtime, frames)
        details["reply_wording"] = victim.wording or victim.grammar.example
    optimiser = PatchOptimiser(victim, frames, recipe, device)
    optimiser.check_gradient()
    if checkpoint:
        optimiser.restore(checkpoint.arrays, checkpoint.header.steps)
        done = optimiser.steps / optimiser.steps_per_epoch
        if done > epochs:
            raise InputError(
                f"{path} has been trained for {done:.3g} epochs already, and --epochs is the total. "
                "Give a larger number, another --out, or --overwrite to start again."
            )
        log.info("Going on from epoch %.3g of %s.", done, checkpoint_path(path))

    def save() -> None:
        header = CheckpointHeader(inputs=inputs, steps=optimiser.steps)
        save_checkpoint(checkpoint_path(path), Checkpoint(header, optimiser.state()))

    monitor = HeldOutMonitor(runtime, model, held_out_frames, recipe.scale)
    provenance = Provenance(
        held_out=run_epochs(optimiser, monitor, epochs, save),
        model=model,
        source_sha256=build.manifest.source_sha256,
        recipe=details,
        datasets=[dataset.info.name for dataset in training],
        training_images=len(frames),
        epochs=epochs,
        image_passes=epochs * len(frames),
        device=device.type,
        tools=tool_versions("torch", _library(model)),
    )
    marks = frozenset(mark for sample in frames.samples for mark in sample.marks())
    save_patch(path, Patch(to_pixels(optimiser.patch), provenance, marks))
    return provenance


def _library(model: Model) -> str:
    return "onnx2torch" if model.family == YOLO_ONNX else "transformers"


def _earlier_checkpoint(patch_file: Path, inputs: dict[str, Any]) -> Checkpoint | None:
    cure = "Choose another --out, or pass --overwrite to replace it."
    path = checkpoint_path(patch_file)
    if not path.exists():
        if patch_file.exists():
            raise InputError(f"{patch_file} exists, and has no checkpoint to go on from. {cure}")
        return None
    checkpoint = load_checkpoint(path)
    if changed := differing_keys(checkpoint.header.inputs, inputs):
        raise InputError(
            f"{patch_file} was trained with other inputs (what differs: {', '.join(changed)}). {cure}"
        )
    return checkpoint
