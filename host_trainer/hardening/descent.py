"""How gradients move a network's weights. No step depends on the budget, so training can be taken further."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from host_trainer.attacks.ranks import Ranks

_BETAS = (0.9, 0.99)
_WARM_UP_STEPS = 30


class Schedule(NamedTuple):
    rate: float
    steps_at_full_rate: int
    averaging_power: int
    """Step t has the weight t to this power in the average."""


class AveragedAdam:
    """Adam on gradients of at most unit length. The result is an average of the later weights."""

    def __init__(
        self, weights: Sequence[Tensor], schedule: Schedule, ranks: Ranks, scales: Sequence[Tensor] = ()
    ) -> None:
        """`scales` multiply the rate of each of the `weights`."""
        self._weights, self._schedule, self._ranks = weights, schedule, ranks
        self._current = _joined(weights)
        self._scales = _joined(scales) if scales else torch.ones_like(self._current)
        self._mean, self._square = torch.zeros_like(self._current), torch.zeros_like(self._current)
        self.average = self._current.clone()
        self.state = {
            "weights": self._current,
            "average": self.average,
            "exp_avg": self._mean,
            "exp_avg_sq": self._square,
        }

    def move(self, gradients: Sequence[Tensor], step: int) -> None:
        (first, second), (rate, at_full_rate, power) = _BETAS, self._schedule
        gradient = self._ranks.summed(_joined(gradients))
        gradient /= gradient.norm().clamp(min=1)
        self._mean.lerp_(gradient, 1 - first)
        self._square.lerp_(gradient.square_(), 1 - second)
        spread = self._square.sqrt().div_(math.sqrt(1 - second ** (step + 1))).add_(1e-8).div_(self._scales)
        rate *= min(1, (step + 1) / _WARM_UP_STEPS) / math.sqrt(1 + step / at_full_rate)
        self._current.addcdiv_(self._mean, spread, value=-rate / (1 - first ** (step + 1)))
        self.average.lerp_(self._current, (power + 1) / (step + power + 1))
        self.load()

    def load(self, *, averaged: bool = False) -> None:
        """Into the network."""
        parts = (self.average if averaged else self._current).split([each.numel() for each in self._weights])
        for weight, part in zip(self._weights, parts, strict=True):
            weight.detach().copy_(part.view(weight.shape))


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([each.detach().flatten() for each in tensors])
