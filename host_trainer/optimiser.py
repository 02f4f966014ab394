"""Takes one training step at a time.

All randomness follows from the seed and the step's number, so training can stop and go on anywhere, and
several ranks can share a batch.
"""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edge_runner.compositor import Placement, place
from edge_runner.errors import BrokenBuildError, InputError
from edge_runner.heads import Floats
from edge_runner.protocol import GRAY_LEVEL
from host_trainer.compositor import paste, to_tensor
from host_trainer.frames import FrameBank
from host_trainer.objectives import Batch, attack_loss
from host_trainer.printability import non_printability, printable_colours, total_variation
from host_trainer.ranks import Ranks
from host_trainer.recipe import Recipe
from host_trainer.victims.loading import Victim

_START, _ORDER, _JITTER = range(3)
_BATCHES_CHECKED_FOR_GRADIENT = 8


class PatchOptimiser:
    def __init__(
        self, victim: Victim, frames: FrameBank, recipe: Recipe, device: torch.device, ranks: Ranks
    ) -> None:
        self._victim, self._frames, self._recipe, self._device = victim, frames, recipe, device
        self._ranks = ranks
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
            if self._gradient(self._attack_loss(step)).any():
                return
        raise InputError(
            f"No gradient reaches the patch through {self._victim.model.name}, so training would attack "
            "nothing. Its graph may round, threshold or detach the image: use an FP32 export without NMS, "
            "and check --person-class."
        )

    def step(self) -> float:
        """Returns the attack's loss, without the printability terms."""
        recipe = self._recipe
        loss = attack = self._attack_loss(self.steps)
        if self._ranks.is_first:
            loss = (
                attack
                + recipe.nps_weight * non_printability(self.patch, self._colours)
                + recipe.tv_weight * total_variation(self.patch)
            )
        gradient = self._gradient(loss)
        self.patch.grad = gradient / gradient.norm().clamp(min=1e-20) if recipe.unit_gradients else gradient
        self._adam.step()
        with torch.no_grad():
            self.patch.clamp_(0, 1)
        self.steps += 1
        return self._ranks.summed(attack.detach()).item()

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
        """This rank's part of the batch's mean."""
        recipe = self._recipe
        epoch, position = divmod(step, self.steps_per_epoch)
        order = _epoch_order(recipe.seed, epoch, len(self._frames))
        indices = order[position * recipe.batch_size :][: recipe.batch_size]
        random = np.random.default_rng([recipe.seed, _JITTER, step])
        # Every rank draws for the whole batch, so that an image's draw does not depend on their number.
        draws = [Placement(0, 0, 1).jittered(random) for _ in indices]
        share = slice(self._ranks.rank, None, self._ranks.count)
        frames = [self._frames[index] for index in indices[share]]
        if not frames:
            return self.patch.new_zeros(())
        placements = [
            replace(place(frame.truth, recipe.scale), degrees=draw.degrees, brightness=draw.brightness)
            for frame, draw in zip(frames, draws[share], strict=True)
        ]
        clean = to_tensor(np.stack([frame.pixels for frame in frames]), self._device)
        batch = Batch(
            frames=paste(clean, self.patch, placements),
            truths=clean.new_tensor([frame.truth for frame in frames]),
            footprints=clean.new_tensor([placement.footprint for placement in placements]),
        )
        return attack_loss(recipe.objective, self._victim, batch).sum() / len(indices)

    def _gradient(self, loss: Tensor) -> Tensor:
        """Of the ranks' losses together."""
        own = torch.autograd.grad(loss, self.patch, allow_unused=True)[0] if loss.requires_grad else None
        gradient = self._ranks.summed(torch.zeros_like(self.patch) if own is None else own)
        if not gradient.isfinite().all():
            raise BrokenBuildError(
                f"The gradient through {self._victim.model.name} is not finite at step {self.steps}. "
                "Check the model with edge-run; its weights may be damaged."
            )
        return gradient


@lru_cache(maxsize=1)
def _epoch_order(seed: int, epoch: int, images: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, _ORDER, epoch]).permutation(images)
