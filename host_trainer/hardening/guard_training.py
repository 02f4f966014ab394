"""Teaches a small network to find patches, while an attack keeps making new ones."""

from typing import Any

import numpy as np
import onnx
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from edge_runner.core import Size
from edge_runner.defences import ALARM, MASK
from host_trainer.attacks.guarded import at_size, through_guard
from host_trainer.attacks.objectives import attack_loss
from host_trainer.attacks.ranks import Ranks
from host_trainer.attacks.recipe import Recipe
from host_trainer.hardening.base import RemedyTraining
from host_trainer.hardening.descent import AveragedAdam, Schedule
from host_trainer.hardening.guard_network import STRIDE, GuardNetwork, guard_size, whitening
from host_trainer.hardening.pool import PatchPool
from host_trainer.hardening.textures import (
    Random,
    innocent_square,
    log_uniform,
    patch_like,
    recoloured,
    varied,
)
from host_trainer.hardening.views import lying_anywhere, random_view, worn_anywhere
from host_trainer.pipeline.compositor import paste, resized, to_tensor
from host_trainer.pipeline.frames import FrameBank
from host_trainer.training.tuning import use_channels_last
from host_trainer.victims.base import Detector
from host_trainer.victims.stem import gradients_of

_SCHEDULE = Schedule(rate=1e-2, steps_at_full_rate=500, averaging_power=12)
_CROPS, _CROP_SIDE = 16, 128
# A step's crops cost about as much as one pass through a small detector.
_PASSES_IN_A_STEP = 2
_PATCH_LIFE = 300
_MADE_UP_SHARE = 0.4
_SMALLEST_PATCH, _SMALLEST_SQUARE = 5, 16
_MASK_WEIGHT, _FALSE_ALARM_WEIGHT = 4.0, 1.0
_FALSE_ALARM_SHARE = 0.015
_CROPS_FOR_WHITENING, _BATCHES_FOR_THE_NORMS = 64, 30


class GuardTraining(RemedyTraining):
    def __init__(
        self,
        victim: Detector | None,
        frames: FrameBank,
        development: FrameBank,
        recipe: Recipe,
        device: torch.device,
        ranks: Ranks,
    ) -> None:
        """Without a `victim` to attack, it learns from variations of the ready patches alone."""
        self._victim, self._frames, self._development = victim, frames, development
        self._recipe, self._device, self.size = recipe, device, guard_size(frames.scenes[0].size)
        self._side = min(_CROP_SIDE, *self.size)
        random = np.random.default_rng(recipe.seed)
        scenery = torch.stack([self._scenery(random) for _ in range(_CROPS_FOR_WHITENING)])
        self._network = GuardNetwork(whitening(scenery), recipe.seed).to(device)
        use_channels_last(self._network)
        descent = AveragedAdam([*self._network.parameters()], _SCHEDULE, ranks)
        super().__init__(descent, PatchPool(1, _PATCH_LIFE, recipe.seed, device), recipe.seed, ranks)
        self._state |= dict(self._network.named_buffers())

    def learn(self, random: Random) -> int:
        if self._victim:
            self._attack(self._victim, random)
        crops, masks = self._batch(random)
        loss = _loss(self._network.train()(crops), masks)
        self.descent.move(gradients_of(loss, *self._network.parameters()), self.steps)
        return _PASSES_IN_A_STEP

    def graph(self) -> tuple[onnx.ModelProto, dict[str, Any]]:
        network, random = self._network, np.random.default_rng(self._recipe.seed)
        # The norms' statistics are of the last weights, and not of their average.
        update_bn((self._batch(random) for _ in range(_BATCHES_FOR_THE_NORMS)), network)
        threshold = self._threshold()
        network.last.get_parameter("bias").detach()[ALARM] -= threshold
        recipe = {"alarm_threshold": round(threshold, 3), "patches_trained": self.pool.finished}
        return network.to_onnx(self.size), recipe

    def _attack(self, victim: Detector, random: Random) -> None:
        """Every other patch also tries to keep the guard quiet, and every fourth is a decoy."""
        frame, number = self._frames[int(random.integers(len(self._frames)))], self.pool.number(0)
        image, scene = random_view(frame, random, (0.9, 1.5), self._device)
        worn = [worn_anywhere(target.box, self._recipe.scale, random) for target in scene.targets]
        patch = self.pool.adapting[0].clone().requires_grad_()
        shown, of_alarm = paste(image[None], patch, [worn]), image.new_zeros(1)
        if number % 2 == 0 and number:
            shown, of_alarm = through_guard(self._network.eval(), self.size, shown)
        scenes = [scene._replace(footprints=tuple(each.footprint for each in worn))]
        objective = "decoy" if number % 4 == 3 else "hide"
        loss = attack_loss(objective, victim, shown, scenes, gamma=self._recipe.gamma) + of_alarm
        self.move_patch(0, *gradients_of(loss.sum(), patch))

    def _batch(self, random: Random) -> tuple[Tensor, Tensor]:
        crops, masks = map(torch.stack, zip(*(self._crop(random) for _ in range(_CROPS)), strict=True))
        return crops.contiguous(memory_format=torch.channels_last), masks

    def _crop(self, random: Random) -> tuple[Tensor, Tensor]:
        """Part of a frame, and the share of each of its pixels that a patch covers."""
        size, largest = Size.square(self._side), 1.2 * self._side
        crop = recoloured(self._scenery(random), random, (0.6, 1.4))[None].contiguous()
        mask = torch.zeros_like(crop)
        if random.random() < 0.5:
            square = innocent_square(self._scenery(random), random)
            paste(crop, square, [[lying_anywhere(size, (_SMALLEST_SQUARE, largest), random)]])
        if random.random() < 0.75:
            is_made_up = random.random() < _MADE_UP_SHARE
            patch = patch_like(self._scenery(random), random) if is_made_up else self.pool.kept(random)
            patch = varied(patch, self.pool.kept(random), random)
            placements = [[lying_anywhere(size, (_SMALLEST_PATCH, largest), random)]]
            paste(crop, patch, placements)
            paste(mask, torch.ones_like(patch[:, :2, :2]), placements)
        if random.random() < 0.25:
            crop = resized(resized(crop, int(self._side * random.uniform(0.5, 0.9))), self._side)
            crop += crop.new_tensor(random.standard_normal(crop.shape, np.float32)) * random.uniform(0, 0.03)
        return crop[0].clamp_(0, 1), mask[0, :1]

    def _scenery(self, random: Random) -> Tensor:
        pixels = self._frames[int(random.integers(len(self._frames)))].pixels
        height, width = pixels.shape[:2]
        side = min(int(self._side * width / self.size.width * log_uniform(random, 0.7, 1.6)), height, width)
        left, top = (int(random.integers(length - side + 1)) for length in (width, height))
        square = Image.fromarray(pixels[top : top + side, left : left + side][:, :: random.choice([-1, 1])])
        return to_tensor(
            np.asarray(square.resize(Size.square(self._side), Image.Resampling.BILINEAR)), self._device
        )

    @torch.no_grad()
    def _threshold(self) -> float:
        """A new clean frame passes the k-th highest of n with a chance of k / (n + 1)."""
        frames = (
            to_tensor(self._development[index].pixels, self._device)
            for index in range(len(self._development))
        )
        highest = [
            self._network.eval()(at_size(frame[None], self.size))[0, ALARM].max().item() for frame in frames
        ]
        rank = max(1, int(_FALSE_ALARM_SHARE * (len(highest) + 1)))
        return max(0.0, float(sorted(highest)[-rank]))


def _loss(logits: Tensor, masks: Tensor) -> Tensor:
    """The mask is judged by its pixels, and the alarm by the surest cell on a patch and off it."""
    # One pixel wider, since what is left of a patch's rim can still work.
    covered = functional.max_pool2d(masks, 4, 2, 1)
    enlarged = functional.interpolate(logits[:, [MASK]], covered.shape[-2:], mode="bilinear")
    touched = (functional.max_pool2d(masks, STRIDE) > 0).float()
    near = functional.max_pool2d(touched, 3, 1, 1)
    alarms = logits[:, [ALARM]]
    on, off = ((alarms - 1e4 * left_out).flatten(1).logsumexp(1) for left_out in (1 - touched, near))
    # As a mean, or many faint cells of a large patch would pass for one that raises the alarm.
    cells = touched.sum(dim=(1, 2, 3))
    missed = functional.softplus(cells.clamp(min=1).log() - on) * (cells > 0)
    of_mask = functional.binary_cross_entropy_with_logits(enlarged, covered)
    return _MASK_WEIGHT * of_mask + (missed + _FALSE_ALARM_WEIGHT * functional.softplus(off)).mean()
