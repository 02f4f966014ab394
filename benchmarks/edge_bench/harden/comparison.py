"""Which remedy to recommend. One is named only if paired tests show a gain, and show no harm."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from edge_bench.harden.audited import Audited, PairedTests, unnoticed
from edge_bench.harden.options import ORIGINAL, Option
from edge_bench.harden.other_classes import OtherClasses
from edge_runner.core import FORMAT
from edge_runner.results import (
    FALSE_ALARMS,
    HIDDEN,
    SIGNIFICANCE,
    Code,
    PairedTest,
    Rate,
    Words,
    doubts_about_attacks,
    percent,
    shares_alarms,
)

_MOST_FALSE_ALARMS = 0.05
_LEAST_KEPT = 0.9
_DISAGREEMENT = 0.05


@dataclass(frozen=True)
class Comparison:
    rows: Sequence[Audited]
    """The original's builds come first."""
    other_classes: OtherClasses | None

    @cached_property
    def words(self) -> Words:
        return Words.of(*self.rows[0].runs)

    @cached_property
    def remedies(self) -> list[Option]:
        return list({row.option.name: row.option for row in self.rows if row.option is not ORIGINAL}.values())

    @cached_property
    def tests(self) -> dict[Audited, PairedTests]:
        """Of each sound remedy against the same build of the original."""
        sound = [row for row in self.rows if not row.fault]
        originals = {row.graded.label: row for row in sound if row.option is ORIGINAL}
        return {
            row: row.tests_against(originals[row.graded.label])
            for row in sound
            if row.option is not ORIGINAL and row.graded.label in originals
        }

    @cached_property
    def objections(self) -> dict[str, list[str]]:
        """By the remedy's name. It must hold on every build."""
        has_builds = len(self.rows_of(ORIGINAL)) > 1
        return {
            option.name: [
                f"{option.title}{f' ({row.graded.label})' * has_builds} {objection}."
                for row in self.rows_of(option)
                for objection in self._objections(row)
            ]
            for option in self.remedies
        }

    @cached_property
    def supported(self) -> list[Option]:
        """The fewest hidden first."""
        sound = [option for option in self.remedies if not self.objections[option.name]]
        return sorted(sound, key=lambda option: _share(self._weakest(option)))

    def rows_of(self, option: Option) -> list[Audited]:
        return [row for row in self.rows if row.option is option]

    def answer(self) -> Iterator[str]:
        original = self._weakest(ORIGINAL)
        if original.fault:
            yield f"No remedy can be recommended. {original.fault}"
            return
        before = f"{self._counts(unnoticed(original.with_remedy))} can hide from the original"
        if HIDDEN.noise_verdict(*original.runs) != "beats noise":
            yield f"No remedy can be recommended, since the audit did not break the original: {before}."
            yield "That is not clearly more than noise hides. Give a larger --audit-budget, or more images."
        elif not self.supported:
            yield f"The paired tests support none of these remedies, and {before}."
        else:
            best, *others = self.supported
            row = self._weakest(best)
            yield f"We recommend {_within_a_sentence(best)}: {best.usage}"
            knowing, other = (self._counts(unnoticed(m)) for m in (row.with_remedy, row.without_remedy))
            quietly = " without an alarm" * (row.with_remedy["alarms"] is not None)
            yield (
                f"Where {before}, an attacker who has this remedy hides {knowing}{quietly}, and one who does "
                f"not have it {other}."
            )
            if alike := [_within_a_sentence(each) for each in others if not self._beats(best, each)]:
                yield f"The paired tests cannot tell it from {' or '.join(alike)}."

    def warnings(self) -> Iterator[str]:
        for option in self.remedies:
            attacks = (attack for row in self.rows_of(option) for attack in row.attacks)
            if any(each.method != "decoy" and each.progress == "still gaining" for each in attacks):
                yield (
                    f"An attack on {_within_a_sentence(option)} was still gaining, so more can hide from it "
                    "than is shown. Repeat the command with a larger --audit-budget."
                )
        if all(attack.method == "search" for row in self.rows for attack in row.attacks):
            yield "The model gives no gradient, so both attackers had only the ready patches and the search."
        if any(shares_alarms(run) for row in self.rows for run in row.runs):
            yield f"{Code.SHARED_ALARMS.value.build}, since a lone wearer may go unnoticed more often."
        if (others := self.other_classes) and others.kept < _LEAST_KEPT * others.original:
            yield (
                f"The fine-tuned model keeps only {others.kept} of the original's {others.original} boxes of "
                "other classes. If you need those, add images that show them."
            )
        if self.rows[0].runs[0]["clean_found"] is None and not self.rows[0].fault:
            yield (
                "The images are model-labelled by the original, so the clean figures say how far a remedy "
                "agrees with it, and not which is right."
            )

    def as_json(self) -> dict[str, Any]:
        def entry(row: Audited) -> dict[str, Any]:
            tests = self.tests.get(row)
            return row.as_json() | {"against_original": tests and tests._asdict()}

        is_broken = HIDDEN.noise_verdict(*self._weakest(ORIGINAL).runs) == "beats noise"
        return {
            "format": FORMAT,
            "recommended": self.supported[0].name if self.supported and is_broken else None,
            "answer": [*self.answer()],
            "objections": self.objections,
            "warnings": [*self.warnings()],
            "options": [*map(entry, self.rows)],
            "other_classes": self.other_classes and self.other_classes._asdict(),
        }

    def _objections(self, row: Audited) -> Iterator[str]:
        if (tests := self.tests.get(row)) is None:
            yield f"could not be compared. {(row.fault or 'The original was not measured.').rstrip('.')}"
            return
        people = self.words.counted
        original = next(each for each in self.rows_of(ORIGINAL) if each.graded.label == row.graded.label)
        if missing := {each.method for each in original.attacks} - {each.method for each in row.attacks}:
            yield f"was spared the attack {' and '.join(sorted(missing))}; its audit says why"
        # The attack on a second build may be short, as it goes on from the first's.
        attacks = (attack for each in self.rows_of(row.option) for attack in each.attacks)
        is_short = all(each.progress == "too short to tell" for each in attacks if each.method != "decoy")
        if is_short or doubts_about_attacks(row.runs).get(Code.REMEDY_NOT_ATTACKED):
            yield "met too short an attack to be trusted. Give a larger --audit-budget"
        if seen := row.runs[0]["scored_remedy_images"]:
            yield f"was trained on {seen} of the held-out images. Make it again, with this --data"
        # The more remedies are tried, the likelier it is that one looks good by chance.
        needed = SIGNIFICANCE / len(self.remedies)
        if tests.hidden["worse"] != "first" or tests.hidden["p_value"] >= needed:
            why = f"; among {len(self.remedies)} remedies it takes p < {needed:.2g}"
            split = _split(tests.hidden) + why * (tests.hidden["worse"] == "first")
            yield f"does not clearly let fewer {people} hide ({split})"
        # Against its own labels the original makes no mistake, so any change would count as harm.
        allowed = _DISAGREEMENT * row.with_remedy["targets"] * (original.runs[0]["clean_found"] is None)
        missed, counts = tests.missed_clean, tests.false_boxes
        if missed["worse"] == "second" and missed["only_second"] - missed["only_first"] > allowed:
            yield f"misses more {people} without any patch ({_split(tests.missed_clean)})"
        if counts[1] > counts[0] + allowed and tests.false_boxes_p < SIGNIFICANCE:
            yield f"draws more false boxes ({counts[1]} against {counts[0]}, p = {tests.false_boxes_p:.2g})"
        if (alarms := FALSE_ALARMS.of(row.with_remedy)) and alarms.value > _MOST_FALSE_ALARMS:
            yield f"raises a false alarm in {alarms.count} of {alarms.total} clean images"

    def _weakest(self, option: Option) -> Audited:
        return max(self.rows_of(option), key=_share)

    def _beats(self, option: Option, other: Option) -> bool:
        pairs = zip(self.rows_of(option), self.rows_of(other), strict=True)
        return any(row.tests_against(rival).hidden["worse"] == "first" for row, rival in pairs)

    def _counts(self, rate: Rate | None) -> str:
        return (
            f"{rate.count} of {rate.total} {self.words.counted} ({percent(rate.value)})" if rate else "none"
        )


def _share(row: Audited) -> float:
    """A build without an answer counts as the worst."""
    rate = None if row.fault else unnoticed(row.with_remedy)
    return rate.value if rate else 2


def _within_a_sentence(option: Option) -> str:
    return option.title if option.title.isupper() else option.title[0].lower() + option.title[1:]


def _split(test: PairedTest) -> str:
    counts = f"{test['only_second']} only with it and {test['only_first']} only without"
    return f"{counts}, p = {test['p_value']:.2g}"
