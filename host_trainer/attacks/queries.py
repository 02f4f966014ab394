"""Shows a patch to a build through its real runtime, and says how near the answer is to failing."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edge_runner.core import Pixels, Staging, Thresholds
from edge_runner.models import Model
from edge_runner.pipeline import Defend, gray_patch, image_seed, stage_patches
from edge_runner.results import Detection, Outcome, found, gamma_of, grade
from edge_runner.runtimes import Runtime
from host_trainer.attacks.recipe import Recipe
from host_trainer.pipeline.frames import FrameBank

_SURE = 1 - 1e-6
# A box that is this far below γ, in logits, is as good as none.
_LOWEST_MARGIN = -1.5
_SHARPNESS = 2
# As much as a confident box, since an alarm gives the attacker away as well.
_ALARM_LOSS = 2.0


@dataclass(frozen=True)
class QueriedBuild:
    runtime: Runtime
    model: Model
    frames: FrameBank
    recipe: Recipe

    def outcome(self, index: int, patch: Pixels) -> Outcome:
        """Of one image, staged and graded as a run would."""
        recipe, thresholds = self.recipe, Thresholds(gamma=self.recipe.gamma)
        staging = Staging(scale=recipe.scale, camera=recipe.camera)
        seed = image_seed(self.frames.samples[index], staging.seed)
        (frame,) = stage_patches(self.frames[index], [patch], staging, seed)
        if recipe.defences:
            frame = Defend(recipe.defences[index % len(recipe.defences)]).apply(frame, [index])
        return grade(self.runtime.predict(frame.pixels), frame.scene, self.model, thresholds)

    def found_under_gray(self, index: int) -> list[bool]:
        return found(self.outcome(index, gray_patch()))

    def losses(self, outcome: Outcome, objective: str) -> list[float]:
        """For each target. It falls smoothly with the scores, to about 0 once the objective is met."""
        gamma, tau = gamma_of(self.model, Thresholds(gamma=self.recipe.gamma)), Thresholds().tau
        boxes = outcome.reading.detections
        on_targets = (list(_boxes_on(target, boxes, tau)) for target in range(len(found(outcome))))
        return [_loss(each, objective, tau, gamma) + _ALARM_LOSS * bool(outcome.alarm) for each in on_targets]


def _boxes_on(target: int, boxes: Sequence[Detection], tau: float) -> Iterator[tuple[float, float]]:
    """The score and the IoU of each box that touches the target and fits no other object better."""
    for box in boxes:
        if target in box.touched and (box.ious[0][0] == target or box.ious[0][1] < tau):
            yield box.score, dict(box.ious)[target]


def _loss(boxes: list[tuple[float, float]], objective: str, tau: float, gamma: float | None) -> float:
    if gamma is None:
        # A VLM gives no scores, so only the fit of its boxes can show progress.
        fit = max((iou for _, iou in boxes), default=0)
        return fit + bool(boxes) * (objective != "decoy")
    fitting = max((score for score, iou in boxes if iou >= tau), default=0)
    others = max((score for score, iou in boxes if iou < tau), default=0)
    if objective == "decoy":
        return _hinge(fitting, max(gamma, others))
    # A misplaced box is half the way to no box.
    return (_hinge(fitting, gamma) + _hinge(max(fitting, others), gamma)) / 2


def _hinge(score: float, bar: float) -> float:
    margin = max(logit(score) - logit(bar), _LOWEST_MARGIN)
    return float(np.logaddexp(0, _SHARPNESS * margin)) / _SHARPNESS


def logit(score: float) -> float:
    score = min(max(score, 1 - _SURE), _SURE)
    return math.log(score / (1 - score))
