"""The gradient of one victim's attack loss on one batch, in as many parts as memory needs."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from edge_runner.core import MAX_ROTATION_DEGREES, InputError, log
from edge_runner.defences import Guard, open_defence
from edge_runner.pipeline import Frame, Placement, Scene, draw_camera, place
from host_trainer.attacks.feature_offset import FeatureOffset
from host_trainer.attacks.guarded import guard_network, through_guard
from host_trainer.attacks.labels import Labels
from host_trainer.attacks.objectives import LOSS_AT_GAMMA, attack_loss, check_scenes
from host_trainer.attacks.recipe import Recipe
from host_trainer.attacks.sampling import Draw
from host_trainer.pipeline.compositor import paste, to_channels_last, to_tensor, window_around
from host_trainer.pipeline.defences import through_defence
from host_trainer.pipeline.filming import film
from host_trainer.pipeline.frames import FrameBank
from host_trainer.victims.backbone import Backbone, has_detr_backbone
from host_trainer.victims.base import Detector
from host_trainer.victims.loading import Victim
from host_trainer.victims.stem import WindowedStem, gradients_of

Staged = tuple[Tensor, list[list[Placement]]]
"""A batch of frames, and where the patch lies in each."""


class BatchGradient(NamedTuple):
    """Each is summed over the images."""

    of_patch: Tensor
    loss: Tensor
    of_offset: Tensor
    hidden: Tensor
    """How many of the images the patch and the offset together leave no box in."""


class VictimGradient:
    def __init__(self, victim: Victim, frames: FrameBank, recipe: Recipe) -> None:
        check_scenes(victim.model, frames.samples)
        self.victim, self.frames, self._recipe = victim, frames, recipe
        self._at_once = recipe.batch_size
        self._stems = [module for module in victim.modules() if isinstance(module, WindowedStem)]
        self._guards: dict[str, nn.Module] = {}
        self.offset: FeatureOffset | None = None
        if recipe.objective == "hide" and isinstance(victim, Detector) and has_detr_backbone(victim):
            device, size = next(victim.parameters()).device, victim.model.frame_size
            backbone = Backbone(victim, to_tensor(frames[0].pixels[None], device))
            self.offset = FeatureOffset(backbone, size, device)

    def __call__(self, patch: Tensor, draws: Sequence[Draw]) -> BatchGradient:
        vector = self.offset.vector if self.offset else patch.new_zeros(0)
        total = BatchGradient(
            torch.zeros_like(patch), patch.new_zeros(()), torch.zeros_like(vector), patch.new_zeros(())
        )
        done = 0
        while part := draws[done : done + self._at_once]:
            try:
                of_part = self._of_part(patch, vector, part)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                self._back_off(len(part), patch.device, error)
                continue
            total = BatchGradient(*map(torch.add, total, of_part))
            done += len(part)
        return total

    def _of_part(self, patch: Tensor, vector: Tensor, draws: Sequence[Draw]) -> BatchGradient:
        recipe, (images, scenes, of_alarms) = self._recipe, self._shown(patch, draws)
        with self.offset.added(Labels.of(scenes, patch.device).footprints) if self.offset else nullcontext():
            losses = attack_loss(recipe.objective, self.victim, images, scenes, recipe.is_fast, recipe.gamma)
        of_patch, of_offset = gradients_of(loss := losses.sum() + of_alarms, patch, vector)
        return BatchGradient(of_patch, loss.detach(), of_offset, (losses < LOSS_AT_GAMMA).sum())

    def _shown(self, patch: Tensor, draws: Sequence[Draw]) -> tuple[Tensor, Sequence[Scene], Tensor | float]:
        """The frames, their scenes, and the loss for a guard's alarms on them."""
        frames = [self.frames[draw.index] for draw in draws]
        stage = self._pasted if self._recipe.camera == "none" else self._filmed
        images, placements = stage(patch, frames, draws)
        scenes = [
            frame.scene._replace(footprints=tuple(at.footprint for at in own))
            for frame, own in zip(frames, placements, strict=True)
        ]
        if self._recipe.defences:
            shown, seen, losses = zip(*map(self._defended, images.split(1), scenes, draws), strict=True)
            return torch.cat(shown), seen, sum(losses)
        # A defence or a camera would carry the patch beyond its window.
        for stem in self._stems if self._recipe.camera == "none" else ():
            stem.windows = [window_around(own, self.victim.model.frame_size) for own in placements]
        return images, scenes, 0

    def _pasted(self, patch: Tensor, frames: list[Frame], draws: Sequence[Draw]) -> Staged:
        placements = [self._placements(frame.scene, draw) for frame, draw in zip(frames, draws, strict=True)]
        clean = to_channels_last(np.stack([frame.pixels for frame in frames]), patch.device)
        return paste(clean, patch, placements), placements

    def _filmed(self, patch: Tensor, frames: list[Frame], draws: Sequence[Draw]) -> Staged:
        images, placements, recipe = [], [], self._recipe
        for frame, draw in zip(frames, draws, strict=True):
            truths = [target.box for target in frame.scene.targets]
            shot = draw_camera(recipe.camera, frame.pixels, truths, recipe.scale, draw.camera_seed)
            images.append(film(to_tensor(frame.pixels, patch.device), patch, shot))
            placements.append([worn.placement for worn in shot.worn])
        return torch.stack(images), placements

    def _placements(self, scene: Scene, draw: Draw) -> list[Placement]:
        turn = self._recipe.rotation_degrees / MAX_ROTATION_DEGREES
        return [
            replace(
                place(target.box, self._recipe.scale), degrees=turn * at.degrees, brightness=at.brightness
            )
            for target, at in zip(scene.targets, draw.jitters, strict=True)
        ]

    def _defended(self, image: Tensor, scene: Scene, draw: Draw) -> tuple[Tensor, Scene, Tensor | float]:
        random, names = np.random.default_rng(draw.defence_seed), self._recipe.defences
        if isinstance(defence := open_defence(name := names[random.integers(len(names))]), Guard):
            if name not in self._guards:
                self._guards[name] = guard_network(defence, image.device)
            shown, loss = through_guard(self._guards[name], defence.remedy.size, image)
            return shown, scene, loss.sum()
        shown, (window,) = through_defence(name, image, random)
        return shown, scene._replace(window=window), 0

    def _back_off(self, images: int, device: torch.device, error: Exception) -> None:
        name = self.victim.model.name
        if images == 1:
            raise InputError(
                f"{device} has too little memory for even one image of {name}. Free some, or lower --size."
            ) from error
        self._at_once = (images + 1) // 2
        log.warning("Memory ran out, so %s now takes each batch %d image(s) at a time.", name, self._at_once)


def is_out_of_memory(error: Exception) -> bool:
    """Only CUDA's allocator has an exception of its own."""
    words = ("can't allocate memory", "not enough memory", "out of memory")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(w in str(error) for w in words)
