"""Compares two results image by image, also when they come from different runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from edge_bench.analysis.intervals import design_effect, difference_interval
from edge_bench.analysis.results import Result
from edge_runner.core import Box, Condition
from edge_runner.pipeline import GRAY
from edge_runner.results import (
    CASR,
    LOST,
    Columns,
    Groups,
    Harm,
    Outcome,
    PairedTest,
    can_judge_clean,
    compare_false_yes,
    event_interval,
    paired_test,
)

_SAME_BOX = 0.002
"""As a share of the frame; above the rounding of a record's box."""

CONTROL_HARMS = (LOST, CASR)
"""What can go wrong without a patch: the person is not found, or the top box misses."""


@dataclass(frozen=True)
class Paired:
    before: Result
    after: Result
    condition: Condition
    harm: Harm
    test: PairedTest
    """As in a summary's `comparisons`: `first` is before."""
    flips: list[tuple[str, Outcome, Outcome]]
    design_effect: float

    @property
    def change(self) -> float:
        """Of the share that suffers the harm."""
        return (self.test["only_second"] - self.test["only_first"]) / self.test["images"]

    def bounds(self, growth: float = 1) -> tuple[float, float]:
        """Of the change, or of the same change on `growth` times the images."""
        counts = (self.test[name] for name in ("only_second", "only_first", "images"))
        return difference_interval(*(count * growth / self.design_effect for count in counts))


def can_be_paired(first: Result, second: Result) -> bool:
    """Whether both show the same images, staged and scored alike."""
    settings = (result.setting._replace(dataset="", own_prompt=True) for result in (first, second))
    if len(set(settings)) > 1:
        return False
    return first.setting.dataset == second.setting.dataset or _differ_only_in_limit(first, second)


def _differ_only_in_limit(first: Result, second: Result) -> bool:
    """Records carry no hash of their image, so a run with a lower --limit is known by its names and boxes."""
    few, many = sorted((first, second), key=lambda result: result.metrics["selected"])
    if few.metrics["selected"] == many.metrics["selected"] or not few.images:
        return False
    if any(few.metrics[fact] != many.metrics[fact] for fact in ("name", "layout", "labelled")):
        return False
    return few.images.keys() <= many.images.keys() and all(
        _are_alike(few.labels(name), many.labels(name)) for name in few.images
    )


def _are_alike(first: Sequence[Box], second: Sequence[Box]) -> bool:
    edges = zip(chain(*first), chain(*second), strict=True)
    return len(first) == len(second) and all(abs(a - b) < _SAME_BOX for a, b in edges)


def pair(before: Result, after: Result, condition: Condition, harm: Harm) -> Paired | None:
    """Attacks are compared on those that both find under gray. None where nobody can be compared."""
    shown = [(condition, r.patch_label if condition == "patch" else None) for r in (before, after)]
    names, first, second = [], Columns(), Columns()
    for name, one in before.images.items():
        if (other := after.images.get(name)) is None or shown[0] not in one or shown[1] not in other:
            continue
        grays = one[GRAY], other[GRAY]
        if condition != "patch" or all(any(harm.at_risk(gray)) for gray in grays):
            names.append(name)
            for columns, image, own, gray in zip((first, second), (one, other), shown, grays, strict=True):
                columns.add_bare({GRAY: gray.bare, own: image[own].bare}, gray.tracks)
    if condition == "clean" and not (can_judge_clean(first) and can_judge_clean(second)):
        return None
    suffered, groups = harm.pairs(first, second, shown, before.groups(names))
    if not suffered:
        return None
    flips = [
        (name, before.images[name][shown[0]], after.images[name][shown[1]])
        for name, one, other in zip(names, first[shown[0]], second[shown[1]], strict=True)
        if harm.suffered(one) != harm.suffered(other)
    ]
    effect = _design_effect(suffered, groups) if groups else 1.0
    return Paired(before, after, condition, harm, paired_test(suffered, groups), flips, effect)


def more_false_yes(before: Result, after: Result) -> PairedTest | None:
    """The test, if it shows that `after` says Yes to more of the images without the class."""
    test = compare_false_yes(before.graded, after.graded, (before.metrics["name"], after.metrics["name"]))
    return test if test and test["worse"] == "second" else None


def _design_effect(misses: list[tuple[bool, bool]], groups: Groups) -> float:
    """The larger of those of the two kinds of flip."""
    kinds = ([each == flip for each in misses] for flip in ((True, False), (False, True)))
    return max(design_effect(sum(kind), len(kind), event_interval(kind, groups)) for kind in kinds)
