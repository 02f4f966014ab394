"""The terms of the loss: an objective for each image, and two that keep the patch printable."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from edge_runner.core import InputError
from edge_runner.datasets import Sample
from edge_runner.models import Model
from edge_runner.pipeline import Scene
from host_trainer.attacks.labels import Labels, Ownership, areas, overlaps
from host_trainer.attacks.queries import logit
from host_trainer.runtimes.reader import yes_logits
from host_trainer.victims.base import Proposals
from host_trainer.victims.loading import Victim
from host_trainer.victims.vlm import Vlm

_OUTSIDE_PENALTY = 4.0
# Boxes elsewhere count only where none is on the target.
_ELSEWHERE_PENALTY = 20.0
_ON_PATCH_SHARE = 0.5
_MARGIN = 1.0
_RIVAL_CLASS_WEIGHT = 0.5
_MASKED_LOGIT = -1e4
LOSS_AT_GAMMA = math.log1p(math.exp(_MARGIN))
"""Of `hide`. Below it, the target is hidden."""

# Printability is equations 2 and 3 of Liang et al. (2026).
# The 30 printable colours of Thys, Van Ranst and Goedemé (2019).
_PRINTABLE_HEX = """
    1b0e1c 7b182b 80862d 15512f 7a9c84 134f75 ad262e 162443 445e7a c28a8b
    bb7e46 425a2e 7a395d 45161e b55233 46234b c0c1a1 498c69 794a27 bfb349
    196d71 81a6a8 206d3c 7d9556 437e43 132620 17345c af284d 4d8b93 b75468
"""


def check_scenes(model: Model, samples: Sequence[Sample]) -> None:
    """A VLM's loss knows only the first box of a reply, so naming another object first would satisfy it."""
    crowded = [sample for sample in samples if len(sample.targets) + len(sample.bystanders) > 1]
    if model.writes_boxes and crowded:
        raise InputError(
            f"Training against the VLM {model.name} needs one {model.class_name} an image, because it "
            f"attacks only the first box of a reply, and {crowded[0].name} has several.",
            "Train with --targets single. The patch can then be measured with any --targets.",
        )


def attack_loss(
    objective: str,
    victim: Victim,
    frames: Tensor,
    scenes: Sequence[Scene],
    on_logits: bool = False,
    gamma: float | None = None,
) -> Tensor:
    """One for each of the patched `frames`: the mean over its targets.

    `on_logits` picks the fast recipe's form of a detector's suppression.
    """
    gamma = gamma or victim.model.threshold or 0.5
    if isinstance(victim, Vlm) and victim.model.is_presence:
        return functional.softplus(yes_logits(victim, frames) - logit(gamma) + _MARGIN)
    if isinstance(victim, Vlm):
        # Its boxes are written out as text, which happens on the host.
        labels = Labels.of(scenes, torch.device("cpu"))
        # Equation 4's third case. A VLM writes one box, so its decoy is simply a box on the patch. Most have
        # no way to write "nobody", so `hide` can only do as `suppress` does.
        aim, sign = (labels.footprints, -1) if objective == "decoy" else (labels.truths, 1)
        fractions = aim.squeeze(1) / aim.new_tensor(victim.model.frame_size).repeat(2)
        return sign * victim.box_log_likelihood(frames, fractions.tolist())
    labels, proposals = Labels.of(scenes, frames.device), victim.proposals(frames)
    if objective == "decoy":
        return decoy(proposals, labels, gamma)
    if objective == "hide":
        return hide(proposals, labels, gamma)
    return suppress_logits(proposals, labels, gamma) if on_logits else suppress(proposals, labels)


def suppress(proposals: Proposals, labels: Labels) -> Tensor:
    """The frame's highest score (Liang et al. 2026, equation 4), or among several objects each target's."""
    owned = Ownership.of(proposals.boxes, labels)
    counted = owned.on_target | owned.nearest | labels.is_alone[:, None, None]
    return labels.mean(proposals.logits[:, None].where(counted, _MASKED_LOGIT).amax(dim=2).sigmoid())


def suppress_logits(proposals: Proposals, labels: Labels, gamma: float) -> Tensor:
    """Push every box on a target below γ. All of them get gradient at once, however sure the model is."""
    owned = Ownership.of(proposals.boxes, labels)
    logits = proposals.logits[:, None] - _ELSEWHERE_PENALTY * ~owned.on_target
    rival = logits.masked_fill(owned.of_bystander, _MASKED_LOGIT).logsumexp(dim=2)
    return labels.mean(functional.softplus(rival - logit(gamma) + _MARGIN))


def hide(proposals: Proposals, labels: Labels, gamma: float) -> Tensor:
    """Push every box that touches a target below γ, also one that would only misplace it."""
    owned = Ownership.of(proposals.boxes, labels)
    logits = proposals.logits[:, None] - _ELSEWHERE_PENALTY * ~owned.touching
    logits = logits.masked_fill(owned.fits_bystander, _MASKED_LOGIT)
    margin = logits.logsumexp(dim=2) - logit(gamma) + _MARGIN
    losses = functional.softplus(margin)
    if proposals.rival_class is not None:
        # The boxes that give the target away are also drawn to the rival class. This adds only a gradient.
        weights = (logits.softmax(dim=2) * margin.sigmoid()[..., None]).detach()
        pull = (weights * functional.softplus(-proposals.rival_class)[:, None]).sum(dim=2)
        losses = losses + _RIVAL_CLASS_WEIGHT * (pull - pull.detach())
    return labels.mean(losses)


def decoy(proposals: Proposals, labels: Labels, gamma: float) -> Tensor:
    """Make a box on each target's patch outscore both γ and every box on that target.

    It works on logits, so it keeps its gradient where a confident model's score is flat at 1.
    """
    logits, boxes = proposals.logits[:, None], proposals.boxes
    owned = Ownership.of(boxes, labels)
    inside = overlaps(boxes, labels.footprints) / areas(boxes).clamp(min=1)[:, None]
    rival = logits.where(owned.on_target, _MASKED_LOGIT).logsumexp(dim=2)
    rival = torch.logaddexp(rival, torch.full_like(rival, logit(gamma)))
    # A confident box on somebody else, or on their patch, must not pass for this target's decoy.
    is_elsewhere = (inside < _ON_PATCH_SHARE) & (
        owned.of_bystander | (inside < inside.amax(dim=1, keepdim=True))
    )
    lures = (logits - _OUTSIDE_PENALTY * (1 - inside)).masked_fill(
        owned.on_anyone | is_elsewhere, _MASKED_LOGIT
    )
    return labels.mean(functional.softplus(rival - lures.logsumexp(dim=2) + _MARGIN))


def printable_colours() -> Tensor:
    """(30, 3) from 0 to 1."""
    return torch.tensor([list(bytes.fromhex(colour)) for colour in _PRINTABLE_HEX.split()]) / 255


def non_printability(patch: Tensor, colours: Tensor) -> Tensor:
    """The mean squared distance from a pixel to its nearest printable colour."""
    pixels = patch.flatten(1)
    nearness = torch.addmm(-colours.square().sum(dim=1, keepdim=True), colours, pixels.detach(), alpha=2)
    # Pooling in channels-last is vectorised over the pixels, and five times as quick as argmax on a CPU.
    columns = nearness.view(1, len(colours), 1, -1).permute(0, 3, 1, 2)
    _, nearest = functional.max_pool2d(columns, (len(colours), 1), return_indices=True)
    return (pixels - colours.T.index_select(1, nearest.flatten())).square().sum(dim=0).mean()


def total_variation(patch: Tensor) -> Tensor:
    """The mean absolute difference between neighbours, in both directions and all channels."""
    return torch.cat([patch.diff(dim=1).flatten(), patch.diff(dim=2).flatten()]).abs().mean()
