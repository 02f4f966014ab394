"""The differentiable twin of the runner's compositor. It touches only the pixels where the patch lies."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from edge_runner.core import Pixels, Size
from edge_runner.pipeline import Placement

Window = tuple[slice, slice]

# CUDA's antialiasing kernel keeps its filter in 48 KiB of shared memory, and raises beyond a reduction of 94.
_LARGEST_REDUCTION_BY_KERNEL = 32


def to_device(values: NDArray[Any], device: torch.device) -> Tensor:
    """A copy from pinned memory does not make the host wait for a GPU."""
    tensor = torch.from_numpy(values if values.flags.writeable else values.copy())
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def to_tensor(pixels: Pixels, device: torch.device) -> Tensor:
    """(..., height, width, 3) bytes to (..., 3, height, width) from 0 to 1."""
    return to_device(np.ascontiguousarray(np.moveaxis(pixels, -1, -3)), device).float().div_(255)


def to_channels_last(frames: Pixels, device: torch.device) -> Tensor:
    """As `to_tensor` for a batch, with the values left in their order in memory."""
    return to_device(frames, device).float().div_(255).permute(0, 3, 1, 2)


def to_pixels(image: Tensor) -> Pixels:
    return (image.detach() * 255).round().clamp(0, 255).byte().movedim(-3, -1).contiguous().cpu().numpy()


def paste(frames: Tensor, patch: Tensor, placements: Sequence[Sequence[Placement]]) -> Tensor:
    """Puts the patch (3, P, P) on each of `frames` (batch, 3, height, width) in place, at its own placements.

    The gradient reaches the patch alone.
    """
    size, windows, contents = Size(frames.shape[-1], frames.shape[-2]), [], []
    for frame, own in zip(frames, placements, strict=True):
        rows, columns = window = window_around(own, size)
        content = frame[:, rows, columns]
        for placement in own:
            (y, x), in_patch = placement.windows(size)
            layer = _layer(patch, placement, *in_patch)
            if (y, x) != window:
                sides = [x.start - columns.start, columns.stop - x.stop]
                layer = functional.pad(layer, [*sides, y.start - rows.start, rows.stop - y.stop])
            colour, opacity = layer.split([3, 1])
            content = colour + (1 - opacity.detach()) * content
        windows.append(window)
        contents.append(content)
    pasted: Tensor = _Overwrite.apply(frames.detach(), windows, *contents)
    return pasted


def window_around(placements: Sequence[Placement], size: Size) -> Window:
    """The smallest that holds every pixel of a frame that the patch can change."""
    windows = [placement.windows(size)[0] for placement in placements] or [(slice(0, 0), slice(0, 0))]
    rows, columns = (
        slice(min(span.start for span in spans), max(span.stop for span in spans))
        for spans in zip(*windows, strict=True)
    )
    return rows, columns


class _Overwrite(torch.autograd.Function):
    """PyTorch's own assignment to a slice would copy the whole batch's gradient for each frame."""

    @staticmethod
    def forward(context: Any, frames: Tensor, windows: list[Window], *contents: Tensor) -> Tensor:
        for frame, (rows, columns), content in zip(frames, windows, contents, strict=True):
            frame[:, rows, columns] = content
        context.mark_dirty(frames)
        context.windows = windows
        return frames

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        of_contents = (gradient[i, :, rows, columns] for i, (rows, columns) in enumerate(context.windows))
        return None, None, *of_contents


def _layer(patch: Tensor, placement: Placement, rows: slice, columns: slice) -> Tensor:
    """The lit and turned patch, with its opacity as a fourth channel. `rows` count from its margin."""
    side = placement.side
    small = resized(patch[None], side)
    layer = functional.pad((small * placement.brightness).clamp(max=1), [0, 0, 0, 0, 0, 1], value=1)
    if not placement.degrees:
        return layer[0, :, rows, columns]
    # Where each pixel of the window comes from, with the unturned patch reaching from -1 to 1.
    centre = placement.margin + (side - 1) / 2
    y, x = (2 * (np.arange(span.start, span.stop) - centre) / side for span in (rows, columns))
    cos, sin = math.cos(math.radians(placement.degrees)), math.sin(math.radians(placement.degrees))
    grid = np.empty((1, len(y), len(x), 2), np.float32)
    grid[..., 0], grid[..., 1] = cos * x - sin * y[:, None], sin * x + cos * y[:, None]
    return functional.grid_sample(layer, to_device(grid, patch.device), align_corners=False)[0]


def resized(patch: Tensor, side: int) -> Tensor:
    if patch.is_cpu or patch.shape[-1] <= side * _LARGEST_REDUCTION_BY_KERNEL:
        return functional.interpolate(patch, (side, side), mode="bilinear", antialias=True)
    return _reduced_by_products(patch, side)


def _reduced_by_products(patch: Tensor, side: int) -> Tensor:
    """The same triangle filter, as a matrix of each old pixel's share in each new one."""
    size = patch.shape[-1]
    distances = (np.arange(size) + 0.5) * side / size - (np.arange(side)[:, None] + 0.5)
    triangles = (1 - np.abs(distances)).clip(min=0)
    shares = to_device((triangles / triangles.sum(axis=1, keepdims=True)).astype(np.float32), patch.device)
    return shares @ patch @ shares.T
