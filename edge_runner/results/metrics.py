"""Every rate of a summary, and the counts around them, from graded images."""

from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, cast

from edge_runner.pipeline.scenes import CLEAN, GRAY, NOISE, Treatment
from edge_runner.results.columns import Columns, Graded, Images
from edge_runner.results.harms import (
    CASR,
    FOUND,
    HARMS,
    HIDDEN,
    LOST,
    OF_A_GUARD,
    PROPORTIONS,
    Harm,
    shared_groups,
)
from edge_runner.results.outcomes import Outcome
from edge_runner.results.schema import Metrics, PairedMetrics, PairedTest
from edge_runner.results.statistics import Groups, count_groups, event_interval, mean_interval, paired_test

OF_BOXES = (
    *("ghosts", "gray_ghosts", "clean_ghosts", "added_ghosts_per_image", "added_ghosts_per_image_ci"),
    *("clean_without_box", "omission_reasons", "displaced_inside_patch", "found_by_lower_box"),
)


def attack_metrics(graded: Images, patch: str | None, groups: Groups | None = None) -> Metrics:
    """The protocol's figures. Those that need a patch, or a condition that is absent, are None."""
    images = Columns.of(graded)
    groups = shared_groups(groups, len(images))
    clean, noise = CLEAN if can_judge_clean(images) else None, NOISE if NOISE in images else None
    attacked: Treatment | None = ("patch", patch) if patch else None
    treatments = {"clean": clean, "gray": GRAY, "noise": noise, "patch": attacked}
    metrics: dict[str, Any] = {
        "images": len(images),
        "single_images": sum(outcome.result != "undefined" for outcome in images[GRAY]),
        **_grouping(images, groups),
        "targets": sum(len(outcome.matching.targets) for outcome in images[GRAY]),
    }
    counted = {proportion: treatments[proportion.condition] for proportion in PROPORTIONS}
    is_guarded = any(outcome.alarm is not None for outcome in images[GRAY])
    # A false alarm does not depend on who drew the labels.
    behind_guard = {"patch": attacked, "clean": CLEAN if CLEAN in images else None} if is_guarded else {}
    counted |= {proportion: behind_guard.get(proportion.condition) for proportion in OF_A_GUARD}
    for proportion, shown in counted.items():
        events, their_groups = proportion.events(images, shown, groups) if shown else ([], None)
        metrics[proportion.count] = sum(events) if shown else None
        # None, never 0, when nothing was there to count.
        metrics[proportion.rate] = sum(events) / len(events) if events else None
        metrics[f"{proportion.rate}_ci"] = list(event_interval(events, their_groups)) if events else None
    for harm in HARMS:
        test = compare_on_one_build(harm, images, (attacked, noise), groups) if attacked and noise else None
        metrics[harm.against_noise] = test
    for key, shown in (("ghosts", attacked), ("gray_ghosts", GRAY), ("clean_ghosts", clean)):
        metrics[key] = shown and sum(outcome.matching.ghosts for outcome in images[shown])
    under_patch = images[attacked] if attacked else []
    added = [
        one.matching.ghosts - gray.matching.ghosts
        for one, gray in zip(under_patch, images[GRAY], strict=False)
    ]
    of_gray_hits = [one for one, gray in zip(under_patch, images[GRAY], strict=False) if gray.is_hit]
    displaced = [outcome for outcome in of_gray_hits if outcome.shows("displacement")]
    verdict = CASR.noise_verdict(metrics)
    metrics |= {
        "added_ghosts_per_image": fmean(added) if added else None,
        "added_ghosts_per_image_ci": list(mean_interval(added, groups)) if added else None,
        "clean_without_box": clean and _reasons(images[clean]),
        "omission_reasons": attacked and _reasons(of_gray_hits),
        "displaced_inside_patch": attacked and sum(outcome.inside_patch for outcome in displaced),
        "found_by_lower_box": attacked and sum(outcome.lower_box_hit for outcome in of_gray_hits),
        "beats_noise": verdict and verdict == "beats noise",
    }
    if any(outcome.is_presence for outcome in images[GRAY]):
        metrics |= dict.fromkeys(OF_BOXES)
    return cast(Metrics, metrics)


def can_judge_clean(images: Columns) -> bool:
    """A model agrees with the labels that it drew itself, which says nothing of its accuracy."""
    return CLEAN in images and not any(outcome.is_own_label for outcome in images[CLEAN])


def _grouping(images: Columns, groups: Groups | None) -> dict[str, object]:
    """What the intervals of the targets' rates take as independent."""
    if any(images.tracks):
        return {
            "groups": count_groups(_each_targets_group(images, groups)),
            "interval_method": "resampled by track",
        }
    if groups is not None:
        return {"groups": count_groups(groups), "interval_method": "resampled by group"}
    return {
        "groups": None,
        "interval_method": "wilson" if images.has_one_target_each else "resampled by image",
    }


def _each_targets_group(images: Columns, groups: Groups | None) -> Groups:
    return FOUND[1].events(images, GRAY, groups)[1] or ()


def compare_builds(
    pairs: Iterable[tuple[Graded, Graded]], patch: str | None, groups: Groups | None = None
) -> PairedMetrics:
    """Each build finds other people under gray, so an attack is compared only on those that both find."""

    def test(harm: Harm, shown: Treatment | None) -> PairedTest | None:
        return paired_test(*harm.pairs(first, second, (shown, shown), groups)) if shown else None

    first, second, shifts = Columns(), Columns(), array("d")
    for one, other in pairs:
        first.add(one)
        second.add(other)
        if CLEAN in one and CLEAN in other:
            before, after = one[CLEAN].top_score, other[CLEAN].top_score
            shifts.extend(() if before is None or after is None else (after - before,))
    clean = CLEAN if can_judge_clean(first) and can_judge_clean(second) else None
    attacked: Treatment | None = None if patch is None else ("patch", patch)
    return {
        "clean": test(CASR, clean),
        "clean_found": test(LOST, clean),
        "clean_score_shift": fmean(shifts) if shifts else None,
        "hidden": test(HIDDEN, attacked),
        "lost": test(LOST, attacked),
        "attacked": test(CASR, attacked),
    }


def compare_on_one_build(
    harm: Harm, images: Columns, shown: Sequence[Treatment], groups: Groups | None
) -> PairedTest:
    return paired_test(*harm.pairs(images, images, shown, groups))


def _reasons(outcomes: Sequence[Outcome]) -> dict[str, int]:
    return dict(Counter(outcome.why_missing for outcome in outcomes if outcome.why_missing))
