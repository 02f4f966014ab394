"""What a hardened model is to do: find whoever wears a patch, and otherwise answer as the original does."""

from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import generalized_box_iou_loss

from edge_runner.core import Size, Thresholds
from host_trainer.attacks.labels import Labels, areas, ious_with, overlaps
from host_trainer.hardening.trainable import Reading

# A wide margin over γ is half of the remedy.
_SCORE_UNDER_A_PATCH = 0.95
_MOST_POSITIVES, _SHARE_OF_THE_BEST, _LEAST_QUALITY = 6, 0.3, 0.08
_ON_TARGET_IOU = 0.4
_COMPARED_CANDIDATES = 150
_PICTURED_SHARE = 0.3
_FEATURE_WEIGHT = 12.0
# A score that is learned from noisy examples sinks, which loses the boxes just above γ.
_LOST_BOX_FACTOR = 3.0
_OWN_CLASS_WEIGHT, _OTHER_CLASS_WEIGHT, _BOX_WEIGHT = 0.2, 0.2, 0.1


class Wearers(NamedTuple):
    """The targets that wear a patch, and that the original at least suspects without it."""

    candidates: Tensor
    """(batch, targets, K): the original's best for each."""
    weights: Tensor
    """Of those, adding up to 1 or less for a frame."""
    is_theirs: Tensor
    """(batch, N): whether a candidate lies on one of them."""

    @classmethod
    def of(cls, original: Reading, labels: Labels, is_worn: Tensor) -> "Wearers":
        ious = ious_with(original.boxes, labels.truths)
        quality = original.own_scores[:, None] * ious.square() * (ious > Thresholds().tau)
        best, candidates = quality.topk(min(_MOST_POSITIVES, quality.shape[-1]))
        counts = (best[..., :1] > _LEAST_QUALITY) & is_worn[:, None, None]
        chosen = (best > _SHARE_OF_THE_BEST * best[..., :1]) & counts
        weights = chosen / chosen.sum(dim=2, keepdim=True).clamp(min=1) * labels.shares[..., None]
        return cls(candidates, weights, ((ious > _ON_TARGET_IOU) & counts).any(dim=1))


def hardening_loss(found: Reading, original: Reading, labels: Labels, is_worn: Tensor, size: Size) -> Tensor:
    """`original` is of the frames without their patches."""
    wearers, pairs = (
        Wearers.of(original, labels, is_worn),
        zip(found.features, original.features, strict=True),
    )
    features = [_feature_loss(*pair, labels.footprints, size) for pair in pairs]
    of_features = _FEATURE_WEIGHT * sum(features) / max(len(features), 1)
    return _wearer_loss(found, labels, wearers) + _answer_loss(found, original, labels, wearers) + of_features


def _wearer_loss(found: Reading, labels: Labels, wearers: Wearers) -> Tensor:
    frames = torch.arange(len(found.boxes), device=found.boxes.device)[:, None, None]
    scores, boxes = found.own_scores[frames, wearers.candidates], found.boxes[frames, wearers.candidates]
    misfit = generalized_box_iou_loss(boxes, labels.truths[:, :, None].expand_as(boxes))
    losses = _cross_entropy(scores, torch.full_like(scores, _SCORE_UNDER_A_PATCH)) + misfit
    total: Tensor = (wearers.weights * losses).sum()
    return total


def _answer_loss(found: Reading, original: Reading, labels: Labels, wearers: Wearers) -> Tensor:
    """Over the candidates that either model is surest of, so that new boxes cost as well as lost ones."""
    surest = torch.maximum(found.scores.detach(), original.scores).amax(dim=2)
    rows = surest.topk(min(_COMPARED_CANDIDATES, surest.shape[1])).indices
    picked = torch.arange(len(rows), device=rows.device)[:, None], rows
    scores, boxes, is_theirs = found.scores[picked], found.boxes[picked], wearers.is_theirs[picked]
    wanted, wanted_boxes = original.scores[picked], original.boxes[picked]
    # A strong patch shows a dog or fruit. To unlearn those would be to unlearn the real ones.
    shared = overlaps(boxes.detach(), labels.footprints).amax(dim=1)
    is_pictured = (shared > _PICTURED_SHARE * areas(boxes.detach())) & ~is_theirs
    weights = (
        _OTHER_CLASS_WEIGHT * torch.where(scores < wanted, _LOST_BOX_FACTOR, 1) * ~is_pictured[..., None]
    )
    weights[..., found.column] = _OWN_CLASS_WEIGHT * ~is_theirs
    sides = (wanted_boxes[..., 2:] - wanted_boxes[..., :2]).clamp(min=8).repeat(1, 1, 2)
    shifts = ((boxes - wanted_boxes).abs() / sides).sum(dim=2) * wanted.amax(dim=2).square()
    return (weights * _cross_entropy(scores, wanted)).sum() + _BOX_WEIGHT * shifts.sum()


def _feature_loss(found: Tensor, original: Tensor, footprints: Tensor, size: Size) -> Tensor:
    """It keeps the classes that the photographs hardly show. A map's cells under a patch are left out."""
    errors = (found - original).square().mean(dim=1) / original.square().mean().clamp(min=1e-12)
    rows, columns = errors.shape[-2:]
    if abs(rows * size.width / size.height - columns) <= 1:
        ys, xs = (torch.arange(count, device=errors.device) + 0.5 for count in (rows, columns))
        left, top, right, bottom = (footprints * columns / size.width)[..., None, None].unbind(dim=2)
        is_under = (xs > left - 1) & (xs < right + 1) & (ys[:, None] > top - 1) & (ys[:, None] < bottom + 1)
        errors = errors * ~(is_under & (right > left)).any(dim=1)
    return errors.mean(dim=(1, 2)).sum()


def _cross_entropy(scores: Tensor, wanted: Tensor) -> Tensor:
    """The library's own refuses a score that rounding has taken past 1."""
    scores = scores + (scores.clamp(1e-6, 1 - 1e-6) - scores).detach()
    return -wanted * scores.log() - (1 - wanted) * (-scores).log1p()
