"""Other views of a training frame, so that a few hundred photographs go a long way."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edge_runner.core import LETTERBOX_PAD, Box, Size, area, clip, scaled
from edge_runner.datasets import Target
from edge_runner.pipeline import Frame, Placement, Scene, place
from host_trainer.hardening.textures import Random, log_uniform, recoloured
from host_trainer.pipeline.compositor import to_tensor

_STRETCH, _SHIFT = 1.15, 0.15
# Of a target's sides.
_PATCH_OFFSET = 0.07
_SMALLEST_SCALE, _LARGEST_SCALE = 0.8, 1.4
_LEAST_IN_VIEW = 0.6


def random_view(
    frame: Frame, random: Random, zooms: tuple[float, float], device: torch.device
) -> tuple[Tensor, Scene]:
    """Zoomed, shifted, mirrored and relit, with one of the targets kept in view."""
    scene, sides = frame.scene, np.array(frame.scene.size, float)
    corners = np.reshape(scene.targets[random.integers(len(scene.targets))].box, (2, 2))
    zoom = min(log_uniform(random, *zooms), 1.1 * (sides / np.maximum(corners[1] - corners[0], 1)).min())
    stretch = log_uniform(random, 1 / _STRETCH, _STRETCH)
    factors = zoom * np.array([stretch * random.choice([-1, 1]), 1 / stretch])
    room = np.maximum(sides - (corners[1] - corners[0]) * abs(factors), 0) / 2
    centre = corners.mean(axis=0) - sides / 2
    wanted = (centre * factors + random.uniform(-_SHIFT, _SHIFT, 2) * sides).clip(-room, room)
    shift = wanted - centre * factors
    to_source = np.column_stack([np.diag(1 / factors), -2 * shift / sides / factors])
    image, pad = to_tensor(frame.pixels, device)[None], LETTERBOX_PAD / 255
    grid = functional.affine_grid(image.new_tensor(to_source[None]), [*image.shape], align_corners=False)
    image = functional.grid_sample(image - pad, grid, align_corners=False)[0] + pad

    def moved(box: Box) -> Box:
        x1, y1, x2, y2 = scaled(box, *factors.tolist(), *(shift + sides / 2 * (1 - factors)).tolist())
        return min(x1, x2), y1, max(x1, x2), y2

    boxes = [moved(target.box) for target in scene.targets]
    shares = [area(clip(box, *scene.size)) / max(area(box), 1e-6) for box in boxes]
    is_target = [share >= min(_LEAST_IN_VIEW, max(shares)) for share in shares]
    targets = tuple(
        Target(clip(box, *scene.size)) for box, flag in zip(boxes, is_target, strict=True) if flag
    )
    return recoloured(image, random, (0.6, 1.4)), Scene(scene.size, targets)


def mosaic(images: Sequence[Tensor]) -> Tensor:
    """Four frames in one, which shows many small objects at the cost of one pass."""
    whole = torch.cat([torch.cat([*images[:2]], dim=2), torch.cat([*images[2:]], dim=2)], dim=1)
    return functional.avg_pool2d(whole, 2)


def worn_anywhere(box: Box, scale: float, random: Random) -> Placement:
    """Of about that scale, near the middle of the target, and slightly turned."""
    usual = place(box, min(1, scale * random.uniform(_SMALLEST_SCALE, _LARGEST_SCALE)))
    across, down = random.normal(0, _PATCH_OFFSET, 2) * (box[2] - box[0], box[3] - box[1])
    degrees = random.normal(0, 8) * (random.random() < 0.3)
    return Placement(usual.left + round(across), usual.top + round(down), usual.side, degrees)


def lying_anywhere(size: Size, sides: tuple[float, float], random: Random) -> Placement:
    """At least a quarter of it is in the frame."""
    side = math.ceil(log_uniform(random, *sides))
    left, top = (int(random.uniform(0, length) - side / 2) for length in size)
    return Placement(left, top, side, random.uniform(-20, 20) * (random.random() < 0.3))
