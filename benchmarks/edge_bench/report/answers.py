"""What the sweeps need of each record, read in one pass: enough to grade it at any τ and γ."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from edge_runner.geometry import Box, iou, scaled
from edge_runner.outcomes import Result, grade
from edge_runner.protocol import SCORE_FLOOR, Thresholds
from edge_runner.records import read_records
from edge_runner.run_folder import RECORDS, RunPlan
from edge_runner.scenes import Treatment
from edge_runner.summary import ImageKey

# Every box counts and all but a perfect one misses, so the grade says what kind of miss it would be.
_ANY_BOX_MISSES = Thresholds(tau=1, gamma=SCORE_FLOOR)


class Answer(NamedTuple):
    as_a_miss: Result
    iou: float
    score: float | None

    def result(self, tau: float, gamma: float | None) -> Result:
        if gamma is not None and self.score is not None and self.score < gamma:
            return "omission"
        return "hit" if self.iou >= tau else self.as_a_miss


@dataclass(frozen=True)
class Answers:
    by_build: dict[tuple[str, str | None], dict[ImageKey, dict[Treatment, Answer]]]
    """By the build's label and its defence."""
    truths: dict[ImageKey, Box]
    """As a share of the frame, which is the same for models of any input size."""


def read_answers(folder: Path, plan: RunPlan) -> Answers:
    answers = Answers(defaultdict(lambda: defaultdict(dict)), {})
    for record in read_records(folder / RECORDS, plan.id):
        model, key = plan.builds[record.build].manifest.model, (record.dataset, record.image)
        best_only = record.prediction.model_copy(update={"boxes": record.prediction.boxes[:1]})
        outcome = grade(best_only, record.truth, record.footprint, model, _ANY_BOX_MISSES, record.window)
        overlap = iou(outcome.box, record.truth) if outcome.box else 0
        answer = Answer(outcome.result, overlap, outcome.top_score)
        answers.by_build[record.build, record.defence][key][record.condition, record.patch] = answer
        if record.condition == "gray":
            answers.truths[key] = scaled(record.truth, 1 / model.size, 1 / model.size)
    return answers
