"""The attack by gradient descent. No step makes the host wait for the device."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from edge_runner.core import BrokenBuildError, InputError, Pixels
from edge_runner.models import Floats
from host_trainer.attacks.base import Attack
from host_trainer.attacks.gradients import BatchGradient, VictimGradient
from host_trainer.attacks.objectives import non_printability, printable_colours, total_variation
from host_trainer.attacks.ranks import Ranks
from host_trainer.attacks.recipe import Recipe
from host_trainer.attacks.sampling import Sampler, first_pixels
from host_trainer.attacks.updates import Adam, PyramidAdam
from host_trainer.pipeline.compositor import to_pixels
from host_trainer.pipeline.frames import FrameBank
from host_trainer.victims.loading import Victim
from host_trainer.victims.vlm import Vlm

_IMAGES_CHECKED_FOR_GRADIENT = 64
_SHORTEST = 1e-20


class PatchOptimiser(Attack):
    def __init__(
        self,
        victims: Mapping[Victim, FrameBank],
        recipe: Recipe,
        device: torch.device,
        ranks: Ranks,
        found_shares: Floats | None = None,
        start: Pixels | None = None,
    ) -> None:
        """`hide` draws images by their `found_shares`, which a checkpoint then keeps."""
        self._gradients = [VictimGradient(victim, frames, recipe) for victim, frames in victims.items()]
        self._recipe, self._ranks = recipe, ranks
        truths = [[target.box for target in scene.targets] for scene in self._gradients[0].frames.scenes]
        self.images, self.device = len(truths), device.type
        shares = np.ones(self.images, np.float32) if found_shares is None else found_shares.copy()
        has_offset = any(each.offset for each in self._gradients)
        self._sampler = Sampler(truths, recipe, shares if recipe.objective == "hide" else None, has_offset)
        self._colours = printable_colours().to(device)
        first = first_pixels(recipe, start)
        self.patch = torch.tensor(first, dtype=torch.float32, device=device, requires_grad=True)
        self._update = (PyramidAdam if recipe.is_fast else Adam)(self.patch, recipe)
        self._state = {"patch": self.patch, **self._update.state}
        if recipe.objective == "hide":
            self._state["found_shares"] = torch.from_numpy(shares)
        for number, each in enumerate(self._gradients):
            self._state |= {
                f"{name}_{number}": t for name, t in (each.offset.state if each.offset else {}).items()
            }
        self.steps = 0
        self.steps_per_epoch = self._sampler.steps_per_epoch
        self.steps_between_checks = 1 if self.patch.is_cpu else 16
        self._is_finite = torch.ones(len(victims), dtype=torch.bool, device=device)
        self._loss_sum, self._losses = torch.zeros((), device=device), 0

    def proposal(self) -> Pixels:
        return to_pixels(self._update.result)

    def position(self, total_steps: int) -> str:
        return "epoch {}/{}".format(*(math.ceil(n / self.steps_per_epoch) for n in (self.steps, total_steps)))

    def details(self) -> dict[str, Any]:
        vlm = next((each.victim for each in self._gradients if isinstance(each.victim, Vlm)), None)
        return {"reply_wording": vlm.wording or vlm.grammar.example} if vlm and vlm.model.writes_boxes else {}

    @property
    def image_passes(self) -> int:
        return self._sampler.images_seen(self.steps) * len(self._gradients)

    def check_gradient(self) -> None:
        """Without gradient, printability alone would shape the patch and the model would look robust."""
        batches = min(self.steps_per_epoch, max(8, _IMAGES_CHECKED_FOR_GRADIENT // self._recipe.batch_size))
        for of_victim in self._gradients:
            if not any(self._attack(of_victim, step).of_patch.any() for step in range(batches)):
                model = of_victim.victim.model
                raise InputError(
                    f"No gradient reaches the patch through {model.name}, so training would attack nothing. "
                    "Its graph may round, threshold or detach the image: use an export without NMS, and "
                    f"check that its class {model.person_class} is the {model.class_name} (--class)."
                )

    def step(self) -> None:
        recipe = self._recipe
        found = [self._attack(one, self.steps) for one in self._gradients]
        each, losses = [one.of_patch for one in found], [one.loss for one in found]
        lengths = torch.stack([gradient.norm() for gradient in each])
        self._is_finite &= lengths.isfinite()
        gradient = each[0]
        if len(each) > 1:
            # At equal lengths, or a VLM's log-likelihood would drown a detector's score.
            directions = torch.stack(each) / lengths.clamp(min=_SHORTEST)[:, None, None, None]
            gradient = directions.mean(dim=0) * lengths.mean()
        nps, tv = non_printability(self.patch, self._colours), total_variation(self.patch)
        (of_penalties,) = torch.autograd.grad(recipe.nps_weight * nps + recipe.tv_weight * tv, self.patch)
        gradient = gradient + of_penalties
        if recipe.unit_gradients:
            gradient = gradient / gradient.norm().clamp(min=_SHORTEST)
        with torch.no_grad():
            self._update.move(gradient, self.steps)
            for of_victim, own in zip(self._gradients, found, strict=True):
                if of_victim.offset:
                    seen = self._sampler.images_seen(self.steps)
                    of_victim.offset.move(own.of_offset, own.hidden, seen, recipe.batch_size)
        if self.steps % self.steps_per_epoch == 0:
            self._loss_sum, self._losses = torch.zeros_like(self._loss_sum), 0
        self._loss_sum += torch.stack(losses).mean()
        self._losses += 1
        self.steps += 1

    def checked_loss(self) -> float:
        for of_victim, is_finite in zip(self._gradients, self._is_finite.tolist(), strict=True):
            if not is_finite:
                raise BrokenBuildError(
                    f"The gradient through {of_victim.victim.model.name} is not finite by step {self.steps}. "
                    "Check the model with edge-run; its weights may be damaged."
                )
        return self._loss_sum.item() / max(self._losses, 1)

    def state(self) -> dict[str, Floats]:
        return {name: tensor.detach().cpu().numpy().copy() for name, tensor in self._state.items()}

    def restore(self, arrays: dict[str, Floats], steps: int) -> None:
        for name, tensor in self._state.items():
            tensor.detach().copy_(torch.tensor(arrays[name]))
        self.steps = steps
        self._sampler.forget_order()

    def _attack(self, of_victim: VictimGradient, step: int) -> BatchGradient:
        """As means over the batch of all ranks."""
        # Every rank draws for the whole batch, so that an image's draw does not depend on their number.
        draws = self._sampler.draws(step)
        own = of_victim(self.patch, draws[self._ranks.rank :: self._ranks.count])
        return BatchGradient(
            *(self._ranks.summed(part) / len(draws) if part.numel() else part for part in own)
        )
