"""What the guard is shown: patches that look new, and squares that only look like patches."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from edge_runner.core import GRAY_LEVEL
from host_trainer.pipeline.compositor import resized

_PATCH_SIDE = 80

Random = np.random.Generator


def log_uniform(random: Random, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))


def recoloured(image: Tensor, random: Random, saturation: tuple[float, float]) -> Tensor:
    """Of (..., 3, height, width), under another light."""
    gray = image.mean(dim=-3, keepdim=True)
    gains = image.new_tensor(random.uniform(0.7, 1.25) * random.uniform(0.93, 1.07, (3, 1, 1)))
    return (torch.lerp(gray, image, random.uniform(*saturation)) * gains).clamp_(0, 1)


def square_of(image: Tensor, random: Random, smallest_share: float) -> Tensor:
    height, width = image.shape[-2:]
    side = max(2, int(min(height, width) * log_uniform(random, smallest_share, 1)))
    top, left = (int(random.integers(length - side + 1)) for length in (height, width))
    return image[:, top : top + side, left : left + side]


def varied(patch: Tensor, other: Tensor, random: Random) -> Tensor:
    """As another attack, another model or a printer might have made it."""
    if random.random() < 0.5:
        patch = square_of(patch, random, 0.4)
    patch = patch.rot90(int(random.integers(4)), (1, 2))
    if random.random() < 0.5:
        patch = patch[random.permutation(3).tolist()]
    if random.random() < 0.2:
        patch = 1 - patch
    if random.random() < 0.25:
        patch = torch.lerp(patch, resized(other[None], patch.shape[-1])[0], random.uniform(0, 0.5))
    if random.random() < 0.3:
        side = patch.shape[-1]
        patch = resized(resized(patch[None], int(side * random.uniform(0.3, 0.7))), side)[0]
    if random.random() < 0.5:
        faded = torch.lerp(patch, patch.new_tensor(random.uniform(0.3, 0.8)), random.uniform(0, 0.4))
        patch = recoloured(faded, random, (0.4, 1.1))
    return patch


def patch_like(photograph: Tensor, random: Random) -> Tensor:
    """Shapes in garish colours that change at every scale, as an optimiser leaves them."""
    shapes = resized(square_of(photograph, random, 0.2)[None], _PATCH_SIDE)[0]
    shapes = (shapes - shapes.mean(dim=(1, 2), keepdim=True)) / (shapes.std() + 0.02)
    mixing = shapes.new_tensor(random.normal(0, random.uniform(0.3, 1.5), (3, 3)) + random.uniform(0, 0.5))
    values = torch.einsum("ij,jhw->ihw", mixing, shapes) + shapes.new_tensor(random.normal(0, 0.7, (3, 1, 1)))
    for side in (4, 10, 24, 60):
        noise = shapes.new_tensor(random.normal(0, random.uniform(0.1, 0.7), (1, 3, side, side)))
        values += functional.interpolate(noise, _PATCH_SIDE, mode="bicubic")[0]
    return (0.5 + random.uniform(0.35, 0.65) * values.sin()).clamp_(0, 1)


def innocent_square(photograph: Tensor, random: Random) -> Tensor:
    """A print, a logo or a cloth, so that neither a sharp edge nor a busy pattern alone raises the alarm."""
    kind, colours = random.random(), photograph.new_tensor(random.random((2, 3, 1, 1)))
    if kind < 0.1:
        return torch.full_like(colours[0], GRAY_LEVEL / 255).expand(3, 8, 8)
    if kind < 0.15:
        return colours[0].expand(3, 8, 8)
    if kind < 0.35:
        return torch.lerp(colours[0], colours[1], photograph.new_tensor(_woven(random)))
    return recoloured(square_of(photograph, random, 0.15), random, (0.8, 1.5))


def _woven(random: Random) -> NDArray[np.float64]:
    """Stripes, checks or dots, from 0 to 1."""
    rows, columns = np.mgrid[:64, :64] * 2 * math.pi / log_uniform(random, 4, 40)
    angle = random.uniform(0, math.pi) * (random.random() < 0.5)
    along = np.sin(rows * math.cos(angle) + columns * math.sin(angle))
    across = np.sin(columns * math.cos(angle) - rows * math.sin(angle))
    waves: NDArray[np.float64] = (along, along * across, along + across - 1)[random.integers(3)]
    return (0.5 + 4 * waves).clip(0, 1)
