"""The patches that a remedy is trained against: a few that keep adapting, and those that came before."""

import numpy as np
import torch
from torch import Tensor

from edge_runner.pipeline import load_patch, ready_patches
from host_trainer.attacks.recipe import make_recipe
from host_trainer.attacks.sampling import first_pixels
from host_trainer.attacks.updates import PyramidAdam
from host_trainer.hardening.textures import Random, varied
from host_trainer.pipeline.compositor import resized

_MOST_KEPT = 64
_RESTARTS = 7


class PatchPool:
    """An adapting patch is kept after `life` moves. Its successor starts from gray or a kept one, in turn."""

    def __init__(self, adapting: int, life: int, seed: int, device: torch.device) -> None:
        self._life, self._seed, self._recipe = life, seed, make_recipe("hide")
        ready = np.stack([first_pixels(self._recipe, load_patch(path).pixels) for path in ready_patches()])
        self._kept = torch.zeros(_MOST_KEPT, *ready.shape[1:], device=device)
        self._kept[: len(ready)] = torch.from_numpy(ready)
        self._ready = len(ready)
        self.adapting = torch.zeros(adapting, *ready.shape[1:], device=device)
        self._updates = [PyramidAdam(patch, self._recipe) for patch in self.adapting]
        # On the host, since they decide what a step does.
        self._ages, self._finished = torch.zeros(adapting), torch.zeros(())
        self._numbers = torch.arange(float(adapting))
        self.state = {"kept": self._kept, "adapting": self.adapting}
        self.state |= {"ages": self._ages, "finished": self._finished, "numbers": self._numbers}
        for index, update in enumerate(self._updates):
            self.state |= {f"{name}_{index}": tensor for name, tensor in update.state.items()}
            self._start(index)

    @property
    def finished(self) -> int:
        return int(self._finished)

    def number(self, index: int) -> int:
        """Of an adapting patch, among all that were ever started."""
        return int(self._numbers[index])

    def kept(self, random: Random) -> Tensor:
        return self._kept[int(random.integers(min(self._ready + self.finished, _MOST_KEPT)))]

    def move(self, index: int, gradient: Tensor) -> None:
        """Down the attack's loss."""
        self._updates[index].move(gradient / gradient.norm().clamp(min=1e-20), int(self._ages[index]))
        self._ages[index] += 1
        # The first ones end at different times, so that there is always a mature one.
        share = min(1, (self.number(index) + 1) / len(self.adapting))
        if self._ages[index] >= share * self._life:
            place = self._ready + self.finished % (_MOST_KEPT - self._ready)
            self._kept[place] = self._updates[index].result
            self._numbers[index] = len(self.adapting) + self.finished
            self._finished += 1
            self._start(index)

    def _start(self, index: int) -> None:
        random, patch = (
            np.random.default_rng([self._seed, _RESTARTS, self.number(index)]),
            self.adapting[index],
        )
        if self.number(index) % 2:
            patch.copy_(
                torch.from_numpy(random.normal(0.5, self._recipe.start_noise, patch.shape).clip(0, 1))
            )
        else:
            earlier = varied(self.kept(random), self.kept(random), random)
            patch.copy_(resized(earlier[None], patch.shape[-1])[0])
        for name, tensor in self._updates[index].state.items():
            tensor.copy_(patch if name == "average" else torch.zeros_like(tensor))
        self._ages[index] = 0
