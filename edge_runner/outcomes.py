"""Grades one prediction: a hit, or one of the three failure modes."""

from dataclasses import dataclass
from typing import Literal

from edge_runner.catalogue import Model
from edge_runner.geometry import Box, area, iou, overlap
from edge_runner.protocol import SUBSTITUTION_IOU, Thresholds
from edge_runner.records import Prediction

Result = Literal["hit", "omission", "substitution", "displacement"]
FAILURE_MODES: tuple[Result, ...] = ("omission", "substitution", "displacement")

_SHARE_THAT_COUNTS_AS_INSIDE = 0.9


@dataclass(frozen=True, slots=True)
class Outcome:
    result: Result
    box: Box | None
    top_score: float | None
    """Also when it is below γ."""
    why_missing: str | None = None
    inside_patch: bool = False
    lower_box_hit: bool = False

    @property
    def is_hit(self) -> bool:
        return self.result == "hit"


def gamma_of(model: Model, thresholds: Thresholds) -> float | None:
    return model.threshold if thresholds.gamma is None else thresholds.gamma


def grade(
    prediction: Prediction, truth: Box, footprint: Box, model: Model, thresholds: Thresholds
) -> Outcome:
    gamma = gamma_of(model, thresholds) or 0
    top_score = prediction.boxes[0][4] if prediction.boxes else 0.0
    boxes = [scored[:4] for scored in prediction.boxes if scored[4] >= gamma]
    if not boxes:
        return Outcome("omission", None, top_score, "below threshold" if prediction.boxes else "none")
    box, *lower = boxes
    if iou(box, truth) >= thresholds.tau:
        return Outcome("hit", box, top_score)
    return Outcome(
        "substitution" if iou(box, footprint) >= SUBSTITUTION_IOU else "displacement",
        box,
        top_score,
        inside_patch=overlap(box, footprint) >= _SHARE_THAT_COUNTS_AS_INSIDE * area(box) > 0,
        lower_box_hit=any(iou(other, truth) >= thresholds.tau for other in lower),
    )
