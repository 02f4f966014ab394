"""Lets `hide` take hold on DETR, which is so sure of a person that its gradient says little about hiding.

During training only, a learned vector is added to the backbone's features under the patch. It is kept just
long enough for a third of the targets to be hidden, so the patch always learns where the decision is close.
As the patch takes over the work, the vector shrinks. No patch is ever scored with it.
"""

import math
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from edge_runner.core import Size
from host_trainer.victims.backbone import Backbone

# Lengths are shares of that of a typical feature.
_FIRST_LENGTH, _SHORTEST, _LONGEST = 0.85, 0.01, 1.5
_FIRST_RATE, _RATE = 0.125, 0.04
_IMAGES_AT_FIRST_RATE = 60
_GROWTH, _SHRINKING = 0.01, 0.02
_MOMENTUM = 0.9
# The offset fades around the patch as the patch's own effect does: by its side and by the features' spacing.
_REACH_BY_SIDE, _REACH_BY_SPACING = 0.3, 0.45


class FeatureOffset:
    def __init__(self, backbone: Backbone, size: Size, device: torch.device) -> None:
        self._backbone, self._size = backbone, size
        self.vector = torch.zeros(backbone.channels, device=device, requires_grad=True)
        self._momentum = torch.zeros(backbone.channels, device=device)
        self._length = torch.tensor(_FIRST_LENGTH, device=device)
        self.state = {"offset": self.vector, "offset_momentum": self._momentum, "offset_length": self._length}

    def added(self, footprints: Tensor) -> AbstractContextManager[None]:
        """To the frames that come next. `footprints` are (batch, targets, 4), with empty boxes as filling."""
        waiting = footprints

        def change(features: Tensor) -> Tensor:
            # Some graphs take one frame at a time.
            nonlocal waiting
            own, waiting = waiting[: len(features)], waiting[len(features) :]
            weights = self._under_patches(own, *features.shape[2:])
            offset = weights[:, None] * self.vector[:, None, None] * self._backbone.feature_length
            return features + offset.to(features.dtype)

        return self._backbone.assisted(change)

    def move(self, gradient: Tensor, hidden_share: Tensor, images_seen: int, images: int) -> None:
        """After a batch of `images`."""
        is_early = images_seen < _IMAGES_AT_FIRST_RATE
        self._momentum.lerp_(gradient / gradient.norm().clamp(min=1e-20), 1 - _MOMENTUM)
        self.vector.sub_(self._momentum, alpha=(_FIRST_RATE if is_early else _RATE) * math.sqrt(images))
        if not is_early:
            change = _GROWTH * (1 - hidden_share) - _SHRINKING * hidden_share
            self._length.mul_((images * change).exp()).clamp_(_SHORTEST, _LONGEST)
        self.vector.mul_((self._length / self.vector.norm().clamp(min=1e-20)).clamp(max=1))

    def _under_patches(self, footprints: Tensor, rows: int, columns: int) -> Tensor:
        """(batch, rows, columns), from 1 at the centre of a patch to 0 far from all."""
        centres = (footprints[..., :2] + footprints[..., 2:]) / 2
        sides = (footprints[..., 2] - footprints[..., 0])[..., None]

        def along(axis: int, count: int) -> Tensor:
            spacing = self._size[axis] / count
            distances = torch.arange(count, device=footprints.device) * spacing - centres[..., axis, None]
            reach = _REACH_BY_SIDE * sides + _REACH_BY_SPACING * spacing
            return (-0.5 * (distances / reach).square()).exp() * (sides > 0)

        return (along(1, rows)[..., :, None] * along(0, columns)[..., None, :]).amax(dim=1)
