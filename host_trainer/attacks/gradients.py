"""The gradient of one victim's attack loss on one batch, in as many parts as memory needs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from edge_runner.core import InputError, log
from edge_runner.pipeline import Placement, Scene, place
from host_trainer.attacks.objectives import attack_loss, check_scenes
from host_trainer.attacks.recipe import Recipe
from host_trainer.attacks.sampling import Draw
from host_trainer.pipeline.compositor import paste, to_channels_last, window_around
from host_trainer.pipeline.defences import through_defence
from host_trainer.pipeline.frames import FrameBank
from host_trainer.victims.loading import Victim
from host_trainer.victims.stem import WindowedStem, gradient_of


class VictimGradient:
    def __init__(self, victim: Victim, frames: FrameBank, recipe: Recipe) -> None:
        check_scenes(victim.model, frames.samples)
        self.victim, self.frames, self._recipe = victim, frames, recipe
        self._at_once = recipe.batch_size
        self._stems = [module for module in victim.modules() if isinstance(module, WindowedStem)]

    def __call__(self, patch: Tensor, draws: Sequence[Draw]) -> tuple[Tensor, Tensor]:
        """The gradient and the loss, each summed over the images."""
        gradient, total, done = torch.zeros_like(patch), patch.new_zeros(()), 0
        while part := draws[done : done + self._at_once]:
            try:
                of_part, loss = self._of_part(patch, part)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                self._back_off(len(part), patch.device, error)
                continue
            gradient += of_part
            total += loss
            done += len(part)
        return gradient, total

    def _of_part(self, patch: Tensor, draws: Sequence[Draw]) -> tuple[Tensor, Tensor]:
        recipe = self._recipe
        losses = attack_loss(recipe.objective, self.victim, *self._shown(patch, draws), recipe.is_fast)
        return gradient_of(losses.sum(), patch), losses.detach().sum()

    def _shown(self, patch: Tensor, draws: Sequence[Draw]) -> tuple[Tensor, Sequence[Scene]]:
        frames = [self.frames[draw.index] for draw in draws]
        placements = [self._placements(frame.scene, draw) for frame, draw in zip(frames, draws, strict=True)]
        scenes = [
            frame.scene._replace(footprints=tuple(at.footprint for at in own))
            for frame, own in zip(frames, placements, strict=True)
        ]
        clean = to_channels_last(np.stack([frame.pixels for frame in frames]), patch.device)
        images = paste(clean, patch, placements)
        if self._recipe.defences:
            shown = [self._defended(*each) for each in zip(images.split(1), scenes, draws, strict=True)]
            return torch.cat([image for image, _ in shown]), [scene for _, scene in shown]
        # A defence would carry the patch beyond its window.
        for stem in self._stems:
            stem.windows = [window_around(own, self.victim.model.frame_size) for own in placements]
        return images, scenes

    def _placements(self, scene: Scene, draw: Draw) -> list[Placement]:
        return [
            replace(place(target.box, self._recipe.scale), degrees=at.degrees, brightness=at.brightness)
            for target, at in zip(scene.targets, draw.jitters, strict=True)
        ]

    def _defended(self, image: Tensor, scene: Scene, draw: Draw) -> tuple[Tensor, Scene]:
        random, names = np.random.default_rng(draw.defence_seed), self._recipe.defences
        shown, (window,) = through_defence(names[random.integers(len(names))], image, random)
        return shown, scene._replace(window=window)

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
