"""What an audit found, in the order in which a reader needs it."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from edge_bench.analysis.merged import Merged
from edge_bench.analysis.results import grouped
from edge_bench.audit.shipping import Choice, choose_build
from edge_runner.report import Opening, leading_runs, opening_of_run
from edge_runner.results import (
    FEW_PEOPLE,
    HIDDEN,
    UNALARMED,
    Code,
    Rate,
    Run,
    ScoredRun,
    Words,
    alarms,
    is_presence,
    percent,
    why_no_answer,
)
from host_trainer.suite import AttackLog, AuditBudget, Journal

TITLES = (
    *("Can {someone} hide?", "How sure we are", "Had the attack stopped improving?"),
    *("Which build to ship", "What to do next"),
)
_FIRM_MARGIN = 0.05
_ROUNDED_MINUTES = 5


class Findings:
    def __init__(self, journal: Journal, scored: ScoredRun) -> None:
        self.journal, self.scored = journal, scored
        self.defence = next(iter(scored.plan.defences), None)
        self.words = Words.of(*scored.entries)
        self.opening: Opening = opening_of_run(scored.summary)
        self._lead, self._runs = leading_runs(scored.summary)

    @cached_property
    def hidden(self) -> Rate | None:
        """The worst case of the weakest build. Behind a guard, of those who raise no alarm."""
        return None if why_no_answer(self._runs[0]) else UNALARMED.of(self._lead) or HIDDEN.of(self._lead)

    @cached_property
    def choice(self) -> Choice:
        return choose_build(self.scored, self.defence)

    @property
    def main_attack(self) -> AttackLog | None:
        """Of those that try to hide, the one that had the most of the budget."""
        hiding = [attack for attack in self.journal.attacks if attack.method != "decoy"]
        by_gradient = [attack for attack in hiding if attack.method == "hide"]
        return max(by_gradient or hiding, key=lambda attack: attack.passes, default=None)

    @property
    def more_images(self) -> int | None:
        """Held-out ones, to narrow the interval to the firm margin."""
        if not (rate := self.hidden):
            return None
        # Near 0 or 1 an interval shrinks with the images, and elsewhere only with their root.
        shrinking = (rate.bounds[1] - rate.bounds[0]) / 2 / _FIRM_MARGIN
        growth = shrinking ** (1 if rate.count in (0, rate.total) else 2)
        return max(0, math.ceil(self._lead["images"] * (growth - 1)))

    @property
    def more_minutes(self) -> int | None:
        if (attack := self.main_attack) is None or attack.progress == "levelled off":
            return None if attack is None else 0
        # The other attacks and the measuring take their part of any longer budget.
        share = attack.checks[-1].seconds / max(self.journal.seconds, 1)
        minutes = attack.seconds_for_a_firmer_answer / max(share, 0.5) / 60
        return _ROUNDED_MINUTES * max(1, math.ceil(minutes / _ROUNDED_MINUTES))

    def answer(self) -> list[str]:
        if not (rate := self.hidden):
            return [self.opening.answer]
        verdict = HIDDEN.noise_verdict(*self._runs)
        word = "Yes." if rate.count and verdict == "beats noise" else "This audit did not show it."
        return [
            f"{word} {self.opening.answer}",
            *filter(None, [alarms(self._lead)]),
            *self._best_single_patch(),
        ]

    def certainty(self) -> Iterator[str]:
        if rate := self.hidden:
            low, high = map(percent, rate.bounds)
            yield (
                f"The share that these patches hide likely lies between {low} and {high} (95% interval). It "
                f"rests on {rate.total} {self.words.counted} in {self._lead['images']} held-out images, "
                "which shaped and chose no patch."
            )
        if more := self.more_images:
            yield (
                f"To know it within {100 * _FIRM_MARGIN:.0f} points takes about {more:,} more held-out "
                f"images. A fifth is held out, so add about {5 * more:,}."
            )
        camera = self.scored.plan.staging.camera
        shown = "pasted into the images" if camera == "none" else f"shown through a simulated {camera} camera"
        yield f"The patches were {shown}. Nothing was printed or photographed."

    def warnings(self) -> list[str]:
        """Those of the gate, which are about a build and not about each of its patches."""
        merged = Merged([self.scored])
        audited = [build for build in merged.builds if build.top.build.defence == self.defence]
        found = [(each, build) for build in audited for each in merged.warnings(build)]
        texts = [
            caveat.text + f" ({', '.join(dict.fromkeys(build.top.entry['build'] for _, build in part))})."
            for caveat, part in grouped(found, lambda pair: pair[0]).items()
            if caveat.code is not Code.STILL_GAINING
        ]
        return texts + [
            f"The attack {name} was left out. {why}" for name, why in self.journal.left_out.items()
        ]

    def progress(self) -> Iterator[str]:
        if (attack := self.main_attack) is None:
            yield "No attack could be trained, so only the ready patches were tried."
            return
        half, last, name = attack.halfway, attack.checks[-1], f"{attack.method} on {attack.build}"
        unit = "queries" if attack.method == "search" else "passes"
        yield {
            "levelled off": f"Yes, the main attack, {name}, had levelled off. Another method may do better.",
            "still gaining": f"No, the main attack, {name}, was still gaining, so these figures are too low.",
            "too short to tell": f"We cannot tell, because the main attack, {name}, ran too briefly.",
        }[attack.progress]
        yield (
            f"From {half.passes:,} to {last.passes:,} {unit}, it went from hiding {half.hidden} to hiding "
            f"{last.hidden} of {last.targets} targets in the development images, and its loss from "
            f"{half.loss:.0%} to {last.loss:.0%} of that under gray."
        )
        if last.targets < FEW_PEOPLE:
            yield "With so few targets to watch, that is only a rough sign."
        if self.more_minutes:
            yield f"A firmer answer needs about {self.more_minutes} more minutes."

    def steps(self) -> Iterator[str]:
        *pressing, last = self.opening.steps
        yield from pressing
        if not self.hidden:
            yield last
            return
        if (spent := self.journal.spent) and self.more_minutes:
            yield f"Repeat the command with {self._longer(spent)}. It goes on from where it stopped."
        if self.hidden.count and self.scored.plan.staging.camera == "none":
            yield "To see what may survive print and a camera, audit with --camera mild and another --out."
        has_remedy = self.defence or "hardened_from" in self._runs[0]["manifest"]["model"]
        if self.hidden.count and not has_remedy and is_presence(self._lead):
            yield "Train a guard with edge-bench harden --guard --no-audit, and audit with it as --defence."
        elif self.hidden.count and not has_remedy:
            yield "Make and compare remedies with edge-bench harden, on the same --model and --data."
        yield last

    def as_json(self) -> dict[str, Any]:
        main = self.main_attack
        texts = self.answer(), self.certainty(), self.progress(), self.choice.sentences, self.steps()
        return {
            "suite": self.journal.suite,
            "defence": self.defence,
            "progress": main and main.progress,
            "more_images": self.more_images,
            "more_minutes": self.more_minutes,
            "ship": self.choice.build,
            "left_out": self.journal.left_out,
            "warnings": self.warnings(),
            "sections": {self.words.fill(title): [*each] for title, each in zip(TITLES, texts, strict=True)},
        }

    def _best_single_patch(self) -> Iterator[str]:
        """An attacker wears one patch at a time."""
        best: Run = max(self._runs, key=lambda run: run["hidden"] or 0)
        if best["hidden"] and best["patch"]:
            name, noise = best["patch"]["name"], best["noise_hidden"]
            yield f"Alone, {name} hides {best['hidden']} of them, and a patch of random noise {noise}."

    def _longer(self, spent: AuditBudget) -> AuditBudget:
        more = 60 * (self.more_minutes or 0)
        if spent.unit == "passes":
            more = int(round(spent.amount * max(1, more / max(self.journal.seconds, 1)), -2))
        return AuditBudget(unit=spent.unit, amount=spent.amount + more)
