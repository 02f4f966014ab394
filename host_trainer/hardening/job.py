"""One remedy's training: what it is made from, where it is kept, and when it may go on. It loads no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edge_runner.core import InputError, OtherResultsError, differing_keys
from edge_runner.datasets import Dataset
from edge_runner.defences import GUARD_FILE
from edge_runner.loading import Source
from edge_runner.models import RemedyKind
from edge_runner.pipeline import RunSpec
from host_trainer.attacks.recipe import Recipe, make_recipe
from host_trainer.training.checkpoint import Checkpoint, checkpoint_path, load_checkpoint

MODEL_FILE = "model.onnx"
METHOD = 1
"""Raise it when a checkpoint can no longer be taken further."""

_CURE = "Choose another --out, or pass --overwrite to start again."


def remedy_path(folder: Path, kind: RemedyKind) -> Path:
    return folder / (GUARD_FILE if kind == "guard" else MODEL_FILE)


@dataclass(frozen=True)
class RemedyJob:
    kind: RemedyKind
    source: Source
    training: list[Dataset]
    spec: RunSpec
    folder: Path
    overwrite: bool

    @property
    def path(self) -> Path:
        return remedy_path(self.folder, self.kind)

    @property
    def recipe(self) -> Recipe:
        """Of the patches that it is trained against."""
        staging = self.spec.staging.model_dump(include={"resize", "scale", "seed"})
        return make_recipe("hide", gamma=self.spec.thresholds.gamma, **staging)

    @property
    def source_sha256(self) -> str:
        model = self.source.model
        return model.own_sha256 or (self.source.as_given or self.source.torch_build).manifest.source_sha256

    @property
    def inputs(self) -> dict[str, Any]:
        return {
            "method": METHOD,
            "model": self.source.model.identity(),
            "training images or labels": [dataset.info.sha256 for dataset in self.training],
            **{name: getattr(self.recipe, name) for name in ("resize", "scale", "seed", "gamma")},
        }

    def earlier_checkpoint(self) -> Checkpoint | None:
        own = self.source.as_given
        if own and own.manifest.files and self.path.exists() and self.path.samefile(own.file()):
            raise InputError(f"{self.path} would replace its own source.", "Choose another --out.")
        path = checkpoint_path(self.path)
        if self.overwrite or not (path.exists() or self.path.exists()):
            return None
        if not path.exists():
            raise OtherResultsError(f"{self.path} exists, and has no checkpoint to go on from.", _CURE)
        checkpoint = load_checkpoint(path)
        if changed := differing_keys(checkpoint.header.inputs, self.inputs):
            cause = f"{self.path} was trained with other inputs (what differs: {', '.join(changed)})."
            raise OtherResultsError(cause, _CURE)
        return checkpoint
