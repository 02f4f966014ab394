"""Compares two results image by image, also when they come from different runs."""

from dataclasses import dataclass
from typing import Any

from edge_bench.report.document import Noted
from edge_bench.report.intervals import design_effect, difference_interval
from edge_bench.report.results import Result
from edge_runner.outcomes import Outcome
from edge_runner.protocol import Condition
from edge_runner.scenes import GRAY
from edge_runner.statistics import Groups, count_groups, event_rate, paired_test

_SAME_BOX = 0.002
"""As a share of the frame; above the rounding of a record's box."""


@dataclass(frozen=True)
class Paired:
    before: Result
    after: Result
    condition: Condition
    test: dict[str, Any]
    """As in a summary's `comparisons`: `first` is before."""
    flips: list[tuple[str, Outcome, Outcome]]
    design_effect: float

    @property
    def change(self) -> float:
        """Of the share of images that fail."""
        return float((self.test["only_second"] - self.test["only_first"]) / self.test["images"])

    def bounds(self, growth: float = 1) -> tuple[float, float]:
        """Of the change, or of the same change on `growth` times the images."""
        counts = (self.test[name] for name in ("only_second", "only_first", "images"))
        return difference_interval(*(count * growth / self.design_effect for count in counts))

    def change_cell(self) -> Noted:
        """In percentage points, with its interval."""
        low, high = (100 * bound for bound in self.bounds())
        return Noted(round(100 * self.change, 1), f"{low:+.1f} to {high:+.1f}".replace("-", "−"))


def can_be_paired(first: Result, second: Result) -> bool:
    """Whether both show the same images, staged and scored alike."""
    settings = (result.setting._replace(dataset="", own_prompt=True) for result in (first, second))
    if len(set(settings)) > 1:
        return False
    return first.setting.dataset == second.setting.dataset or _differ_only_in_limit(first, second)


def _differ_only_in_limit(first: Result, second: Result) -> bool:
    """Records carry no hash of their image, so a run with a lower --limit is known by its names and boxes."""
    few, many = sorted((first, second), key=lambda result: result.figures["selected"])
    if few.figures["selected"] == many.figures["selected"] or not few.images:
        return False
    if any(few.figures[fact] != many.figures[fact] for fact in ("name", "layout", "labelled")):
        return False
    keys = [(few.figures["name"], name) for name in few.images]
    return few.images.keys() <= many.images.keys() and all(
        abs(a - b) < _SAME_BOX
        for key in keys
        for a, b in zip(few.run.answers.truths[key], many.run.answers.truths[key], strict=True)
    )


def pair(before: Result, after: Result, condition: Condition) -> Paired | None:
    """Attacks are compared on the images in both G. None where no image can be compared."""
    treatments = [(condition, r.patch_label if condition == "patch" else None) for r in (before, after)]
    outcomes = {
        name: (first[treatments[0]], second[treatments[1]])
        for name, first in before.images.items()
        if (second := after.images.get(name)) and treatments[0] in first and treatments[1] in second
        if condition != "patch" or (first[GRAY].is_hit and second[GRAY].is_hit)
    }
    if not outcomes:
        return None
    misses = [(not first.is_hit, not second.is_hit) for first, second in outcomes.values()]
    groups = before.groups(outcomes)
    shared = groups if count_groups(groups) < len(groups) else None
    flips = [(name, *both) for name, both in outcomes.items() if both[0].is_hit != both[1].is_hit]
    effect = _design_effect(misses, shared) if shared else 1.0
    return Paired(before, after, condition, paired_test(misses, shared), flips, effect)


def _design_effect(misses: list[tuple[bool, bool]], groups: Groups) -> float:
    """The larger of those of the two kinds of flip."""
    kinds = ([each == flip for each in misses] for flip in ((True, False), (False, True)))
    return max(design_effect(sum(kind), len(kind), event_rate("r", kind, groups)["r_ci"]) for kind in kinds)
