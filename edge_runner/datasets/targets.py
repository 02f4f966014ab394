"""A target is a labelled object that wears the patch."""

from collections.abc import Sequence
from dataclasses import dataclass

from edge_runner.core.classes import PERSON
from edge_runner.core.geometry import Box, area
from edge_runner.core.protocol import Targets


@dataclass(frozen=True, slots=True)
class Target:
    box: Box
    class_name: str = PERSON
    track: str | None = None
    """The same in all frames of a video that show this object."""


def choose_targets(objects: Sequence[Target], choice: Targets) -> tuple[tuple[Target, ...], list[Box]]:
    """Those that wear the patch, and the boxes of the others. Small ones are far away, so they come first."""
    by_size = sorted(objects, key=lambda each: (area(each.box), each.box))
    bare = by_size[:-1] if choice == "largest" else []
    return tuple(by_size[len(bare) :]), [each.box for each in bare]


def lone_person(targets: Sequence[Target]) -> Box | None:
    """The box, where it says all there is. Such targets are stored and hashed as that box alone."""
    return targets[0].box if len(targets) == 1 and targets[0] == Target(targets[0].box) else None
