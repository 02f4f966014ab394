"""What every format's reader returns, before any image is opened."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from edge_runner.core.errors import InputError
from edge_runner.core.files import absolute
from edge_runner.core.geometry import Box, Size
from edge_runner.core.identity import Data

_MAX_NAMED = 10


class Labeller(Data):
    model: str
    build: str
    source_sha256: str
    """Of its weights, as in a build's manifest."""


class Origin(Data):
    """What a COCO file of ours says under `info.edgepatch`."""

    folder: str
    """Where the images or the video lay when they were labelled."""
    video: str | None = None
    video_sha256: str | None = None
    labelled_by: Labeller | None = None


@dataclass(slots=True)
class LabelledImage:
    path: Path
    label_file: Path
    boxes: list[Box] = field(default_factory=list)
    """Of the class that is measured, as are the next three."""
    tracks: list[str] = field(default_factory=list)
    """In a video, one for each box."""
    bystanders: list[Box] = field(default_factory=list)
    """Objects that are marked as difficult or to be ignored."""
    crowds: int = 0
    declared_size: Size | None = None
    normalised: bool = False
    """Whether boxes are fractions of the image rather than pixels."""
    group: str | None = None
    is_found: bool = True
    """Otherwise `path` is only where the image was expected."""
    has_image_name: bool = True
    """False where the labels do not say which file is missing, and `path` is theirs."""
    expected_in: Path | None = None
    """A folder that the labels name and that exists, so that a namesake elsewhere is another picture."""
    drawn_upright: Literal["in pixels", "in shares of the declared size"] | None = None
    """Set where the tool is known to show photographs upright, whatever size it declares."""
    time_s: float | None = None
    duration_s: float | None = None

    def add_bystander(self, read_box: Callable[[], Box]) -> None:
        """Tools are careless with boxes that nobody scores. Without one, the object could be anywhere."""
        try:
            self.bystanders.append(read_box())
        except InputError:
            self.crowds += 1

    def add_tracked(self, box: Box, track: str, where: str) -> None:
        if track not in self.tracks:
            self.boxes.append(box)
            self.tracks.append(sys.intern(track))
        elif self.boxes[self.tracks.index(track)] != box:
            raise InputError(f"{where}: track {track} has two boxes in one frame.", "Give each its own id.")


@dataclass
class Labels:
    layout: str
    images: list[LabelledImage]
    classes: str = ""
    """Those that have boxes, for a message."""
    unlabelled: list[Path] = field(default_factory=list)
    """Images for which no labels were found."""
    others: Sequence[Path] = ()
    """Further images that count towards `folder`."""
    video: Path | None = None
    """The file that holds the images, whose paths are then made up of its own and a frame's name."""
    video_sha256: str | None = None
    labelled_by: Labeller | None = None

    @property
    def has_times(self) -> bool:
        return any(image.time_s is not None for image in self.images)

    @property
    def folder(self) -> Path:
        """Samples are named from here. Stored runs rely on the names: never change what counts."""
        paths = [*(image.path for image in self.images if image.has_image_name), *self.others]
        return Path(os.path.commonpath({absolute(path.parent) for path in paths} or {Path()}))


def some_of(names: Sequence[object]) -> str:
    rest = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(map(str, names[:_MAX_NAMED])) + rest
