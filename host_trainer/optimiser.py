"""Takes one training step at a time.

All randomness follows from the seed and the step's number, so training can stop and go on anywhere.
"""

import math
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edge_runner.compositor import place
from edge_runner.errors import BrokenBuildError, InputError
from edge_runner.heads import Floats
from edge_runner.protocol import GRAY_LEVEL
from host_trainer.compositor import paste, to_tensor
from host_trainer.frames import FrameBank
from host_trainer.objectives import Batch, attack_loss
from host_trainer.printability import non_printability, printable_colours, total_variation
from host_trainer.recipe import Recipe
from host_trainer.victims.loading import Victim

_START, _ORDER, _JITTER = range(3)
_BATCHES_CHECKED_FOR_GRADIENT = 8


class PatchOptimiser:
    def __init__(self, victim: Victim, frames: FrameBank, recipe: Recipe, device: torch.device) -> None:
        self._victim, self._frames, self._recipe, self._device = victim, frames, recipe, device
        self._colours = printable_colours().to(device)
        noise = np.random.default_rng([recipe.seed, _START]).standard_normal((3, *[recipe.patch_size] * 2))
        start = (GRAY_LEVEL / 255 + recipe.start_noise * noise).clip(0, 1)
        self.patch = torch.tensor(start, dtype=torch.float32, device=device, requires_grad=True)
        self._adam = torch.optim.Adam([self.patch], lr=recipe.learning_rate)
        self.steps = 0
        self.steps_per_epoch = math.ceil(len(frames) / recipe.batch_size)

    def check_gradient(self) -> None:
        """Without gradient, printability alone would shape the patch and the model would look robust."""
        for step in range(min(self.steps_per_epoch, _BATCHES_CHECKED_FOR_GRADIENT)):
            loss = self._attack_loss(step)
            if loss.requires_grad:
                (gradient,) = torch.autograd.grad(loss, self.patch, allow_unused=True)
                if gradient is not None and self._finite(gradient).any():
                    return
        raise InputError(
            f"No gradient reaches the patch through {self._victim.model.name}, so training would attack "
            "nothing. Its graph may round, threshold or detach the image: use an FP32 export without NMS, "
            "and check --person-class."
        )

    def step(self) -> float:
        """Returns the attack's loss, without the printability terms."""
        recipe = self._recipe
        attack = self._attack_loss(self.steps)
        loss = (
            attack
            + recipe.nps_weight * non_printability(self.patch, self._colours)
            + recipe.tv_weight * total_variation(self.patch)
        )
        gradient = self._finite(torch.autograd.grad(loss, self.patch)[0])
        self.patch.grad = gradient / gradient.norm().clamp(min=1e-20) if recipe.unit_gradients else gradient
        self._adam.step()
        with torch.no_grad():
            self.patch.clamp_(0, 1)
        self.steps += 1
        return attack.item()

    def state(self) -> dict[str, Floats]:
        averages = self._adam.state[self.patch]
        tensors = {"patch": self.patch, "exp_avg": averages["exp_avg"], "exp_avg_sq": averages["exp_avg_sq"]}
        return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}

    def restore(self, arrays: dict[str, Floats], steps: int) -> None:
        tensors = {name: torch.tensor(array, device=self._device) for name, array in arrays.items()}
        with torch.no_grad():
            self.patch.copy_(tensors.pop("patch"))
        self._adam.state[self.patch] = {"step": torch.tensor(float(steps)), **tensors}
        self.steps = steps

    def _attack_loss(self, step: int) -> Tensor:
        recipe = self._recipe
        epoch, position = divmod(step, self.steps_per_epoch)
        order = _epoch_order(recipe.seed, epoch, len(self._frames))
        frames = [self._frames[index] for index in order[position * recipe.batch_size :][: recipe.batch_size]]
        random = np.random.default_rng([recipe.seed, _JITTER, step])
        placements = [place(frame.truth, recipe.scale).jittered(random) for frame in frames]
        clean = to_tensor(np.stack([frame.pixels for frame in frames]), self._device)
        batch = Batch(
            frames=paste(clean, self.patch, placements),
            truths=clean.new_tensor([frame.truth for frame in frames]),
            footprints=clean.new_tensor([placement.footprint for placement in placements]),
        )
        return attack_loss(recipe.objective, self._victim, batch).mean()

    def _finite(self, gradient: Tensor) -> Tensor:
        if not gradient.isfinite().all():
            raise BrokenBuildError(
                f"The gradient through {self._victim.model.name} is not finite at step {self.steps}. "
                "Check the model with edge-run; its weights may be damaged."
            )
        return gradient


@lru_cache(maxsize=1)
def _epoch_order(seed: int, epoch: int, images: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, _ORDER, epoch]).permutation(images)
