"""Training state on disk: a NumPy archive with a JSON header, and nothing pickled."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edge_runner.core import InputError, Stored, atomic_file, first_line, parse_stored
from edge_runner.models import Floats
from host_trainer.attacks.base import Resumable

_CURE = "Pass --overwrite to train from the start."


class CheckpointHeader(Stored):
    inputs: dict[str, Any]
    """What must be the same for training to go on from here."""
    steps: int


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    header: CheckpointHeader
    arrays: dict[str, Floats]
    """The training's own state."""

    def restore(self, training: Resumable) -> None:
        for name, expected in training.state().items():
            if name not in self.arrays or self.arrays[name].shape != expected.shape:
                raise _damaged(self.path, f"{name} is missing or has another shape")
        training.restore(self.arrays, self.header.steps)


def checkpoint_path(patch_file: Path) -> Path:
    return patch_file.with_name(f"{patch_file.name}.checkpoint")


def save_checkpoint(path: Path, inputs: dict[str, Any], training: Resumable) -> None:
    header = CheckpointHeader(inputs=inputs, steps=training.steps)
    contents: dict[str, Any] = {"header": np.array(header.model_dump_json()), **training.state()}
    with atomic_file(path) as file:
        np.savez(file, **contents)


def load_checkpoint(path: Path) -> Checkpoint:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        text = str(arrays.pop("header"))
    except (ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise _damaged(path, first_line(error)) from error
    header = parse_stored(CheckpointHeader, text, str(path), _CURE, option="--overwrite")
    return Checkpoint(path, header, arrays)


def _damaged(path: Path, fault: str) -> InputError:
    return InputError(f"The checkpoint {path} is damaged ({fault}).", _CURE, option="--overwrite")
