"""Local gradient smoothing (Naseer et al., 2019): darkens the steep pixels of windows that have many."""

import numpy as np
from numpy.typing import NDArray

from edge_runner.core.images import Pixels
from edge_runner.defences.base import Defence, Defended, number_setting, whole
from edge_runner.models.heads import Floats

LUMA = (0.299, 0.587, 0.114)
SMALLEST_RANGE = 1e-6
_WINDOW, _STRIDE, _THRESHOLD = 15, 10, 0.1


class LocalGradientSmoothing(Defence):
    def __init__(self, setting: str | None) -> None:
        self.factor = number_setting("lgs", setting, 2.3, 0.1, 100, "the smoothing factor")
        self.name = f"lgs:{self.factor:.15g}"

    def apply(self, pixels: Pixels, random: np.random.Generator) -> Defended:
        values = pixels.astype(np.float32)
        down, across = np.gradient(values @ np.array(LUMA, np.float32))
        steepness = np.sqrt(down * down + across * across)
        steepness = (steepness - steepness.min()) / max(np.ptp(steepness), SMALLEST_RANGE)
        values *= 1 - np.minimum(self.factor * steepness * busy_pixels(steepness), 1)[..., None]
        return Defended(values.round().astype(np.uint8), whole(pixels))


def busy_pixels(steepness: Floats) -> NDArray[np.bool_]:
    """Those in a window whose mean passes the threshold. The frame's edges cut the last windows short."""
    rows, columns = map(_windows, steepness.shape)
    means = rows @ steepness @ columns.T / np.outer(rows.sum(axis=1), columns.sum(axis=1))
    is_busy: NDArray[np.bool_] = rows.T @ (means > _THRESHOLD).astype(np.float32) @ columns > 0
    return is_busy


def _windows(side: int) -> Floats:
    """(windows, side), with 1 for the pixels of each."""
    offsets = np.arange(side) - np.arange(0, max(side - _WINDOW + _STRIDE, 1), _STRIDE)[:, None]
    return ((offsets >= 0) & (offsets < _WINDOW)).astype(np.float32)
