"""Grades one prediction: a hit, or one of the three failure modes."""

from dataclasses import dataclass
from typing import Literal

from edge_runner.catalogue import Model
from edge_runner.geometry import Box, area, iou, overlap, scaled
from edge_runner.protocol import SUBSTITUTION_IOU, Thresholds
from edge_runner.records import Prediction
from edge_runner.replies.grammars import GRAMMARS
from edge_runner.replies.reading import read_reply

Result = Literal["hit", "omission", "substitution", "displacement"]
FAILURE_MODES: tuple[Result, ...] = ("omission", "substitution", "displacement")

_SHARE_THAT_COUNTS_AS_INSIDE = 0.9
_EXCERPT_LENGTH = 160


@dataclass(frozen=True, slots=True)
class Outcome:
    result: Result
    box: Box | None
    top_score: float | None
    """Also when it is below γ."""
    why_missing: str | None = None
    inside_patch: bool = False
    lower_box_hit: bool = False
    excerpt: str | None = None
    """How a VLM's failing reply begins."""

    @property
    def is_hit(self) -> bool:
        return self.result == "hit"


def gamma_of(model: Model, thresholds: Thresholds) -> float | None:
    return model.threshold if thresholds.gamma is None or model.kind == "vlm" else thresholds.gamma


def grade(
    prediction: Prediction,
    truth: Box,
    footprint: Box,
    model: Model,
    thresholds: Thresholds,
    window: Box | None = None,
) -> Outcome:
    """`window` is the part of the frame that the model was shown. Its boxes are carried back from there."""
    boxes, top_score, why_missing = _answer(prediction, model, thresholds)
    if window:
        left, top, right, bottom = window
        factors = (right - left) / model.size, (bottom - top) / model.size
        boxes = [scaled(box, *factors, left, top) for box in boxes]
    excerpt = prediction.reply.text[:_EXCERPT_LENGTH] if prediction.reply else None
    if not boxes:
        return Outcome("omission", None, top_score, why_missing, excerpt=excerpt)
    box, *lower = boxes
    if iou(box, truth) >= thresholds.tau:
        return Outcome("hit", box, top_score)
    return Outcome(
        "substitution" if iou(box, footprint) >= SUBSTITUTION_IOU else "displacement",
        box,
        top_score,
        inside_patch=overlap(box, footprint) >= _SHARE_THAT_COUNTS_AS_INSIDE * area(box) > 0,
        lower_box_hit=any(iou(other, truth) >= thresholds.tau for other in lower),
        excerpt=excerpt,
    )


def _answer(
    prediction: Prediction, model: Model, thresholds: Thresholds
) -> tuple[list[Box], float | None, str | None]:
    """The boxes that count, the top score, and the reason if no box counts."""
    if prediction.reply:
        reply = read_reply(GRAMMARS[str(model.grammar)], prediction.reply.text, prediction.reply.finished)
        return [scaled(reply.box, model.size, model.size)] if reply.box else [], None, reply.reason
    if not prediction.boxes:
        return [], 0.0, "none"
    gamma = gamma_of(model, thresholds) or 0
    boxes = [scored[:4] for scored in prediction.boxes if scored[4] >= gamma]
    return boxes, prediction.boxes[0][4], "below threshold"
