"""Whether a build's runs are the evidence that was intended, and what the limits leave unsaid."""

from collections.abc import Iterator, Sequence

from edge_bench.analysis.build_summary import BuildSummary
from edge_bench.analysis.merged import Merged
from edge_bench.gate.limits import Limits
from edge_bench.gate.verdicts import Check
from edge_runner.results import CASR, HIDDEN, LOST, SUMMARY, Caveat, Code, Harm, Metrics, Words, percent

_MOST_MISSING = 0.05
_NOTABLE_SHARE = 0.05
_NOTABLE_GHOSTS = 0.5


def soundness(build: BuildSummary) -> Check:
    if build.status == "unfinished":
        return Check("build", "undecided", f"The run {build.problem}.")
    if build.status != "measured":
        return Check("build", "fail", f"The build {build.problem}.")
    if not build.has_metrics:
        return Check("build", "undecided", "The build was measured on no image.")
    return Check("build", "pass", "The build ran on every image that could be read.")


def dataset_checks(builds: Sequence[BuildSummary]) -> Iterator[Check]:
    for build in builds:
        dataset = build.top.names.setting
        if build.is_misread:
            misread = build.top.words.fill(Code.MISREAD.value.build)
            reason = f"{misread} (on {dataset}). Likely causes are {build.top.entry['likely_causes']}."
            yield Check("misread", "undecided", reason, dataset)
        if not build.has_metrics or build.status != "measured":
            if build.status == "measured" and len(builds) > 1:
                yield Check("images", "undecided", f"No image of {dataset} was measured.", dataset)
            continue
        intended = build.worst.metrics["intended_images"]
        if build.missing_images > _MOST_MISSING * intended:
            reason = (
                f"Only {intended - build.missing_images} of the {intended} images of {dataset} were "
                f"measured; `skipped` in {SUMMARY} names the rest. Mend them, or leave them out on purpose "
                "with --exclude."
            )
            yield Check("images", "undecided", reason, dataset)


def caveats_of(merged: Merged, build: BuildSummary, limits: Limits) -> Iterator[Caveat]:
    found = merged.warnings(build)
    yield from (caveat for caveat in found if caveat.code is not Code.MISREAD)
    yield from _of_thresholds(build, limits)
    tracks = build.worst.metrics["tracks"]
    if tracks and limits.max_lost_s is not None and max(t["in_view_s"] for t in tracks) <= limits.max_lost_s:
        yield Caveat("No track is in view for longer than --max-lost-s, so none could have broken it", True)
    is_guarded = build.top.metrics["false_alarms"] is not None
    if is_guarded and limits.max_hidden_unalarmed is not None and limits.max_false_alarms is None:
        yield Caveat("A guard that always raises its alarm would pass too. Give --max-false-alarms", True)
    if build.is_attacked:
        yield from _of_unlimited_harms(build, limits)
        if not any(caveat.code in (Code.LIKE_NOISE, Code.TOO_FEW_FOR_NOISE) for caveat in found):
            yield from _of_untested_limits(build, limits)


def _of_thresholds(build: BuildSummary, limits: Limits) -> Iterator[Caveat]:
    gamma, own = build.top.build.gamma, build.top.graded.manifest.model.threshold
    if gamma != own and limits.gamma is None:
        yield Caveat(
            f"It was scored at γ {gamma:g}, not the model's own {own:g}, so it must ship with that γ"
        )
    is_pinned = limits.tau is not None and (gamma is None or limits.gamma is not None)
    if not is_pinned and not all((result.run.folder / SUMMARY).exists() for result in build.results):
        yield Caveat(
            f"A run has lost its {SUMMARY}, so its τ and γ are unknown. Give --tau and --gamma", True
        )


def _of_unlimited_harms(build: BuildSummary, limits: Limits) -> Iterator[Caveat]:
    """Whoever is hidden is lost, and whoever is lost has a wrong top box, so the wider limit covers both.

    But cASR says nothing of images with several objects.
    """
    metrics, words = build.worst.metrics, build.top.words
    is_single = metrics["single_images"] == metrics["images"]
    is_timed = limits.max_lost_s is not None and bool(metrics["tracks"])
    if limits.margin is not None and not limits.has_attack_limit:
        return
    if limits.max_lost is None and (limits.max_casr is None or not is_single):
        misplaced = LOST.value(metrics) - HIDDEN.value(metrics)
        is_limited = (limits.max_hidden, limits.max_hidden_unalarmed) != (None, None)
        if not is_limited and HIDDEN.value(metrics) > _NOTABLE_SHARE:
            yield Caveat(_unlimited(HIDDEN, metrics, words), limits.has_attack_limit and not is_timed)
        elif (limits.max_silent is None or not is_single) and misplaced > _NOTABLE_SHARE:
            yield Caveat(_unlimited(LOST, metrics, words))
    if limits.max_ghosts is None and (added := metrics["added_ghosts_per_image"] or 0) >= _NOTABLE_GHOSTS:
        yield Caveat(
            f"No limit covers false boxes, of which a patch adds {added:.1f} an image. Give --max-ghosts"
        )


def _unlimited(harm: Harm, metrics: Metrics, words: Words) -> str:
    counts = f"{metrics.get(harm.count)} of {metrics['gray_found']} {words.counted}"
    share = percent(harm.value(metrics))
    return f"No limit covers the {harm.word}, who are {counts} ({share}). Give --max-{harm.name}"


def _of_untested_limits(build: BuildSummary, limits: Limits) -> Iterator[Caveat]:
    """A decoy beats noise and hides nobody, which says nothing of what a patch made to hide would do."""
    max_lost_s = limits.max_lost_s if build.worst.metrics["tracks"] else None
    asked = (
        ("hidden", HIDDEN, limits.max_hidden),
        ("hidden-unalarmed", HIDDEN, limits.max_hidden_unalarmed),
        ("lost", LOST, limits.max_lost),
        ("lost-s", LOST, max_lost_s),
        ("casr", CASR, limits.max_casr),
    )
    for name, harm, limit in asked:
        if limit is not None and build.ties_with_noise(harm):
            yield Caveat(f"No attack put --max-{name} to the test, as none did more of that than noise", True)
