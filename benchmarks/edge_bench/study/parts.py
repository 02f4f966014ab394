"""The axes of a study, once names and paths are resolved."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edge_bench.study.schema import DeviceEntry, StudyFile
from edge_devices.profile import Profile
from edge_runner.core import ClassChoice, Resize, silenced
from edge_runner.datasets import Dataset, DatasetInfo, load_datasets
from edge_runner.loading import Source
from edge_runner.models import Model


@dataclass(frozen=True)
class Subject:
    """A model as the study asks it."""

    name: str
    given: str
    source: Source
    options: dict[str, Any]
    """What training, exporting and measuring must all be told about it."""
    resize: Resize = "stretch"

    @property
    def model(self) -> Model:
        return self.source.model


@dataclass(frozen=True)
class Images:
    """A selection from one dataset."""

    name: str
    path: Path
    options: dict[str, Any]
    """Arguments of `measure`: `split`, `limit`, `exclude`, `targets` and `every`."""
    choice: ClassChoice
    info: DatasetInfo | None
    """None in a dry run, for a dataset that is still to be fetched or labelled."""
    is_labelled_here: bool = False
    """Whether `path` is the store's file of the labels that a model made for this study."""
    is_presence: bool = False

    @property
    def sha256(self) -> str | None:
        return self.info.sha256 if self.info else None

    def read(self, **changes: Any) -> Dataset:
        """Without the notices that planning has shown already."""
        with silenced():
            return load_datasets(
                self.path, choice=self.choice, is_presence=self.is_presence, **self.options | changes
            )[0]


def shared_options(selections: Sequence[Images]) -> dict[str, Any]:
    """The arguments with which one command takes all of these."""
    options = (item for images in selections for item in images.options.items())
    return {key: value for key, value in options if key in ("exclude", "targets", "every") and value}


@dataclass(frozen=True)
class Device:
    name: str
    profile: Profile
    entry: DeviceEntry
    state: dict[str, Any] | None = None
    """What a board said of itself."""
    problem: str | None = None
    """Why a board said nothing."""


@dataclass(frozen=True)
class PatchAttackSettings:
    """The settings of a patch to be trained."""

    objective: str
    settings: dict[str, Any]
    is_build_aware: bool = False
    """Whether each quantized build gets a patch of its own too."""


@dataclass(frozen=True)
class StudyModel:
    """A model with everything that the study does to it."""

    subject: Subject
    rewordings: list[Subject]
    builds: list[str]
    """Empty for each device's default."""
    attacks: list[PatchAttackSettings]
    patches: dict[str, Path]
    """Those given for this model alone."""
    decoding: dict[str, int]
    gamma: float | None


@dataclass(frozen=True)
class Study:
    file: StudyFile
    models: list[StudyModel]
    datasets: list[Images]
    training: dict[int | None, list[Images]]
    """For each limit that an attack has."""
    calibration: list[Images]
    devices: list[Device]
    patches: dict[str, Path]
    """Those given for every model."""


def folder_key(name: str) -> str:
    """Names with the same key would share a folder on some file system."""
    return slug(name).lower()


def slug(*names: object) -> str:
    return "-".join(re.sub(r"[^\w.]+", "-", str(name)).strip("-.")[:48] or "x" for name in names)
