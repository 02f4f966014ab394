"""Matches all of a frame's boxes to its labelled objects, as a robot that acts on every box would."""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Literal, NamedTuple

from edge_runner.core.geometry import Box, area, iou, overlap

TargetState = Literal["found", "misplaced", "hidden"]
"""A box fits the target; or none fits, but an unmatched one touches it; or none even touches it."""

_BEST_FIRST: tuple[TargetState, ...] = ("found", "misplaced", "hidden")
_TOUCHING_SHARE = 0.5


class Detection(NamedTuple):
    """A box and how it lies to the objects, which no threshold changes. The targets are numbered first."""

    box: Box
    score: float
    ious: tuple[tuple[int, float], ...]
    """Each object that it overlaps, with their IoU, the highest first."""
    touched: tuple[int, ...]

    @classmethod
    def among(cls, objects: Sequence[Box], box: Box, score: float) -> "Detection":
        left, top, right, bottom = box
        ious, touched = [], []
        for index, each in enumerate(objects):
            if each[0] < right and left < each[2] and each[1] < bottom and top < each[3]:
                ious.append((index, iou(box, each)))
                if overlap(box, each) >= _TOUCHING_SHARE * min(area(box), area(each)) > 0:
                    touched.append(index)
        ious.sort(key=itemgetter(1), reverse=True)
        return cls(box, score, tuple(ious), tuple(touched))


class Matching(NamedTuple):
    targets: tuple[TargetState, ...]
    ghosts: int
    """Boxes that were matched to no object, target or bystander."""


def assign(detections: Iterable[Detection], tau: float) -> tuple[dict[int, Detection], list[Detection]]:
    """Best score first, each box goes to the unmatched object with which it has the highest IoU.

    Returns the box of each object that has one, and the boxes that are left over.
    """
    matched: dict[int, Detection] = {}
    unmatched = []
    for detection in detections:
        for index, value in detection.ious:
            if value >= tau and index not in matched:
                matched[index] = detection
                break
        else:
            unmatched.append(detection)
    return matched, unmatched


def match(detections: Iterable[Detection], targets: int, tau: float) -> Matching:
    """Bystanders take their boxes as the targets do, but what becomes of them is not counted."""
    matched, unmatched = assign(detections, tau)
    touched = {index for each in unmatched for index in each.touched}
    states: list[TargetState] = [
        "found" if index in matched else "misplaced" if index in touched else "hidden"
        for index in range(targets)
    ]
    return Matching(tuple(states), len(unmatched))


def worst_matching(matchings: Sequence[Matching]) -> Matching:
    """Of one image under several patches: each target at its worst, and the most ghosts."""
    by_target = zip(*(matching.targets for matching in matchings), strict=True)
    return Matching(
        tuple(max(states, key=_BEST_FIRST.index) for states in by_target),
        max(matching.ghosts for matching in matchings),
    )
