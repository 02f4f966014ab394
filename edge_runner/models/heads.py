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

_PAIRS_AT_ONCE = 4096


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

    NumPy's calls cost more than its arithmetic here, so the best few are compared with all others at once.
    """
    ranks, corners = np.arange(len(boxes)), np.ascontiguousarray(boxes.T)
    while len(ranks):
        count = max(1, _PAIRS_AT_ONCE // len(ranks))
        starts, ends, best = corners[:2, None], corners[2:, None], corners[:, :count, None]
        sizes, sides = ends - starts, np.minimum(ends, best[2:]) - np.maximum(starts, best[:2])
        np.maximum(sides, 0, out=sides)
        areas, shared = sizes[0] * sizes[1], sides[0] * sides[1]
        is_apart = shared <= max_iou * (areas + areas.T[:count] - shared)
        is_left = np.ones(len(ranks), bool)
        for row, rank in enumerate(ranks[:count].tolist()):
            if is_left[row]:
                yield rank
                is_left &= is_apart[row]
        ranks, corners = ranks[count:][is_left[count:]], corners[:, count:].compress(is_left[count:], axis=1)
