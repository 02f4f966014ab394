"""The defences that need no model: JPEG compression, blur and a random crop."""

import io
import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edge_runner.core.images import Pixels, encode_image
from edge_runner.defences.base import Defence, Defended, number_setting, whole


class Jpeg(Defence):
    def __init__(self, setting: str | None) -> None:
        self.quality = int(number_setting("jpeg", setting, 75, 1, 100, "the quality, a whole number"))
        self.name = f"jpeg:{self.quality}"

    def apply(self, pixels: Pixels, random: np.random.Generator) -> Defended:
        return Defended(self.filtered(pixels), whole(pixels))

    def filtered(self, pixels: Pixels) -> Pixels:
        file = io.BytesIO(encode_image(pixels, "JPEG", quality=self.quality, subsampling="4:2:0"))
        return np.array(Image.open(file))


class Blur(Defence):
    """A true Gaussian, which the attacker's twin can equal; Pillow's is made of box filters."""

    def __init__(self, setting: str | None) -> None:
        self.sigma = sigma = number_setting("blur", setting, 1.0, 0.1, 50, "sigma in pixels")
        self.name = f"blur:{sigma:.15g}"
        self.radius = math.ceil(3 * sigma)
        weights = np.exp(-0.5 * (np.arange(-self.radius, self.radius + 1) / sigma) ** 2)
        self.weights: NDArray[np.float32] = (weights / weights.sum()).astype(np.float32)

    def apply(self, pixels: Pixels, random: np.random.Generator) -> Defended:
        return Defended(self.filtered(pixels), whole(pixels))

    def filtered(self, pixels: Pixels) -> Pixels:
        values = pixels.astype(np.float32)
        for _ in ("columns", "rows"):
            padded = np.pad(values, [(self.radius, self.radius), (0, 0), (0, 0)], mode="edge")
            total = np.zeros(values.shape, np.float32)
            for shift, weight in enumerate(self.weights):
                total += weight * padded[shift : shift + len(values)]
            values = total.swapaxes(0, 1)
        return np.ascontiguousarray(values.round(), np.uint8)


class Crop(Defence):
    def __init__(self, setting: str | None) -> None:
        self.share = number_setting("crop", setting, 0.9, 0.1, 1, "the share of each side that is kept")
        self.name = f"crop:{self.share:.15g}"

    def draw(self, width: int, height: int, random: np.random.Generator) -> tuple[int, int, int, int]:
        kept_width, kept_height = max(1, round(self.share * width)), max(1, round(self.share * height))
        left = int(random.integers(width - kept_width + 1))
        top = int(random.integers(height - kept_height + 1))
        return (left, top, left + kept_width, top + kept_height)

    def apply(self, pixels: Pixels, random: np.random.Generator) -> Defended:
        image = Image.fromarray(pixels)
        window = self.draw(image.width, image.height, random)
        return Defended(np.array(image.crop(window).resize(image.size, Image.Resampling.BILINEAR)), window)
