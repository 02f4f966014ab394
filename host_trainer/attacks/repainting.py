"""The random changes that the search tries on a patch."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from edge_runner.core import Pixels

_CHANGES = ("paint", "tint", "contrast", "graft", "copy", "zoom")
# The side of a square, as a share of the patch's. It shrinks with the trials, as in Patch-RS.
_LARGEST_SIDE, _SMALLEST_SIDE = 0.5, 0.1
_TRIALS_AT_FULL_SIZE = 300


def repainted(patch: Pixels, donors: Sequence[Pixels], trial: int, random: np.random.Generator) -> Pixels:
    """A copy with one change. `donors` are other patches of its size, to take pieces from."""
    size = len(patch)
    largest = max(_LARGEST_SIDE / (1 + trial / _TRIALS_AT_FULL_SIZE) ** 0.25, _SMALLEST_SIDE)
    side = max(1, round(size * math.exp(random.uniform(math.log(_SMALLEST_SIDE), math.log(largest)))))
    rows, columns = (slice(start, start + side) for start in random.integers(size - side + 1, size=2))
    result = patch.astype(np.float32)
    square, donor = result[rows, columns], donors[int(random.integers(len(donors)))]
    match random.choice(_CHANGES):
        case "paint":
            square[:] = 255 * random.integers(2, size=3)
        case "tint":
            square += 64 * random.choice([-1, 1], 3)
        case "contrast":
            square += square - square.mean(axis=(0, 1))
        case "graft":
            square[:] = donor[rows, columns]
        case "copy":
            top, left = random.integers(size - side + 1, size=2)
            square[:] = donor[top : top + side, left : left + side]
        case "zoom":
            left, top, right, bottom = size * random.uniform(0, 0.1, 4)
            box = left, top, size - right, size - bottom
            return np.asarray(Image.fromarray(patch).resize((size, size), Image.Resampling.BICUBIC, box))
    return result.clip(0, 255).round().astype(np.uint8)
