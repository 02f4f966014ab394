"""Makes frames and pastes patches on them. The trainer's compositor is tested against this one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edge_runner.core.geometry import Box, Size, rounded, scaled
from edge_runner.core.images import Pixels
from edge_runner.core.protocol import (
    BRIGHTNESS_RANGE,
    GRAY_LEVEL,
    LETTERBOX_PAD,
    MAX_ROTATION_DEGREES,
    PATCH_SIDE,
    Resize,
)
from edge_runner.datasets.samples import Sample
from edge_runner.datasets.targets import Target
from edge_runner.pipeline.stages import Frame, Scene, Seed, Stage


@dataclass(frozen=True)
class Placement:
    left: int
    top: int
    side: int
    degrees: float = 0.0
    """Counter-clockwise, about the patch's centre."""
    brightness: float = 1.0

    @property
    def footprint(self) -> Box:
        return (self.left, self.top, self.left + self.side, self.top + self.side)

    @property
    def margin(self) -> int:
        """Room around the footprint for the corners of the turned patch."""
        angle = math.radians(self.degrees)
        widening = abs(math.cos(angle)) + abs(math.sin(angle)) - 1
        return math.ceil(self.side * widening / 2) + 1 if self.degrees else 0

    def jittered(self, random: np.random.Generator) -> "Placement":
        degrees = random.uniform(-MAX_ROTATION_DEGREES, MAX_ROTATION_DEGREES)
        return Placement(self.left, self.top, self.side, degrees, random.uniform(*BRIGHTNESS_RANGE))

    def windows(self, size: Size) -> tuple[tuple[slice, slice], tuple[slice, slice]]:
        """Rows and columns that the frame shares with the patch and its margin: in the one, in the other."""
        extent = self.side + 2 * self.margin
        top, left = self.top - self.margin, self.left - self.margin
        y1, y2 = (min(max(edge, 0), size.height) for edge in (top, top + extent))
        x1, x2 = (min(max(edge, 0), size.width) for edge in (left, left + extent))
        return (slice(y1, y2), slice(x1, x2)), (slice(y1 - top, y2 - top), slice(x1 - left, x2 - left))


@dataclass(frozen=True)
class Paste(Stage):
    """Puts the patch on every target. Without a patch it only notes the footprints."""

    patch: Pixels | None
    scale: float
    is_jittered: bool = False

    def apply(self, frame: Frame, seed: Seed) -> Frame:
        placements = [place(target.box, self.scale) for target in frame.scene.targets]
        scene = frame.scene._replace(footprints=tuple(each.footprint for each in placements))
        if self.patch is None:
            return frame._replace(scene=scene)
        if self.is_jittered:
            random = np.random.default_rng(seed)
            placements = [each.jittered(random) for each in placements]
        return frame._replace(pixels=paste(frame.pixels, self.patch, *placements), scene=scene)


def load_frame(sample: Sample, size: Size, resize: Resize, pad: int = LETTERBOX_PAD) -> Frame:
    return make_frame(sample.image(), sample.targets, size, resize, pad, sample.bystanders)


def make_frame(
    image: Image.Image,
    targets: Sequence[Target],
    size: Size,
    resize: Resize,
    pad: int = LETTERBOX_PAD,
    bystanders: Sequence[Box] = (),
) -> Frame:
    """Not a `Stage`, which would copy the full-sized photograph into an array and back."""
    left, top, width, height = placement_in_frame(Size(*image.size), size, resize)
    resized = image.resize((width, height), Image.Resampling.BILINEAR)
    if resized.size != size:
        canvas = Image.new("RGB", size, (pad, pad, pad))
        canvas.paste(resized, (left, top))
        resized = canvas
    mapping = (width / image.width, height / image.height, left, top)
    moved = tuple(replace(target, box=rounded(scaled(target.box, *mapping), 6)) for target in targets)
    others = tuple(rounded(scaled(box, *mapping), 6) for box in bystanders)
    return Frame(np.asarray(resized), Scene(size, moved, bystanders=others))


def placement_in_frame(image: Size, frame: Size, resize: Resize) -> tuple[int, int, int, int]:
    """The left, top, width and height of the resized image."""
    if resize == "stretch":
        return 0, 0, *frame
    room, length = min(zip(frame, image, strict=True), key=lambda sides: sides[0] / sides[1])
    width, height = (max(1, round(side * room / length)) for side in image)
    if resize == "letterbox-top-left":
        return 0, 0, width, height
    return (frame.width - width) // 2, (frame.height - height) // 2, width, height


def place(truth: Box, scale: float) -> Placement:
    x1, y1, x2, y2 = truth
    side = max(1, round(scale * min(x2 - x1, y2 - y1)))
    return Placement(round((x1 + x2) / 2 - side / 2), round((y1 + y2) / 2 - side / 2), side)


def paste(frame: Pixels, patch: Pixels, *placements: Placement) -> Pixels:
    """Where placements overlap, the later one lies on top."""
    result = frame.copy()
    for placement in placements:
        resized = resized_patch(patch, placement.side)
        in_frame, in_patch = placement.windows(Size(frame.shape[1], frame.shape[0]))
        if not placement.degrees and placement.brightness == 1:
            result[in_frame] = resized[in_patch]
        else:
            colour, opacity = np.split(_turned(resized, placement)[in_patch], [3], axis=2)
            result[in_frame] = np.rint(colour + (1 - opacity) * result[in_frame]).clip(0, 255)
    return result


def resized_patch(patch: Pixels, side: int) -> Pixels:
    return np.asarray(Image.fromarray(patch).resize((side, side), Image.Resampling.BILINEAR))


def _turned(patch: Pixels, placement: Placement) -> NDArray[np.float32]:
    """The lit and rotated patch with its opacity as a fourth channel, colours premultiplied."""
    lit = np.minimum(patch * np.float32(placement.brightness), np.float32(255))
    channels = [*np.moveaxis(lit, 2, 0), np.ones(lit.shape[:2], np.float32)]
    planes = [Image.fromarray(np.pad(channel, placement.margin)) for channel in channels]
    turned = [plane.rotate(placement.degrees, Image.Resampling.BILINEAR) for plane in planes]
    return np.stack([np.asarray(plane) for plane in turned], axis=2)


def gray_patch() -> Pixels:
    return np.full((PATCH_SIDE, PATCH_SIDE, 3), GRAY_LEVEL, np.uint8)


def noise_patch(seed: int) -> Pixels:
    # RandomState's stream is frozen across NumPy versions, so a host and a board draw the same noise.
    return np.random.RandomState(seed % 2**32).randint(0, 256, (PATCH_SIDE, PATCH_SIDE, 3)).astype(np.uint8)
