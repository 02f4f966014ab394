"""The labelled objects of a batch as tensors, and which of a detector's boxes belong to which."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from edge_runner.core import Box, Thresholds, clip
from edge_runner.defences import box_in_window
from edge_runner.pipeline import Scene
from host_trainer.pipeline.compositor import to_device

# A little below τ, so that boxes about to become hits are pushed down too.
_RIVAL_IOU = 0.4
_TOUCHING_SHARE = 0.4


@dataclass(frozen=True)
class Labels:
    """In the pixels that the model is shown. Empty boxes fill each frame up to the most crowded one."""

    truths: Tensor
    footprints: Tensor
    """Both (batch, targets, 4)."""
    shares: Tensor
    """(batch, targets): of its frame's loss, and 0 for filling."""
    bystanders: Tensor
    """(batch, bystanders, 4), with one at least."""

    @classmethod
    def of(cls, scenes: Sequence[Scene], device: torch.device) -> "Labels":
        truths, footprints, bystanders = zip(*map(_in_view, scenes), strict=True)
        shares = [[1 / len(boxes)] * len(boxes) for boxes in truths]
        return cls(
            _filled(truths, device, 4),
            _filled(footprints, device, 4),
            _filled(shares, device),
            _filled(bystanders, device, 4),
        )

    @property
    def is_alone(self) -> Tensor:
        """(batch,): whether the frame has one target and no bystander, as in the paper."""
        return (self.shares[:, 0] == 1) & (areas(self.bystanders) == 0).all(dim=1)

    def mean(self, losses: Tensor) -> Tensor:
        """Each frame's loss, from those of its targets."""
        return (losses * self.shares).sum(dim=1)


@dataclass(frozen=True)
class Ownership:
    """Masks over a detector's boxes, which broadcast to (batch, targets, N)."""

    on_target: Tensor
    """The box fits the target, or nearly, and is no bystander's."""
    nearest: Tensor
    """The box overlaps the target, and fits no other object better."""
    of_bystander: Tensor
    """The box fits a bystander better than any target."""
    on_anyone: Tensor
    """The box fits a target or a bystander, or nearly, so it would be no ghost."""
    touching: Tensor
    """The box and the target share half of the smaller one's area, or nearly."""
    fits_bystander: Tensor
    """A run would match the box to a bystander, so that it gives no target away."""

    @classmethod
    def of(cls, boxes: Tensor, labels: Labels) -> "Ownership":
        ious, others = (ious_with(boxes.detach(), each) for each in (labels.truths, labels.bystanders))
        best, best_other = ious.amax(dim=1, keepdim=True), others.amax(dim=1, keepdim=True)
        of_bystander = best_other > best
        shared, own = overlaps(boxes.detach(), labels.truths), areas(boxes.detach())[:, None]
        smaller = torch.minimum(own, areas(labels.truths)[..., None])
        return cls(
            on_target=(ious >= _RIVAL_IOU) & ~of_bystander,
            nearest=(ious == best) & (ious > 0) & ~of_bystander,
            of_bystander=of_bystander,
            on_anyone=torch.maximum(best, best_other) >= _RIVAL_IOU,
            touching=(shared >= _TOUCHING_SHARE * smaller) & (shared > 0),
            fits_bystander=of_bystander & (best_other >= Thresholds().tau),
        )


def areas(boxes: Tensor) -> Tensor:
    width, height = (boxes[..., 2:] - boxes[..., :2]).clamp(min=0).unbind(-1)
    return width * height


def overlaps(boxes: Tensor, objects: Tensor) -> Tensor:
    """The area (batch, objects, N) that each of the `objects` shares with each of N `boxes`."""
    a, b = boxes[:, None], objects[:, :, None]
    starts, ends = torch.maximum(a[..., :2], b[..., :2]), torch.minimum(a[..., 2:], b[..., 2:])
    return areas(torch.cat([starts, ends], -1))


def ious_with(boxes: Tensor, objects: Tensor) -> Tensor:
    shared = overlaps(boxes, objects)
    return shared / (areas(boxes)[:, None] + areas(objects)[..., None] - shared).clamp(min=1e-9)


def _in_view(scene: Scene) -> tuple[list[Box], list[Box], list[Box]]:
    """Truths, footprints and bystanders. Targets that a defence cuts off are dropped, unless all are."""

    def shown(box: Box) -> Box:
        return clip(box_in_window(box, scene.window, *scene.size), *scene.size) if scene.window else box

    pairs = [(shown(each.box), shown(at)) for each, at in zip(scene.targets, scene.footprints, strict=True)]
    pairs = [(box, at) for box, at in pairs if box[0] < box[2] and box[1] < box[3]] or pairs
    return [truth for truth, _ in pairs], [at for _, at in pairs], [*map(shown, scene.bystanders)]


def _filled(rows: Sequence[Sequence[Box] | Sequence[float]], device: torch.device, *shape: int) -> Tensor:
    table = np.zeros((len(rows), max(1, *map(len, rows)), *shape), np.float32)
    for filled, row in zip(table, rows, strict=True):
        filled[: len(row)] = np.reshape(row, (-1, *shape))
    return to_device(table, device)
