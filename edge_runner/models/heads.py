"""Turns a detector's raw outputs into boxes, as its own library does."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_runner.core.protocol import CROWDED_SCORE, MAX_BOXES, MAX_CROWDED_BOXES, SCORE_FLOOR
from edge_runner.models.spec import ModelSpec

Floats = NDArray[np.float32]
ScoredBox = tuple[float, float, float, float, float]
"""x1, y1, x2, y2 in frame pixels, then the score of the class that is measured."""

_PAIRS_AT_ONCE = 8192


class Candidates(NamedTuple):
    boxes: Floats
    """(N, 4) corners."""
    scores: Floats
    """(N, classes), multiplied by the objectness where there is one."""
    column: int
    """Of the class that is measured."""


def candidates(spec: ModelSpec, outputs: Sequence[Floats]) -> Candidates:
    boxes, columns = spec.split(outputs)
    return _of_rows(spec, boxes[0], columns[0])


def _of_rows(spec: ModelSpec, boxes: Floats, columns: Floats) -> Candidates:
    boxes, columns = spec.pixel_corners(np.asarray(boxes, np.float32), np), np.asarray(columns, np.float32)
    if spec.layout.scores == "score and class id":
        is_measured = columns[:, 1:2] == spec.class_id
        return Candidates(boxes, np.hstack([is_measured, ~is_measured]) * columns[:, :1], 0)
    if spec.layout.scores == "objectness and classes":
        return Candidates(boxes, columns[:, 1:] * columns[:, :1], spec.class_id)
    return Candidates(boxes, columns, spec.class_id)


def decode_boxes(spec: ModelSpec, outputs: Sequence[Floats]) -> list[ScoredBox]:
    """The best boxes of the class, however weak, and the confident ones beyond them, clipped to the frame."""
    raw_boxes, columns = (part[0] for part in spec.split(outputs))
    scores = spec.class_scores(np.asarray(columns[:, : spec.score_columns(spec.class_id + 1)], np.float32))
    # Only a few rows in a hundred reach the floor, so only those are decoded.
    possible = np.flatnonzero(scores >= SCORE_FLOOR)
    found, scores = _of_rows(spec, raw_boxes[possible], columns[possible]), scores[possible]
    if pairs := spec.layout.best_pairs:
        of_all_classes = np.asarray(columns, np.float32)
        rows = np.flatnonzero(scores >= _lowest_of_best(of_all_classes, min(pairs, len(of_all_classes))))
    else:
        rows = np.flatnonzero(found.scores.argmax(axis=1) == found.column)
    rows = rows[np.argsort(-scores[rows], kind="stable")]
    confident = int(np.count_nonzero(scores[rows] >= CROWDED_SCORE))
    max_iou = spec.layout.nms_iou
    ranks = range(len(rows)) if max_iou is None else _unsuppressed(found.boxes[rows], max_iou)
    rows = rows[_recorded(ranks, confident)]
    boxes = found.boxes[rows].astype(float).clip(0, 2 * spec.size).round(3).tolist()
    kept_scores = scores[rows].astype(float).round(7).tolist()
    return [(x1, y1, x2, y2, score) for (x1, y1, x2, y2), score in zip(boxes, kept_scores, strict=True)]


def _lowest_of_best(scores: Floats, count: int) -> float:
    contenders = scores[scores >= SCORE_FLOOR]
    return float(np.partition(contenders, -count)[-count]) if len(contenders) > count else 0.0


def _recorded(ranks: Iterable[int], confident: int) -> list[int]:
    """Those that a record keeps, where the ranks below `confident` reach `CROWDED_SCORE`."""
    kept: list[int] = []
    for rank in ranks:
        # Exactly 20 confident boxes would look like a record that had no room for more.
        room = MAX_BOXES + (len(kept) == MAX_BOXES and kept[-1] < confident)
        if len(kept) >= (MAX_CROWDED_BOXES if rank < confident else room):
            break
        kept.append(rank)
    return kept


def _unsuppressed(boxes: Floats, max_iou: float) -> Iterator[int]:
    """Greedy non-maximum suppression of boxes that are sorted by score.

    NumPy's calls cost more than its arithmetic here, so several boxes are compared with all at once, and sets
    of boxes are the bits of an integer.
    """
    corners = np.ascontiguousarray(boxes.T)
    starts, ends = corners[:2, None], corners[2:, None]
    areas = (ends - starts).prod(axis=0)
    still_open, step = (1 << len(boxes)) - 1, max(1, _PAIRS_AT_ONCE // max(len(boxes), 1))
    while still_open:
        first = (still_open & -still_open).bit_length() - 1
        block = corners[:, first : first + step, None]
        sides = np.minimum(ends, block[2:]) - np.maximum(starts, block[:2])
        np.maximum(sides, 0, out=sides)
        shared = sides[0] * sides[1]
        is_apart = shared <= max_iou * (areas + areas.T[first : first + step] - shared)
        for best, apart in enumerate(np.packbits(is_apart, axis=1, bitorder="little"), start=first):
            if still_open >> best & 1:
                yield best
                still_open &= int.from_bytes(apart.tobytes(), "little") & ~(1 << best)
