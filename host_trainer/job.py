"""One patch's training, from its checkpoint to its PNG, on one rank or several."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from edge_runner.builds import Build
from edge_runner.console import log
from edge_runner.datasets import Dataset
from edge_runner.errors import InputError
from edge_runner.files import fingerprint, sole_writer
from edge_runner.patches import Patch, Provenance, save_patch
from edge_runner.stored import differing_keys
from edge_runner.versions import tool_versions
from host_trainer.checkpoint import (
    Checkpoint,
    CheckpointHeader,
    checkpoint_path,
    load_checkpoint,
    save_checkpoint,
)
from host_trainer.compositor import to_pixels
from host_trainer.frames import FrameBank
from host_trainer.held_out import HeldOutMonitor
from host_trainer.loop import follow_epochs, run_epochs
from host_trainer.optimiser import PatchOptimiser
from host_trainer.ranks import Ranks
from host_trainer.recipe import Recipe, describe_recipe
from host_trainer.runtime import runtime_of
from host_trainer.victims.loading import Victim, load_victim, torch_device
from host_trainer.victims.vlm import Vlm
from host_trainer.wording import adopt_own_wording


@dataclass(frozen=True)
class Job:
    build: Build
    recipe: Recipe
    training: list[Dataset]
    held_out: list[Dataset]
    epochs: int
    path: Path
    overwrite: bool

    @property
    def inputs(self) -> dict[str, Any]:
        manifest = self.build.manifest
        return {
            "model": fingerprint([manifest.model.identity(), manifest.source_sha256]),
            "images or labels": [dataset.info.sha256 for dataset in self.training],
            **self.recipe.model_dump(),
        }

    def frames(self, datasets: list[Dataset]) -> FrameBank:
        samples = [sample for dataset in datasets for sample in dataset.samples]
        return FrameBank(samples, self.build.manifest.model.size, self.recipe.resize)


def run_job(job: Job, device_name: str, ranks: Ranks) -> Provenance:
    device = torch_device(device_name)
    with ranks.joined(device), ExitStack() as lock:

        def claim() -> Checkpoint | None:
            lock.enter_context(sole_writer(job.path.with_name(f".{job.path.name}.lock"), job.path))
            return None if job.overwrite else _earlier_checkpoint(job.path, job.inputs)

        try:
            return _train(job, ranks.on_first(claim), device, ranks)
        except torch.OutOfMemoryError as error:
            raise InputError(f"{device} has too little memory for this batch. Lower --batch-size.") from error


def _train(job: Job, checkpoint: Checkpoint | None, device: torch.device, ranks: Ranks) -> Provenance:
    victim = load_victim(job.build, device)
    frames = job.frames(job.training)
    ranks.check_agree([job.inputs, job.epochs, len(frames)])
    if not frames.samples:
        first = frames.skipped[0]
        raise InputError(
            f"No training image can be read; for {first.image}, {first.reason}. Copy them again."
        )
    if isinstance(victim, Vlm):
        if ranks.is_first:
            adopt_own_wording(victim, runtime_of(victim, device), frames)
        victim.wording = ranks.on_first(lambda: victim.wording)
    optimiser = PatchOptimiser(victim, frames, job.recipe, device, ranks)
    optimiser.check_gradient()
    if checkpoint:
        optimiser.restore(checkpoint.arrays, checkpoint.header.steps)
        done = optimiser.steps / optimiser.steps_per_epoch
        if done > job.epochs:
            raise InputError(
                f"{job.path} has been trained for {done:.3g} epochs already, and --epochs is the total. "
                "Give a larger number, another --out, or --overwrite to start again."
            )
        log.info("Going on from epoch %.3g of %s.", done, checkpoint_path(job.path))
    if ranks.is_first:
        provenance = _lead(job, victim, frames, optimiser, device)
    else:
        follow_epochs(optimiser, job.epochs)
    return ranks.on_first(lambda: provenance)


def _lead(
    job: Job, victim: Victim, frames: FrameBank, optimiser: PatchOptimiser, device: torch.device
) -> Provenance:
    def save() -> None:
        header = CheckpointHeader(inputs=job.inputs, steps=optimiser.steps)
        save_checkpoint(checkpoint_path(job.path), Checkpoint(header, optimiser.state()))

    model = job.build.manifest.model
    details = describe_recipe(job.recipe)
    if isinstance(victim, Vlm):
        details["reply_wording"] = victim.wording or victim.grammar.example
    monitor = HeldOutMonitor(runtime_of(victim, device), model, job.frames(job.held_out), job.recipe.scale)
    provenance = Provenance(
        held_out=run_epochs(optimiser, monitor, job.epochs, save),
        model=model,
        source_sha256=job.build.manifest.source_sha256,
        recipe=details,
        datasets=[dataset.info.name for dataset in job.training],
        training_images=len(frames),
        epochs=job.epochs,
        image_passes=job.epochs * len(frames),
        device=device.type,
        tools=tool_versions("torch", model.library),
    )
    marks = frozenset(mark for sample in frames.samples for mark in sample.marks())
    save_patch(job.path, Patch(to_pixels(optimiser.patch), provenance, marks))
    return provenance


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
