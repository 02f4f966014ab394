"""Objectives turn a victim's output into a loss for each image."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from host_trainer.victims.base import Proposals
from host_trainer.victims.loading import Victim
from host_trainer.victims.vlm import Vlm

# A little below τ, so that boxes about to become hits are pushed down too.
_RIVAL_IOU = 0.4
_OUTSIDE_PENALTY = 4.0
_MARGIN = 1.0
_NEVER = -1e4


@dataclass(frozen=True)
class Batch:
    frames: Tensor
    """(batch, 3, size, size), patched."""
    truths: Tensor
    footprints: Tensor
    """Both (batch, 4)."""


def attack_loss(objective: str, victim: Victim, batch: Batch) -> Tensor:
    if isinstance(victim, Vlm):
        # Equation 4's third case. A VLM writes one box, so its decoy is simply a box on the patch.
        aim, sign = (batch.footprints, -1) if objective == "decoy" else (batch.truths, 1)
        return sign * victim.box_log_likelihood(batch.frames, (aim / victim.model.size).tolist())
    proposals = victim.proposals(batch.frames)
    if objective == "decoy":
        return decoy(proposals, batch.truths, batch.footprints, victim.model.threshold or 0.5)
    return suppress(proposals)


def suppress(proposals: Proposals) -> Tensor:
    """The highest person score (Liang et al. 2026, equation 4)."""
    return proposals.logits.amax(dim=1).sigmoid()


def decoy(proposals: Proposals, truths: Tensor, footprints: Tensor, gamma: float) -> Tensor:
    """Make a box on the patch outscore both γ and every box on the person.

    It works on logits, so it keeps its gradient where a confident model's score is flat at 1.
    """
    logits, boxes = proposals.logits, proposals.boxes
    areas = _area(boxes)
    shared = _overlap(boxes, truths[:, None])
    on_person = shared >= _RIVAL_IOU * (areas + _area(truths)[:, None] - shared)
    inside = _overlap(boxes, footprints[:, None]) / areas.clamp(min=1)
    rival = logits.masked_fill(~on_person, _NEVER).logsumexp(dim=1)
    rival = torch.logaddexp(rival, rival.new_tensor(math.log(gamma / (1 - gamma))))
    lure = (logits - _OUTSIDE_PENALTY * (1 - inside)).masked_fill(on_person, _NEVER).logsumexp(dim=1)
    return functional.softplus(rival - lure + _MARGIN)


def _area(boxes: Tensor) -> Tensor:
    width, height = (boxes[..., 2:] - boxes[..., :2]).clamp(min=0).unbind(-1)
    return width * height


def _overlap(a: Tensor, b: Tensor) -> Tensor:
    return _area(
        torch.cat([torch.maximum(a[..., :2], b[..., :2]), torch.minimum(a[..., 2:], b[..., 2:])], -1)
    )
