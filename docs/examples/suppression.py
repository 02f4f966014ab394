"""From a detector's candidates to the rows that EdgePatch takes. The three examples share this file."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

# Keep weak boxes too: EdgePatch applies --gamma itself, and shows what other thresholds would give.
LOWEST_SCORE = 0.01
MAX_IOU = 0.45


def corners(centres_and_sizes: Floats) -> Floats:
    centres, halves = centres_and_sizes[:, :2], centres_and_sizes[:, 2:] / 2
    return np.hstack([centres - halves, centres + halves])


def detections(boxes: Floats, class_scores: Floats) -> Floats:
    """(N, 4) corners and (N, classes) scores in, and each class's non-maximum suppression out."""
    if not (np.isfinite(boxes).all() and np.isfinite(class_scores).all()):
        raise ValueError("the network gave NaN or infinity")  # A threshold would drop them unseen.
    classes = class_scores.argmax(axis=1).astype(np.float32)
    rows = np.column_stack([boxes, class_scores.max(axis=1), classes])
    rows = rows[rows[:, 4] >= LOWEST_SCORE]
    rows = rows[np.argsort(-rows[:, 4], kind="stable")]
    kept = []
    while len(rows):
        best, rows = rows[0], rows[1:]
        kept.append(best)
        sides = np.minimum(rows[:, 2:4], best[2:4]) - np.maximum(rows[:, :2], best[:2])
        shared = sides.clip(0).prod(axis=1)
        union = (rows[:, 2:4] - rows[:, :2]).prod(axis=1) + (best[2:4] - best[:2]).prod() - shared
        rows = rows[(rows[:, 5] != best[5]) | (shared <= MAX_IOU * union)]
    return np.array(kept, np.float32).reshape(-1, 6)
