"""The differentiable twin of the runner's compositor."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from edge_runner.compositor import Placement
from edge_runner.images import Pixels


def to_tensor(pixels: Pixels, device: torch.device) -> Tensor:
    """(..., height, width, 3) bytes to (..., 3, height, width) from 0 to 1."""
    return torch.tensor(pixels, device=device).movedim(-1, -3).contiguous() / 255


def to_pixels(image: Tensor) -> Pixels:
    return (image.detach() * 255).round().clamp(0, 255).byte().movedim(-3, -1).contiguous().cpu().numpy()


def paste(frames: Tensor, patch: Tensor, placements: Sequence[Placement]) -> Tensor:
    """Frames (batch, 3, size, size), each with the patch (3, P, P) at its placement."""
    return torch.stack([_paste_one(frame, patch, at) for frame, at in zip(frames, placements, strict=True)])


def _paste_one(frame: Tensor, patch: Tensor, placement: Placement) -> Tensor:
    size = (placement.side, placement.side)
    resized = functional.interpolate(patch[None], size, mode="bilinear", antialias=True)[0]
    lit = (resized * placement.brightness).clamp(max=1)
    layer = functional.pad(torch.cat([lit, torch.ones_like(lit[:1])]), [placement.margin] * 4)
    if placement.degrees:
        layer = _rotated(layer, placement.degrees)
    (rows, columns), (patch_rows, patch_columns) = placement.windows(frame.shape[-1])
    colour, opacity = layer[:, patch_rows, patch_columns].split([3, 1])
    result = frame.clone()
    result[:, rows, columns] = colour + (1 - opacity) * frame[:, rows, columns]
    return result


def _rotated(layer: Tensor, degrees: float) -> Tensor:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    matrix = layer.new_tensor([[[cos, -sin, 0], [sin, cos, 0]]])
    grid = functional.affine_grid(matrix, [1, *layer.shape], align_corners=False)
    return functional.grid_sample(layer[None], grid, align_corners=False)[0]
