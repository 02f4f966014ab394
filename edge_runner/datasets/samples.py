"""A dataset as it is measured: its samples, and what is stored about it."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Annotated

from PIL import Image

from edge_runner.core.files import fingerprint, fingerprint_each
from edge_runner.core.geometry import Box
from edge_runner.core.identity import Data, Settings
from edge_runner.core.images import read_image
from edge_runner.core.protocol import Split, Targets
from edge_runner.core.stored import Since
from edge_runner.datasets.labels import Labeller
from edge_runner.datasets.split import split_key
from edge_runner.datasets.targets import Target, lone_person
from edge_runner.datasets.video import read_frame


@dataclass(frozen=True, slots=True)
class Sample:
    dataset: str
    name: str
    """Unique within the dataset."""
    path: Path
    sha256: str
    targets: tuple[Target, ...]
    """In pixels of the upright image, and in the order in which they are pasted on."""
    group: str | None = None
    """Shared by images of this dataset that are not independent, such as the frames of one drive."""
    time_s: float | None = None
    """Of a video's frame, from the video's start."""
    duration_s: float | None = None
    """Until the next frame that is looked at."""
    bystanders: tuple[Box, ...] = ()
    """Objects of the class that wear no patch."""
    video_sha256: str | None = None
    """Set where `path` is a video file. `sha256` then stands for this frame of it."""

    def image(self) -> Image.Image:
        if self.video_sha256:
            return read_frame(self.path, self.video_sha256, self.time_s or 0)
        return read_image(self.path)

    @property
    def truth(self) -> Box:
        """The person of an image that passed the paper's one-person filter."""
        (target,) = self.targets
        return target.box

    def marks(self) -> tuple[str, str]:
        """Short hashes that recognise this image again: one survives renaming, the other converting."""
        edges = [round(edge) for target in self.targets for edge in target.box]
        return self.sha256[:12], fingerprint([split_key(self.path), edges])[:12]


class Skipped(Data):
    dataset: str
    image: str
    reason: str


class DatasetInfo(Settings):
    frozen_keys = (
        *("name", "layout", "labelled", "dropped", "split", "selected", "unreadable", "sha256", "caveat"),
    )
    name: str
    layout: str
    labelled: int
    dropped: dict[str, int]
    """Images that the choice of targets or the exclusion list removed, or that have no labels, by reason."""
    split: Split
    selected: int
    unreadable: int
    """Eligible images of the split that are missing or cannot be opened. Not among the selected."""
    sha256: str
    """Of the selected images, their boxes and their groups."""
    caveat: str | None = None
    target_choice: Annotated[Targets, Since(3)] = "single"
    is_video: Annotated[bool, Since(3)] = False
    every_s: Annotated[float | None, Since(3)] = None
    """How far apart a video's frames were taken, unless all were."""
    labelled_by: Annotated[Labeller | None, Since(3)] = None
    """Set where a model drew the boxes."""
    negatives: Annotated[int, Since(6)] = 0
    """Images without the class that are asked about too. `sha256` covers them."""


@dataclass(frozen=True)
class Dataset:
    info: DatasetInfo
    samples: list[Sample]
    skipped: list[Skipped]
    model_labels: Path | None = None
    """The store's file, where a model had to label the images."""
    negatives: list[Sample] = field(default_factory=list)


def cut_short(info: DatasetInfo, frames: int) -> DatasetInfo:
    """Of a video with that many usable frames, once `--limit` has been applied."""
    if info.selected + info.unreadable >= frames:
        return info
    note = f"--limit left out frames of {info.name}, so a track may stay lost for longer than it shows."
    if note in (info.caveat or ""):
        return info
    return info.model_copy(update={"caveat": " ".join(filter(None, [info.caveat, note]))})


def content_sha256(samples: Sequence[Sample]) -> str:
    return fingerprint_each(map(_identity, samples))


def _identity(sample: Sample) -> tuple[object, ...]:
    """Stored runs rely on it: a field counts only where it is set."""
    targets = lone_person(sample.targets) or [astuple(target) for target in sample.targets]
    optional = (value for value in (sample.group, sample.time_s) if value is not None)
    return (
        sample.name,
        sample.sha256,
        targets,
        *optional,
        *filter(None, (sample.duration_s, sample.bystanders)),
    )
