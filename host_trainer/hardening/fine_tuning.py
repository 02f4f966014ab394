"""Fine-tunes a detector against patches that keep adapting, towards its own answers on the clean frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

from edge_runner.datasets import Target
from edge_runner.models import Build
from edge_runner.pipeline import Placement, Scene, place
from host_trainer.attacks.labels import Labels
from host_trainer.attacks.objectives import decoy, hide
from host_trainer.attacks.ranks import Ranks
from host_trainer.attacks.recipe import Recipe
from host_trainer.hardening.base import RemedyTraining
from host_trainer.hardening.descent import AveragedAdam, Schedule
from host_trainer.hardening.losses import hardening_loss
from host_trainer.hardening.pool import PatchPool
from host_trainer.hardening.textures import Random, varied
from host_trainer.hardening.trainable import Reading, TrainableDetector
from host_trainer.hardening.views import lying_anywhere, mosaic, random_view, worn_anywhere
from host_trainer.pipeline.compositor import paste
from host_trainer.pipeline.frames import FrameBank
from host_trainer.victims.base import Proposals, logits_of
from host_trainer.victims.stem import gradients_of

_SCHEDULE = Schedule(rate=1.5e-3, steps_at_full_rate=500, averaging_power=4)
_BIAS_SCALE = 0.5
# For each frame without a wearer there are this many with one.
_WORN_FRAMES = 2
_GROUPS_ON_A_GPU = 4
_ADAPTING_PATCHES, _PATCH_LIFE = 2, 500
_KEPT_SHARE, _STRAY_SHARE, _MOSAIC_SHARE = 0.2, 0.5, 0.5
_STEP_FOR_ONE_FRAME = 0.25
_COARSENINGS = (1, 4, 16)
_EVERY_NTH_IS_A_DECOY = 6
_SHARED = 1

View = tuple[Tensor, Scene, list[Placement]]


class FineTuning(RemedyTraining):
    """A step attacks the model as it is, and then teaches it on the result.

    The attack moves one patch for all frames, as a real attacker's does. It also fits a copy to each frame,
    which no wearer could, so that the model meets a new patch every time.
    """

    def __init__(
        self, build: Build, frames: FrameBank, recipe: Recipe, device: torch.device, ranks: Ranks
    ) -> None:
        self._model, self._original = TrainableDetector(build, device), TrainableDetector(build, device)
        self._frames, self._recipe, self._device = frames, recipe, device
        self.size, self._gamma = frames.scenes[0].size, recipe.gamma or build.manifest.model.threshold or 0.5
        self._groups = _GROUPS_ON_A_GPU if device.type == "cuda" else 1
        sides = [max(place(each.box, recipe.scale).side for each in scene.targets) for scene in frames.scenes]
        # A patch that is a few pixels wide teaches little.
        chances = np.minimum(np.array(sides) / np.median(sides), 1) ** 2 + 0.1
        self._chances = chances / chances.sum()
        weights = self._model.weights
        descent = AveragedAdam(weights, _SCHEDULE, ranks, [*map(_rate_scale, weights)])
        for weight in weights:
            weight.requires_grad_()
        pool = PatchPool(_ADAPTING_PATCHES, _PATCH_LIFE, recipe.seed, device)
        super().__init__(descent, pool, recipe.seed, ranks)

    def learn(self, random: Random) -> int:
        wearing, (index, patch) = self._groups * _WORN_FRAMES, self._patch_of_this_step()
        clean, scenes, worn = self._views(wearing, random)
        labels = Labels.of(scenes, self._device)
        fitted = self._attack(index, patch, clean[:wearing], scenes[:wearing], worn[:wearing])
        strays = [varied(self.pool.kept(random), patch, random) for _ in range(self._groups)]
        with torch.no_grad():
            original = self._original(clean)
        is_worn = torch.arange(len(clean), device=self._device) < wearing
        found = self._model(_pasted(clean, [*fitted, *strays], worn))
        loss = hardening_loss(found, original, labels, is_worn, self.size)
        *of_weights, of_fitted = gradients_of(loss, *self._model.weights, fitted)
        self.descent.move(of_weights, self.steps)
        if index is not None and not self._is_decoy(index):
            # What raises the model's loss hides its targets, so this pass serves the attack too.
            self.move_patch(index, -_directions(of_fitted).sum(dim=0))
        return wearing + len(clean)

    def graph(self) -> tuple[onnx.ModelProto, dict[str, Any]]:
        return self._model.to_onnx(), {"patches_trained": self.pool.finished}

    def _patch_of_this_step(self) -> tuple[int | None, Tensor]:
        """The same on every rank. A kept one has no index."""
        random = np.random.default_rng([self._recipe.seed, _SHARED, self.steps, _SHARED])
        if random.random() < _KEPT_SHARE:
            return None, self.pool.kept(random)
        index = int(random.integers(_ADAPTING_PATCHES))
        return index, self.pool.adapting[index].clone()

    def _is_decoy(self, index: int | None) -> bool:
        return index is not None and (self.pool.number(index) + 1) % _EVERY_NTH_IS_A_DECOY == 0

    def _views(self, wearing: int, random: Random) -> tuple[Tensor, list[Scene], list[list[Placement]]]:
        views = [self._worn_view(random) for _ in range(wearing)]
        views += [self._other_view(random) for _ in range(self._groups)]
        images, scenes, placements = map(list, zip(*views, strict=True))
        return torch.stack(images).contiguous(memory_format=torch.channels_last), scenes, placements

    def _worn_view(self, random: Random) -> View:
        frame = self._frames[int(random.choice(len(self._frames), p=self._chances))]
        image, scene = random_view(frame, random, (0.7, 1.5), self._device)
        worn = [worn_anywhere(target.box, self._recipe.scale, random) for target in scene.targets]
        return image, scene._replace(footprints=tuple(each.footprint for each in worn)), worn

    def _other_view(self, random: Random) -> View:
        """It may have a patch where nobody stands, or the model would call every busy square a target."""
        chosen = random.integers(len(self._frames), size=4 if random.random() < _MOSAIC_SHARE else 1)
        images = [
            random_view(self._frames[int(each)], random, (0.9, 1.6), self._device)[0] for each in chosen
        ]
        stray = lying_anywhere(self.size, (min(self.size) / 13, min(self.size) / 3), random)
        strays = [stray] * (random.random() < _STRAY_SHARE)
        box = stray.footprint if strays else (0, 0, 0, 0)
        return (
            mosaic(images) if len(images) > 1 else images[0],
            Scene(self.size, (Target(box),), (box,)),
            strays,
        )

    def _attack(
        self,
        index: int | None,
        patch: Tensor,
        clean: Tensor,
        scenes: list[Scene],
        worn: list[list[Placement]],
    ) -> Tensor:
        """Moves the patch, and gives a copy of it for each frame."""
        copies = patch.repeat(len(clean), 1, 1, 1).requires_grad_()
        proposals = _proposals(self._model(_pasted(clean, [*copies], worn)))
        objective = decoy if self._is_decoy(index) else hide
        loss = objective(proposals, Labels.of(scenes, self._device), self._gamma).sum()
        (gradients,) = gradients_of(loss, copies)
        if index is not None:
            self.move_patch(index, _directions(gradients).sum(dim=0))
        return (copies.detach() - _STEP_FOR_ONE_FRAME * _signs(gradients)).clamp_(0, 1).requires_grad_()


def _rate_scale(weight: Tensor) -> Tensor:
    """A file's norms are folded into its filters, so their sizes differ a hundredfold."""
    if weight.ndim == 1:
        return torch.full_like(weight, _BIAS_SCALE)
    sizes = weight.square().mean(dim=(1, 2, 3), keepdim=True).sqrt()
    return sizes.clamp(min=0.2 * sizes.mean().item() + 1e-6).expand_as(weight)


def _pasted(clean: Tensor, patches: Sequence[Tensor], worn: Sequence[Sequence[Placement]]) -> Tensor:
    each = zip(clean.split(1), patches, worn, strict=True)
    return torch.cat([paste(frame.clone(), patch, [own]) for frame, patch, own in each])


def _proposals(reading: Reading) -> Proposals:
    return Proposals(logits_of(reading.own_scores), reading.boxes)


def _directions(gradients: Tensor) -> Tensor:
    return gradients / gradients.square().sum(dim=(1, 2, 3), keepdim=True).sqrt().clamp(min=1e-20)


def _signs(gradients: Tensor) -> Tensor:
    """At three resolutions, as the patch's own steps are."""
    side = gradients.shape[-1]
    levels = (functional.avg_pool2d(gradients, factor).sign() for factor in _COARSENINGS)
    return torch.stack([functional.interpolate(each, side, mode="bilinear") for each in levels]).mean(dim=0)
