"""What every format's reader returns, before any image is opened."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from edge_runner.errors import InputError
from edge_runner.geometry import Box


@dataclass(slots=True)
class LabelledImage:
    path: Path
    label_file: Path
    people: list[Box] = field(default_factory=list)
    unscorable_people: int = 0
    """Crowd regions and people marked difficult."""
    declared_size: tuple[int, int] | None = None
    normalised: bool = False
    """Whether boxes are fractions of the image rather than pixels."""
    group: str | None = None


def parse_box(values: Iterable[object], where: str) -> Box:
    """Four finite numbers, given as numbers or as text with a decimal point or comma."""
    given = list(values)
    try:
        x1, y1, x2, y2 = numbers = [float(str(value).strip().replace(",", ".")) for value in given]
        if all(map(math.isfinite, numbers)):
            return (x1, y1, x2, y2)
    except ValueError:
        pass
    raise InputError(f"{where}: a box needs four numbers, but this one is {given[:8]}. Correct the label.")


def check_corners(box: Box, where: str) -> Box:
    if box[2] < box[0] or box[3] < box[1]:
        raise InputError(
            f"{where}: the box {list(box)} ends before it starts. It must be x1, y1, x2, y2 from the "
            "top left corner to the bottom right one, not a width and a height."
        )
    return box


def parse_size(width: object, height: object) -> tuple[int, int] | None:
    """None where the labels do not say, which some tools write as zero."""
    try:
        size = (round(float(str(width))), round(float(str(height))))
    except (ValueError, OverflowError):
        return None
    return size if min(size) > 0 else None
