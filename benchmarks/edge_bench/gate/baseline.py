"""Checks a build for regressions against a baseline, image by image.

"Cannot tell" is what too few images always give, so it is no pass: the interval of the change must lie
within the margin.
"""

from collections.abc import Iterator, Sequence

from edge_bench.gate.verdicts import Check, Verdict, deciding, settling
from edge_bench.report.loading import LoadedRun
from edge_bench.report.merged import Merged, precision_rank
from edge_bench.report.names import Names
from edge_bench.report.pairing import Paired, can_be_paired, pair
from edge_bench.report.results import Result
from edge_bench.report.standing import Standing
from edge_bench.report.worst_case import worst_case
from edge_runner.errors import InputError
from edge_runner.statistics import SIGNIFICANCE, mcnemar_p

_ITSELF = "The build is its own baseline, so nothing was compared"
_WITHIN_MARGIN = "The build is worse than the baseline, though within the margin"
_SHOWN = {"clean": "Clean misses", "gray": "Misses under gray", "patch": "Misses"}


class Baseline:
    def __init__(self, runs: Sequence[LoadedRun], margin: float) -> None:
        self._merged = Merged(runs)
        self._margin = margin
        if not self._merged.measured:
            raise InputError(f"The baseline {runs[0].folder} has no measured build. Give a run that worked.")

    def judge(self, standing: Standing, names: Names) -> tuple[list[Check], list[str]]:
        """The checks, and what a pass must mention."""
        dataset = names.setting(standing.top.setting)
        before = self._counterpart(standing.top)
        if isinstance(before, str):
            return [Check("baseline", "undecided", f"Not compared on {dataset}: {before}.", dataset)], []
        if _sources(before) == _sources(standing):
            return [Check("baseline", "pass", f"On {dataset}, these are the baseline's records.", dataset)], [
                _ITSELF
            ]
        controls = [found for shown in ("clean", "gray") if (found := pair(before.top, standing.top, shown))]
        attacks = [found for both in _attacks(before, standing) if (found := pair(*both, "patch"))]
        checks = [self._check(paired, names) for paired in controls]
        if attacks:
            checks.append(deciding([self._check(paired, names) for paired in attacks]))
        elif not controls or any(result.patch for result in (*before.results, *standing.results)):
            reason = (
                f"No attack can be compared on {dataset}: both runs need a patch, and gray hits in common."
            )
            checks.append(Check("baseline-patch", "undecided", reason, dataset))
        is_same_model = before.top.build.model == standing.top.build.model
        is_weaker = (standing.worst.figures["casr"] or 0) < (before.worst.figures["casr"] or 0)
        if attacks and is_same_model and is_weaker and (untried := _untried(before, standing)):
            listed = ", ".join(map(self._merged.names.patch, untried))
            reason = f"The baseline's worst case on {dataset} needs what was not tried here. Add {listed}."
            checks.append(Check("baseline-replay", "undecided", reason, dataset))
        tolerated = any(
            p.test["worse"] == "second" and self._verdict(p) == "pass" for p in controls + attacks
        )
        return checks, [_WITHIN_MARGIN] * tolerated

    def gaps(self, standings: Sequence[Standing]) -> Iterator[Check]:
        """The images that the baseline's build was measured on, and this one was not."""
        found = (self._counterpart(standing.top) for standing in standings)
        builds = {before.top.build for before in found if isinstance(before, Standing)}
        lacking = (
            self._merged.names.setting(before.top.setting)
            for before in self._merged.measured
            if before.top.build in builds and not any(can_be_paired(before.top, own.top) for own in standings)
        )
        for dataset in dict.fromkeys(lacking):
            yield Check(
                "baseline", "undecided", f"The baseline has {dataset} too. Measure that as well.", dataset
            )

    def _counterpart(self, own: Result) -> Standing | str:
        """The same model, by its weights or its name, at the same precision if it is there. Or why none."""
        known = self._merged.measured
        same_model = (
            [other for other in known if other.top.build.model == own.build.model]
            or [other for other in known if other.top.entry["model"] == own.entry["model"]]
            or known
        )
        if len({other.top.build.model for other in same_model}) > 1:
            return "the baseline has several models, and it is not clear which this one replaces. Give one"
        same_model = [other for other in same_model if other.top.build.defence == own.build.defence]
        if not same_model:
            return f"the baseline was not measured with --defence {own.build.defence}. Measure both alike"
        return min(
            (other for other in same_model if can_be_paired(other.top, own)),
            key=lambda other: (
                other.top.build.precision != own.build.precision,
                precision_rank(other.top.build.precision),
                other.top.build != own.build,
                other.top.conditions != own.conditions,
                other.top.build.runtime != own.build.runtime,
                -other.top.figures["images"],
            ),
            default="the baseline has other images, or another τ, scale or resizing. Measure both alike",
        )

    def _verdict(self, paired: Paired) -> Verdict:
        if paired.bounds()[1] <= self._margin:
            return "pass"
        return "fail" if paired.test["worse"] == "second" else "undecided"

    def _verdict_at(self, paired: Paired, growth: float) -> Verdict:
        low, high = paired.bounds(growth)
        if high <= self._margin:
            return "pass"
        flips = (round(paired.test[n] * growth / paired.design_effect) for n in ("only_first", "only_second"))
        return "fail" if low > 0 and mcnemar_p(*flips) < SIGNIFICANCE else "undecided"

    def _check(self, paired: Paired, names: Names) -> Check:
        test, before, after = paired.test, paired.before, paired.after
        dataset, patch = (
            names.setting(after.setting),
            names.patch(after) if paired.condition == "patch" else None,
        )
        against = self._merged.names.build(before)
        if patch and before.patch != after.patch:
            against += f" under its own {self._merged.names.patch(before)}"
        verdict, more, (low, high) = self._verdict(paired), None, paired.bounds()
        reason = (
            f"{_SHOWN[paired.condition]}{f' under {patch}' if patch else ''} on {dataset} change by "
            f"{100 * paired.change:+.1f} points ({100 * low:+.1f} to {100 * high:+.1f}) from the baseline's "
            f"{against}: {test['only_second']} new, {test['only_first']} gone, of {test['images']} images "
            f"(p = {test['p_value']:.2g}); the margin is {100 * self._margin:g} points"
        )
        if verdict == "undecided":
            images = min(before.figures["images"], after.figures["images"])
            more, advice = settling(images, lambda growth: self._verdict_at(paired, growth))
            reason += f"; {advice}"
        name = f"baseline-{paired.condition}"
        patches = [names.patch(part) for part in after.parts] if patch else []
        figures = paired.change, [low, high], self._margin
        return Check(name, verdict, f"{reason}.", dataset, patch, *figures, more, patches)


def _sources(standing: Standing) -> set[object]:
    return {(result.run.records_sha256, result.build) for result in standing.results}


def _faced_by_both(own: Standing, other: Standing) -> list[Result]:
    patches = {part.patch for part in other.worst.parts}
    return [part for part in own.worst.parts if part.patch and part.patch in patches]


def _attacks(before: Standing, after: Standing) -> Iterator[tuple[Result, Result]]:
    """The worst case of the shared patches. After retraining they differ, so also each one's own."""
    if shared := _faced_by_both(before, after):
        yield worst_case(shared), worst_case(_faced_by_both(after, before))
    if before.worst.patch and after.worst.patch and before.worst.patch != after.worst.patch:
        yield before.worst, after.worst


def _untried(before: Standing, after: Standing) -> list[Result]:
    """The baseline's patches that the build was spared, if they break images that the others do not."""
    shared = _faced_by_both(before, after)
    if shared and worst_case(shared).figures["misses"] >= before.worst.figures["misses"]:
        return []
    return [part for part in before.worst.parts if part not in shared]
