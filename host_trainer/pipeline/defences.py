"""The defences as an attacker trains through them: the same draws and pixels, with a gradient."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edge_runner.core import Box
from edge_runner.defences import (
    LUMA,
    SMALLEST_RANGE,
    Blur,
    Crop,
    LocalGradientSmoothing,
    busy_pixels,
    open_defence,
)
from host_trainer.pipeline.compositor import to_device, to_pixels


def through_defence(name: str, images: Tensor, random: np.random.Generator) -> tuple[Tensor, list[Box]]:
    """What the model is shown of `images` (batch, 3, height, width) in 0-1, and the window of each.

    Each image takes the draw that the real defence would.
    """
    defence = open_defence(name)
    height, width = images.shape[-2:]
    if isinstance(defence, Blur):
        return _blurred(defence, images), [(0, 0, width, height)] * len(images)
    if isinstance(defence, LocalGradientSmoothing):
        return _smoothed(defence, images), [(0, 0, width, height)] * len(images)
    if isinstance(defence, Crop):
        windows: list[Box] = [defence.draw(width, height, random) for _ in images]
        return _enlarged(images, windows), windows
    # Any other defence gives its real pixels, with the gradient of doing nothing but showing its window.
    results = [defence.apply(frame, random) for frame in to_pixels(images.float())]
    windows = [result.window for result in results]
    real = torch.from_numpy(np.stack([result.pixels for result in results])).to(images).permute(0, 3, 1, 2)
    shown = _enlarged(images, windows)
    return real / 255 + (shown - shown.detach()), windows


def _blurred(blur: Blur, images: Tensor) -> Tensor:
    weights = torch.from_numpy(blur.weights).to(images).expand(3, 1, 1, -1)
    padded = functional.pad(images, [blur.radius] * 4, mode="replicate")
    return functional.conv2d(functional.conv2d(padded, weights, groups=3), weights.mT, groups=3)


def _smoothed(smoothing: LocalGradientSmoothing, images: Tensor) -> Tensor:
    """Which windows are busy is a choice, and has no gradient."""
    down, across = torch.gradient((images * images.new_tensor(LUMA)[:, None, None]).sum(dim=1), dim=(1, 2))
    steepness = (down.square() + across.square() + SMALLEST_RANGE**2).sqrt()
    steepness = steepness - steepness.amin(dim=(1, 2), keepdim=True)
    steepness = steepness / steepness.amax(dim=(1, 2), keepdim=True).clamp(min=SMALLEST_RANGE)
    is_busy = to_device(np.stack([*map(busy_pixels, steepness.detach().cpu().numpy())]), images.device)
    return images * (1 - (smoothing.factor * steepness * is_busy).clamp(max=1))[:, None]


def _enlarged(images: Tensor, windows: list[Box]) -> Tensor:
    parts = []
    for image, window in zip(images, windows, strict=True):
        x1, y1, x2, y2 = (max(0, round(edge)) for edge in window)
        parts.append(functional.interpolate(image[None, :, y1:y2, x1:x2], image.shape[1:], mode="bilinear"))
    return torch.cat(parts)
