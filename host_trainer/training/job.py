"""One patch's training: what it is made from, where it is kept, and when it may go on. It loads no torch."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edge_runner.core import (
    InputError,
    OtherResultsError,
    Pixels,
    differing_keys,
    fingerprint,
    label_of,
    log,
    sole_writer,
    tool_versions,
)
from edge_runner.datasets import Dataset, Sample
from edge_runner.pipeline import Patch, Provenance, save_patch
from host_trainer.attacks.base import Attack
from host_trainer.attacks.recipe import SEARCH, Budget, Recipe, describe_recipe
from host_trainer.pipeline.frames import DEFAULT_FRAME_MEMORY_MIB, FrameBank, FrameStorage
from host_trainer.training.checkpoint import Checkpoint, checkpoint_path, load_checkpoint, save_checkpoint
from host_trainer.training.held_out import Score
from host_trainer.victims.attacked import Attacked

# Checkpoints store the keys, so only these words may change.
_LABELS = {
    "images or labels": "training images or labels",
    "starts": "the patches that it starts from",
    "start_sha256": "--start",
}


@dataclass(frozen=True)
class Job:
    attacked: list[Attacked]
    recipe: Recipe
    training: list[Dataset]
    held_out: list[Dataset]
    path: Path
    overwrite: bool = False
    frame_memory_mib: int = DEFAULT_FRAME_MEMORY_MIB
    recipe_elsewhere: Recipe | None = None
    """What the same options give on the other kind of device."""
    starts: Sequence[Patch] = ()
    """Patches that it begins from, where the recipe's gray is not to be."""

    def resumed_from(self, checkpoint: Checkpoint | None) -> "Job":
        """A training that moves between a CPU and a GPU keeps the batch that it began with."""
        other = self.recipe_elsewhere
        if checkpoint and other and checkpoint.header.inputs.get("batch_size") == other.batch_size:
            return replace(self, recipe=other)
        return self

    @property
    def start(self) -> Pixels | None:
        """For an attack by gradient, which takes one at most."""
        return self.starts[0].pixels if self.starts else None

    @property
    def inputs(self) -> dict[str, Any]:
        heads = [attacked.build.manifest.head for attacked in self.attacked]
        return {
            "model": _joint_sha256(self.attacked),
            "images or labels": [dataset.info.sha256 for dataset in self.training],
            **self.recipe.identity(),
            **{key: value for head in heads if head for key, value in head.identity().items()},
            # A search goes on taking pieces from them.
            **({"starts": [each.sha256 for each in self.starts]} if self.recipe.name == SEARCH else {}),
        }

    def locked(self) -> AbstractContextManager[object]:
        return sole_writer(self.path.with_name(f".{self.path.name}.lock"), self.path)

    def storage(self) -> FrameStorage:
        return FrameStorage(self.frame_memory_mib, self.path.parent if self.path.parent.is_dir() else None)

    def frames(self, datasets: list[Dataset], storage: FrameStorage) -> list[FrameBank]:
        """For each victim. Those of one size and padding share theirs."""
        samples = [sample for dataset in datasets for sample in dataset.samples]
        kinds = [(attacked.model.frame_size, attacked.model.pad) for attacked in self.attacked]
        banks = {
            (size, pad): FrameBank(samples, size, self.recipe.resize, storage, pad)
            for size, pad in dict.fromkeys(kinds)
        }
        return [banks[kind] for kind in kinds]

    def earlier_checkpoint(self) -> Checkpoint | None:
        cure = "Choose another --out, or pass --overwrite to replace it."
        path = checkpoint_path(self.path)
        if self.overwrite or not (path.exists() or self.path.exists()):
            return None
        if not path.exists():
            raise OtherResultsError(f"{self.path} exists, and has no checkpoint to go on from.", cure)
        checkpoint = load_checkpoint(path)
        earlier = checkpoint.header.inputs
        if earlier.get("model") == _joint_sha256([*map(_as_if_fp32, self.attacked)]):
            earlier = earlier | {"model": self.inputs["model"]}
        if changed := differing_keys(earlier, self.resumed_from(checkpoint).inputs):
            labels = ", ".join(label_of(key, _LABELS) for key in changed)
            cause = f"{self.path} was trained with other inputs (what differs: {labels})."
            raise OtherResultsError(cause, cure)
        return checkpoint

    def resume(self, attack: Attack, checkpoint: Checkpoint, budget: Budget, total_steps: int) -> None:
        checkpoint.restore(attack)
        epochs, unit = attack.steps / attack.steps_per_epoch, budget.unit
        if attack.steps > total_steps:
            done = f"{epochs:.3g}" if unit == "epochs" else attack.image_passes
            raise OtherResultsError(
                f"{self.path} has been trained for {done} {unit} already, and --{unit} is the total.",
                "Give a larger number, another --out, or --overwrite to start again.",
            )
        place = f"query {attack.steps}" if unit == "queries" else f"epoch {epochs:.3g}"
        log.info("Going on from %s of %s.", place, checkpoint.path)

    def save_checkpoint(self, attack: Attack) -> None:
        save_checkpoint(checkpoint_path(self.path), self.inputs, attack)

    def save_patch(
        self, attack: Attack, samples: Sequence[Sample], held_out: Score, **details: object
    ) -> Provenance:
        """`samples` are all that shaped or chose it."""
        records = [attacked.record for attacked in self.attacked]
        libraries = ["torch", *(name for attacked in self.attacked for name in attacked.libraries)]
        provenance = Provenance(
            held_out=held_out,
            model=records[0].model,
            source_sha256=records[0].source_sha256,
            victims=records,
            defences=self.recipe.defences,
            recipe=describe_recipe(self.recipe) | attack.details() | details,
            datasets=[dataset.info.name for dataset in self.training],
            training_images=attack.images,
            epochs=math.ceil(attack.steps / attack.steps_per_epoch),
            image_passes=attack.image_passes,
            device=attack.device,
            tools=tool_versions(*(() if self.recipe.name == SEARCH else libraries)),
        )
        marks = frozenset(mark for sample in samples for mark in sample.marks())
        marks = marks.union(*(start.training_marks for start in self.starts))
        save_patch(self.path, Patch(attack.proposal(), provenance, marks))
        return provenance


def check_has_frames(frames: FrameBank) -> None:
    if not frames.samples:
        first = frames.skipped[0]
        raise InputError(
            f"No training image can be read; for {first.image}, {first.reason}. Copy them again."
        )


def _joint_sha256(victims: list[Attacked]) -> str:
    hashes = [attacked.sha256 for attacked in victims]
    return hashes[0] if len(hashes) == 1 else fingerprint(hashes)


def _as_if_fp32(attacked: Attacked) -> Attacked:
    """An earlier release labelled an FP16 file with an FP32 input fp32. Its training was sound."""
    manifest = attacked.build.manifest
    if manifest.build != "fp16" or manifest.parity:
        return attacked
    return Attacked(replace(attacked.build, manifest=manifest.model_copy(update={"build": "fp32"})))
