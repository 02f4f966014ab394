"""Checks a build for regressions against a baseline, image by image.

"Cannot tell" is what too few images always give, so it is no pass: the interval of the change must lie
within the margin.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import lt

from edge_bench.analysis.build_summary import BuildSummary
from edge_bench.analysis.merged import Merged, precision_rank
from edge_bench.analysis.pairing import CONTROL_HARMS, Paired, can_be_paired, more_false_yes, pair
from edge_bench.analysis.results import Result, grouped
from edge_bench.analysis.worst_case import worst_case
from edge_bench.gate.costs import slowdown_check
from edge_bench.gate.verdicts import Check, Verdict, deciding, settling
from edge_runner.core import InputError
from edge_runner.results import CASR, HARMS, HIDDEN, LOST, SIGNIFICANCE, Caveat, ScoredRun, gravity, mcnemar_p

_DEFAULT_LATENCY_MARGIN = 0.2
_ITSELF = Caveat("The build is its own baseline, so nothing was compared")
_WITHIN_MARGIN = Caveat("The build is worse than the baseline, though within the margin")
_OWN_LABELS = Caveat(
    "Clean images were not compared, as they are model-labelled by the weights of one side", is_strict=True
)
_SHOWN = {
    ("clean", LOST): "{People} not found on clean images",
    ("gray", LOST): "{People} not found under gray",
    ("clean", CASR): "Clean misses",
    ("gray", CASR): "Misses under gray",
    ("patch", HIDDEN): "Hidden {people}",
    ("patch", LOST): "Lost {people}",
    ("patch", CASR): "Misses",
}


class Baseline:
    def __init__(self, runs: Sequence[ScoredRun], margin: float, latency_margin: float | None) -> None:
        self._builds = Merged(runs).measured
        self._margin, self._latency_margin = margin, latency_margin
        if not self._builds:
            raise InputError(f"The baseline {runs[0].folder} has no measured build. Give a run that worked.")

    def judge(self, build: BuildSummary) -> tuple[list[Check], list[Caveat]]:
        """The checks, and what a pass must mention."""

        def undecided(name: str, reason: str) -> Check:
            return Check(name, "undecided", reason, dataset)

        dataset = build.top.names.setting
        before = self._counterpart(build.top)
        if isinstance(before, str):
            return [undecided("baseline", f"Not compared on {dataset}: {before}.")], []
        if _sources(before) == _sources(build):
            reason = f"On {dataset}, these are the baseline's records."
            return [Check("baseline", "pass", reason, dataset)], [_ITSELF]
        if before.is_misread:
            why = f"finds almost {before.top.words.nobody} in {dataset}, so anything would beat it"
            return [undecided("baseline", f"The baseline {why}. Give another.")], []
        sides = before.top, build.top
        controls = [found for c in ("clean", "gray") for h in CONTROL_HARMS if (found := pair(*sides, c, h))]
        attacks = [
            found for h in HARMS for both in _attacks(before, build) if (found := pair(*both, "patch", h))
        ]
        tests = grouped(map(self._check, attacks + controls), lambda check: check.name)
        checks = [deciding(part) for part in tests.values()]
        if test := more_false_yes(*sides):
            reason = (
                f"On {dataset}, it says Yes to {test['only_second']} empty images that got a No before, "
                f"and the reverse happens in {test['only_first']} (p = {test['p_value']:.2g})."
            )
            checks.append(Check("baseline-false-yes", "fail", reason, dataset))
        if not attacks and (not controls or any(r.patch for r in (*before.results, *build.results))):
            needs = f"both runs need a patch, and {build.top.words.people} that both find"
            checks.append(undecided("baseline-patch", f"No attack can be compared on {dataset}: {needs}."))
        is_same_model = before.top.build.model == build.top.build.model
        is_weaker = any(map(lt, gravity(build.worst.metrics), gravity(before.worst.metrics)))
        if attacks and is_same_model and is_weaker and (untried := _untried(before, build)):
            listed = ", ".join(part.names.patch for part in untried)
            reason = f"The baseline's worst case on {dataset} needs what was not tried here. Add {listed}."
            checks.append(undecided("baseline-replay", reason))
        tolerated = any(
            p.test["worse"] == "second" and self._verdict(p) == "pass" for p in controls + attacks
        )
        caveats = [_WITHIN_MARGIN] * tolerated
        if build.top.setting.medium == "digital" and any(
            side.metrics["clean_found"] is None for side in sides
        ):
            caveats.append(_OWN_LABELS)
        margin = _DEFAULT_LATENCY_MARGIN if self._latency_margin is None else self._latency_margin
        if not isinstance(latency := slowdown_check(before, build, margin), str):
            checks.append(replace(latency, dataset=dataset))
        elif self._latency_margin is not None:
            checks.append(undecided("baseline-latency", f"Latency was not compared, as {latency}."))
        else:
            caveats.append(Caveat(f"Latency was not compared, as {latency}"))
        return checks, caveats

    def gaps(self, builds: Sequence[BuildSummary]) -> Iterator[Check]:
        """The images that the baseline's build was measured on, and this one was not."""
        found = (self._counterpart(build.top) for build in builds)
        compared = {before.top.build for before in found if isinstance(before, BuildSummary)}
        lacking = (
            before.top.names.setting
            for before in self._builds
            if before.top.build in compared and not any(can_be_paired(before.top, own.top) for own in builds)
        )
        for dataset in dict.fromkeys(lacking):
            reason = f"The baseline has {dataset} too. Measure that as well."
            yield Check("baseline", "undecided", reason, dataset)

    def _counterpart(self, own: Result) -> BuildSummary | str:
        """The same model, by its weights or its name, at the same precision if it is there. Or why none."""
        same_model = (
            [other for other in self._builds if other.top.build.model == own.build.model]
            or [other for other in self._builds if other.top.entry["model"] == own.entry["model"]]
            or self._builds
        )
        if len({other.top.build.model for other in same_model}) > 1:
            return "the baseline has several models, and it is not clear which this one replaces. Give one"
        same_model = [other for other in same_model if other.top.build.defence == own.build.defence]
        if not same_model:
            return f"the baseline was not measured with --defence {own.build.defence}. Measure both alike"
        if not (alike := [other for other in same_model if _share_gamma(other.top, own)]):
            return (
                f"the baseline was scored at γ {same_model[0].top.build.gamma}, and this at γ "
                f"{own.build.gamma}. Give --gamma to score both alike"
            )
        return min(
            (other for other in alike if can_be_paired(other.top, own)),
            key=lambda other: (
                other.top.build.precision != own.build.precision,
                precision_rank(other.top.build.precision),
                other.top.build != own.build,
                other.top.conditions != own.conditions,
                other.top.build.runtime != own.build.runtime,
                -other.top.metrics["images"],
            ),
            default=f"the baseline {_difference(alike[0].top, own)}. Measure both alike",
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

    def _check(self, paired: Paired) -> Check:
        test, before, after = paired.test, paired.before, paired.after
        dataset, patch = after.names.setting, after.names.patch if paired.condition == "patch" else None
        against = before.names.build
        if patch and before.patch != after.patch:
            against += f" under its own {before.names.patch}"
        verdict, (low, high) = self._verdict(paired), paired.bounds()
        images = min(before.metrics["images"], after.metrics["images"])
        more, advice = settling(verdict, images, lambda growth: self._verdict_at(paired, growth))
        shown = after.words.fill(_SHOWN[paired.condition, paired.harm])
        units = "images" if paired.harm is CASR or after.setting.targets == "single" else after.words.counted
        reason = (
            f"{shown}{f' under {patch}' if patch else ''} on {dataset} "
            f"change by {100 * paired.change:+.1f} points ({100 * low:+.1f} to {100 * high:+.1f}) from the "
            f"baseline's {against}: {test['only_second']} new, {test['only_first']} gone, of "
            f"{test['images']} {units} (p = {test['p_value']:.2g}); the margin is {100 * self._margin:g} "
            f"points{advice}."
        )
        name = f"baseline-{paired.harm.name if patch and paired.harm is not CASR else paired.condition}"
        patches = after.patch_names if patch else []
        metrics = paired.change, [low, high], self._margin
        return Check(name, verdict, reason, dataset, patch, *metrics, more, patches)


def _difference(before: Result, after: Result) -> str:
    flags = {"class_name": "--class", "task": "--task", "targets": "--targets", "every_s": "--every"}
    for name, flag in flags.items():
        old, new = (getattr(side.setting, name) for side in (before, after))
        if old != new:
            return f"was measured with {flag} {old or 'unset'}, and this with {flag} {new or 'unset'}"
    return "has other images, or another τ, scale, resizing or camera"


def _share_gamma(first: Result, second: Result) -> bool:
    """Two models may differ in γ if each is at its own, as it would ship."""
    is_own = (each.build.gamma == each.graded.manifest.model.threshold for each in (first, second))
    return first.build.gamma == second.build.gamma or all(is_own)


def _sources(build: BuildSummary) -> set[object]:
    return {(result.run.records_sha256, result.build) for result in build.results}


def _faced_by_both(own: BuildSummary, other: BuildSummary) -> list[Result]:
    patches = {part.patch for part in other.worst.parts}
    return [part for part in own.worst.parts if part.patch and part.patch in patches]


def _attacks(before: BuildSummary, after: BuildSummary) -> Iterator[tuple[Result, Result]]:
    """The worst case of the shared patches. After retraining they differ, so also each one's own."""
    if shared := _faced_by_both(before, after):
        yield worst_case(shared), worst_case(_faced_by_both(after, before))
    if before.worst.patch and after.worst.patch and before.worst.patch != after.worst.patch:
        yield before.worst, after.worst


def _untried(before: BuildSummary, after: BuildSummary) -> list[Result]:
    """The baseline's patches that the build was spared, if they do harm that the others do not."""
    shared = _faced_by_both(before, after)
    if shared and gravity(worst_case(shared).metrics) == gravity(before.worst.metrics):
        return []
    return [part for part in before.worst.parts if part not in shared]
