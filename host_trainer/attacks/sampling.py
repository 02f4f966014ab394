"""Which images a step takes, and how the patch lies on them.

Every random choice follows from the seed and the step's number, so training can stop and resume anywhere, and
several ranks can share a batch.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge_runner.core import GRAY_LEVEL, Box, Pixels, progress
from edge_runner.models import Floats
from edge_runner.pipeline import Placement, place, resized_patch
from host_trainer.attacks.queries import QueriedBuild
from host_trainer.attacks.recipe import Recipe

_START, _ORDER, _JITTER, _DEFENCE, _CAMERA = range(5)
_MOST_IMAGES_ASKED = 1000
# An image in which the model finds nobody still helps a little.
_LEAST_WEIGHT = 0.1


@dataclass(frozen=True)
class Draw:
    """The random choices for one image of a batch."""

    index: int
    jitters: tuple[Placement, ...]
    """One for each target."""
    defence_seed: tuple[int, ...]
    camera_seed: tuple[int, ...] = ()


def first_pixels(recipe: Recipe, start: Pixels | None = None) -> NDArray[np.float64]:
    if start is not None:
        return np.ascontiguousarray(np.moveaxis(resized_patch(start, recipe.patch_size), 2, 0)) / 255
    noise = np.random.default_rng([recipe.seed, _START]).standard_normal((3, *[recipe.patch_size] * 2))
    return (GRAY_LEVEL / 255 + recipe.start_noise * noise).clip(0, 1)


def found_shares(builds: Sequence[QueriedBuild]) -> Floats:
    """For each image, the share of its targets that the builds find under gray. Only those can be hidden."""
    images = len(builds[0].frames)
    shares = []
    with progress("Finding targets under gray", asked := min(images, _MOST_IMAGES_ASKED)) as advance:
        for index in range(asked):
            shares.append(np.mean([build.found_under_gray(index) for build in builds]))
            advance(index + 1, "")
    return np.pad(np.array(shares, np.float32), (0, images - asked), mode="mean")


class Sampler:
    """An epoch is as many draws as there are images. In the paper's recipe it takes each once."""

    def __init__(
        self,
        truths: Sequence[Sequence[Box]],
        recipe: Recipe,
        shares: Floats | None = None,
        favours_large: bool = False,
    ) -> None:
        """`truths` holds the targets of each image, and `shares` are those of `found_shares`."""
        self._recipe, self._images, self._shares = recipe, len(truths), shares
        self.steps_per_epoch = math.ceil(len(truths) / recipe.batch_size)
        self._targets = [len(boxes) for boxes in truths]
        sides = np.sqrt([sum(place(box, recipe.scale).side ** 2 for box in boxes) for boxes in truths])
        # A patch that is a few pixels wide teaches little: below the median, an image counts by the area
        # of its patches.
        self._weights = np.minimum(sides / np.median(sides), 1) ** 2
        if favours_large:
            # Against DETR, only large patches get near to hiding anyone.
            self._weights = np.minimum(sides / np.quantile(sides, 2 / 3), 1) ** 4
        self._orders: dict[int, NDArray[np.intp]] = {}

    def draws(self, step: int) -> list[Draw]:
        seed, size = self._recipe.seed, self._recipe.batch_size
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch not in self._orders:
            self._orders = {epoch: self._order(epoch)}
        random = np.random.default_rng([seed, _JITTER, step])
        draws = []
        for place_in_batch, index in enumerate(self._orders[epoch][position * size :][:size]):
            jitters = tuple(Placement(0, 0, 1).jittered(random) for _ in range(self._targets[index]))
            seeds = ((seed, stream, step, place_in_batch) for stream in (_DEFENCE, _CAMERA))
            draws.append(Draw(int(index), jitters, *seeds))
        return draws

    def forget_order(self) -> None:
        """For when the shares have changed."""
        self._orders = {}

    def images_seen(self, steps: int) -> int:
        epochs, position = divmod(steps, self.steps_per_epoch)
        return epochs * self._images + position * self._recipe.batch_size

    def _order(self, epoch: int) -> NDArray[np.intp]:
        random = np.random.default_rng([self._recipe.seed, _ORDER, epoch])
        if not self._recipe.is_fast:
            return random.permutation(self._images)
        # Evenly spaced draws give each image its share to within one.
        ends = np.cumsum(self._weights * (1 if self._shares is None else _LEAST_WEIGHT + self._shares))
        points = (np.arange(self._images) + random.random()) * ends[-1] / self._images
        return random.permutation(np.searchsorted(ends[:-1], points))
