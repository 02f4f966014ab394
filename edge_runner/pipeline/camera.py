"""What print, cloth, distance and a sensor do to a patch, as numbers that runner and trainer both apply."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edge_runner.core.geometry import Box, Size
from edge_runner.core.images import Pixels
from edge_runner.core.protocol import MAX_ROTATION_DEGREES, Camera
from edge_runner.defences.filters import Blur, Jpeg
from edge_runner.pipeline.compositor import Placement, place
from edge_runner.pipeline.stages import Seed

Range = tuple[float, float]
Values = NDArray[np.float32]

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_CONTROL_POINTS = 5
# Bicubic interpolation passes its control points by less than this factor.
_OVERSHOOT = 1.6


@dataclass(frozen=True)
class CameraRanges:
    """A single number is the most in either direction. Lengths are shares of the patch's side."""

    shift: float
    size: float
    degrees: float
    width: Range
    """What is left of it when the wearer turns away."""
    tilt: float
    """How much nearer one edge is than the centre."""
    wrinkles: float
    shadows: float
    black: Range
    white: Range
    saturation: Range
    relighting: Range
    """How far the print takes on the contrast of what it covers, as in REAP (Hingun et al. 2023)."""
    resolution: Range
    blur_px: Range
    exposure: float
    white_balance: float
    noise_levels: Range
    jpeg_quality: Range


# Stored runs name these, so a changed number needs a new name.
CAMERAS: dict[Camera, CameraRanges] = {
    "mild": CameraRanges(
        shift=0.05,
        size=0.1,
        degrees=MAX_ROTATION_DEGREES,
        width=(0.9, 1),
        tilt=0.05,
        wrinkles=0.015,
        shadows=0.05,
        black=(0.02, 0.08),
        white=(0.88, 0.98),
        saturation=(0.85, 1),
        relighting=(0, 0.2),
        resolution=(0.75, 1),
        blur_px=(0.2, 0.6),
        exposure=0.1,
        white_balance=0.03,
        noise_levels=(0, 3),
        jpeg_quality=(75, 95),
    ),
    "harsh": CameraRanges(
        shift=0.15,
        size=0.2,
        degrees=30,
        width=(0.7, 1),
        tilt=0.12,
        wrinkles=0.05,
        shadows=0.2,
        black=(0.05, 0.15),
        white=(0.75, 0.95),
        saturation=(0.6, 0.9),
        relighting=(0.2, 0.8),
        resolution=(0.45, 0.8),
        blur_px=(0.4, 1.1),
        exposure=0.3,
        white_balance=0.08,
        noise_levels=(2, 8),
        jpeg_quality=(40, 75),
    ),
}


class WornPatch(NamedTuple):
    """How the patch appears on one target."""

    placement: Placement
    window: tuple[slice, slice]
    """The rows and columns of the frame that it can reach."""
    grid: Values
    """(rows, columns, 2): the x and y in the patch, from -1 to 1, that each pixel of the window shows."""
    shading: Values
    """(rows, columns)"""
    colours: Values
    """(3, 3), from the file's red, green and blue to those of the lit print."""
    black: float
    """Added after `colours`, on a scale from 0 to 1."""


class Sensor(NamedTuple):
    """What happens to the whole frame, in this order."""

    reduced: Size
    blur: Blur
    gains: Values
    noise: Values
    """(height, width, 3), in 8-bit levels."""
    jpeg: Jpeg


class CameraDraw(NamedTuple):
    worn: list[WornPatch]
    sensor: Sensor


def draw_camera(camera: Camera, frame: Pixels, truths: Sequence[Box], scale: float, seed: Seed) -> CameraDraw:
    """`frame` is without any patch."""
    # RandomState's stream is frozen across NumPy versions, so a host and a board draw the same.
    random, ranges = np.random.RandomState(np.random.MT19937(list(seed))), CAMERAS[camera]
    sensor = _sensor(ranges, Size(frame.shape[1], frame.shape[0]), random)
    return CameraDraw([_worn(ranges, frame, truth, scale, random) for truth in truths], sensor)


def _sensor(ranges: CameraRanges, size: Size, random: np.random.RandomState) -> Sensor:
    resolution = random.uniform(*ranges.resolution)
    gains = (1 + _either_way(ranges.exposure, random)) * (1 + _either_way(ranges.white_balance, random, 3))
    blur = Blur(f"{random.uniform(*ranges.blur_px):.3f}")
    jpeg = Jpeg(f"{random.uniform(*ranges.jpeg_quality):.0f}")
    noise = random.uniform(*ranges.noise_levels) * random.standard_normal((size.height, size.width, 3))
    reduced = Size(*(max(1, round(resolution * side)) for side in size))
    return Sensor(reduced, blur, gains.astype(np.float32), noise.astype(np.float32), jpeg)


def _worn(
    ranges: CameraRanges, frame: Pixels, truth: Box, scale: float, random: np.random.RandomState
) -> WornPatch:
    upright = place(truth, scale * (1 + _either_way(ranges.size, random).item()))
    side, size = upright.side, Size(frame.shape[1], frame.shape[0])
    right, down = (round(side * share) for share in _either_way(ranges.shift, random, 2))
    placement = Placement(upright.left + right, upright.top + down, side)
    angle = math.radians(_either_way(ranges.degrees, random).item())
    cos, sin = math.cos(angle), math.sin(angle)
    width, tilt = random.uniform(*ranges.width), _either_way(ranges.tilt, random, 2)
    # The patch reaches from -1 to 1, so a share of its side counts twice.
    folds = 2 * _either_way(ranges.wrinkles, random, 2, _CONTROL_POINTS, _CONTROL_POINTS)
    shadows = _either_way(ranges.shadows, random, _CONTROL_POINTS, _CONTROL_POINTS)

    flat = 1 + 2 * ranges.wrinkles * _OVERSHOOT
    reach = flat / (1 - flat * np.abs(tilt).sum()) * (abs(cos) + abs(sin))
    margin = math.ceil(side * (reach - 1) / 2) + 2
    extent = side + 2 * margin
    window, within = Placement(placement.left - margin, placement.top - margin, extent).windows(size)
    y, x = 2 * (np.mgrid[within] - (extent - 1) / 2) / side
    turned = np.stack([(cos * x - sin * y) / width, sin * x + cos * y], axis=2)
    # Beyond the horizon of a tilted plane there is no patch.
    grid = turned / np.maximum(1 + turned @ tilt, 1e-3)[..., None]
    grid += np.stack([_smooth(field, extent)[within] for field in folds], axis=2)
    shading = 1 + _smooth(shadows, extent)[within]
    colours, black = _lit_print(ranges, frame[placement.windows(size)[0]], random)
    return WornPatch(placement, window, grid.astype(np.float32), shading, colours, black)


def _lit_print(ranges: CameraRanges, covered: Pixels, random: np.random.RandomState) -> tuple[Values, float]:
    black, white, saturation, share = (
        random.uniform(*each) for each in (ranges.black, ranges.white, ranges.saturation, ranges.relighting)
    )
    dark, bright = np.percentile(covered @ _LUMA / 255, [20, 80]) if covered.size else (0, 1)
    contrast = 1 - share + share * (bright - dark)
    colours = contrast * (white - black) * (saturation * np.eye(3) + (1 - saturation) * _LUMA)
    return colours.astype(np.float32), float(contrast * black + share * dark)


def _either_way(most: float, random: np.random.RandomState, *shape: int) -> NDArray[np.float64]:
    return random.uniform(-most, most, shape)


def _smooth(points: NDArray[np.float64], side: int) -> Values:
    field = Image.fromarray(points.astype(np.float32))
    return np.asarray(field.resize((side, side), Image.Resampling.BICUBIC))
