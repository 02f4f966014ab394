"""One build under one remedy, as its audit found it, and its paired tests against another."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from edge_bench.audit.shipping import under_patches
from edge_bench.harden.options import AUDITS, ORIGINAL, Option
from edge_runner.pipeline import CLEAN, Treatment
from edge_runner.results import (
    HIDDEN,
    LOST,
    UNALARMED,
    WORST_CASE,
    Columns,
    Graded,
    GradedBuild,
    Harm,
    ImageKey,
    Metrics,
    PairedTest,
    Rate,
    Run,
    ScoredRun,
    load_run,
    metrics_at_worst,
    paired_counts_p,
    paired_test,
    why_no_answer,
)
from host_trainer.suite import AttackLog, read_journal


class PairedTests(NamedTuple):
    """The remedy is the second of each pair."""

    hidden: PairedTest
    missed_clean: PairedTest
    false_boxes: list[int]
    false_boxes_p: float


@dataclass(frozen=True, eq=False)
class Audited:
    option: Option
    scored: ScoredRun
    graded: GradedBuild
    attacks: list[AttackLog]
    """Those of its audit that were made for this build."""

    @classmethod
    def builds_of(cls, option: Option, folder: Path) -> Iterator["Audited"]:
        scored = load_run(path := folder / AUDITS / option.name)
        attacks, defence = read_journal(path).attacks, next(iter(scored.plan.defences), None)
        for label in scored.plan.builds:
            own = [attack for attack in attacks if attack.build == label and attack.passes]
            yield cls(option, scored, scored.graded[label, defence], own)

    @cached_property
    def runs(self) -> list[Run]:
        return [run for run in self.scored.entries if self.scored.build_of(run) is self.graded]

    @property
    def fault(self) -> str | None:
        return why_no_answer(self.runs[0])

    @cached_property
    def with_remedy(self) -> Metrics:
        """Against an attacker who has the remedy's gradients, and so all of the patches."""
        return self._at_worst(self.scored.plan.patches)

    @cached_property
    def without_remedy(self) -> Metrics:
        """Against one who has the original's weights, the ready patches and queries."""
        attacks = () if self.option is ORIGINAL else read_journal(self.scored.folder).attacks
        by_gradient = {attack.file for attack in attacks if attack.method != "search"}
        return self._at_worst([name for name in self.scored.plan.patches if name not in by_gradient])

    @cached_property
    def worst_images(self) -> dict[ImageKey, Graded]:
        return under_patches(self.graded, self.scored.plan.patches)

    def tests_against(self, other: "Audited") -> PairedTests:
        """Against a model that drew the labels itself, the clean tests ask how far the two agree."""
        shared = [key for key in self.worst_images if key in other.worst_images]
        first, second = (Columns.of(each.worst_images[key] for key in shared) for each in (other, self))
        groups = self.graded.groups_of(shared)

        def test(harm: Harm, shown: Treatment) -> PairedTest:
            return paired_test(*harm.pairs(first, second, (shown, shown), groups))

        before, after = ([outcome.matching.ghosts for outcome in each[CLEAN]] for each in (first, second))
        ghosts = [sum(before), sum(after)], paired_counts_p(before, after, groups)
        return PairedTests(test(UNALARMED, ("patch", WORST_CASE)), test(LOST, CLEAN), *ghosts)

    def as_json(self) -> dict[str, Any]:
        return {
            "remedy": self.option.name,
            "build": self.graded.label,
            "status": self.runs[0]["status"],
            "audit": f"{AUDITS}/{self.option.name}",
            "attack_passes": sum(attack.passes for attack in self.attacks),
            "attacker_with_remedy": None if self.fault else self.with_remedy,
            "attacker_without_remedy": None if self.fault else self.without_remedy,
            "latency_ms": {key: self.runs[0]["latency_ms"].get(key) for key in ("p50", "p90", "verdict")},
        }

    def _at_worst(self, patches: Collection[str]) -> Metrics:
        images = under_patches(self.graded, patches)
        return metrics_at_worst(images.values(), self.graded.groups_of(images))


def unnoticed(metrics: Metrics) -> Rate | None:
    """The hidden, but for those who raise a guard's alarm."""
    return UNALARMED.of(metrics) or HIDDEN.of(metrics)
