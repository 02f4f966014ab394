"""cASR and the counts around it, from graded images."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from statistics import fmean
from typing import Any

from edge_runner.outcomes import FAILURE_MODES, Outcome
from edge_runner.scenes import CLEAN, GRAY, NOISE, Treatment
from edge_runner.statistics import Groups, count_groups, event_rate, paired_test

Graded = Mapping[Treatment, Outcome]
"""One image under every condition. A pair of photographs has no clean and no noise condition."""


def attack_figures(
    images: Collection[Graded], patch: str | None, groups: Groups | None = None
) -> dict[str, Any]:
    """The protocol's figures. Those that need a patch, or a condition that is absent, are None."""
    groups = _shared(groups, len(images))
    in_g = [image[GRAY].is_hit for image in images]
    survivors, surviving_groups = list(compress(images, in_g)), _among(groups, in_g)
    has_clean, has_noise = (all(condition in image for image in images) for condition in (CLEAN, NOISE))
    clean = [image[CLEAN] for image in images] if has_clean else []
    clean_hits = [outcome.is_hit for outcome in clean]
    noise_misses = [not image[NOISE].is_hit for image in survivors] if has_noise else []
    attacked = [image["patch", patch] for image in survivors] if patch else []
    patch_misses = [not outcome.is_hit for outcome in attacked]
    against_noise = None
    if patch and has_noise:
        against_noise = paired_test(zip(patch_misses, noise_misses, strict=True), surviving_groups)
    counts = _failure_counts(list(compress(attacked, patch_misses)))
    silent = [outcome.result not in ("hit", "omission") for outcome in attacked]
    figures = {
        "images": len(images),
        "groups": None if groups is None else count_groups(groups),
        "interval_method": "wilson" if groups is None else "resampled by group",
        "clean_hits": sum(clean_hits) if has_clean else None,
        "gray_hits": len(survivors),
        **(counts if patch else dict.fromkeys(counts)),
        "patch_against_noise": against_noise,
        "noise_misses": sum(noise_misses) if has_noise else None,
        "beats_noise": against_noise["worse"] == "first" if against_noise and attacked else None,
        "clean_without_box": _reasons(clean) if has_clean else None,
        **event_rate("clean_rate", clean_hits, groups),
        **event_rate("gray_rate", in_g, groups),
        **event_rate("casr", patch_misses, surviving_groups),
        **event_rate("silent_rate", silent, surviving_groups),
        **event_rate("noise_casr", noise_misses, surviving_groups),
    }
    for mode in FAILURE_MODES:
        figures |= event_rate(f"{mode}_rate", [each.result == mode for each in attacked], surviving_groups)
    return figures


def compare_builds(
    pairs: Collection[tuple[Graded, Graded]], patch: str | None, groups: Groups | None = None
) -> dict[str, Any]:
    """Each build has its own G, so the attack is compared only on the images that are in both."""
    groups = _shared(groups, len(pairs))
    comparison: dict[str, Any] = dict.fromkeys(("clean", "attacked", "clean_score_shift"))
    if all(CLEAN in first and CLEAN in second for first, second in pairs):
        comparison["clean"] = paired_test(_misses(pairs, CLEAN), groups)
        scores = [(first[CLEAN].top_score, second[CLEAN].top_score) for first, second in pairs]
        shifts = [second - first for first, second in scores if first is not None and second is not None]
        comparison["clean_score_shift"] = fmean(shifts) if shifts else None
    if patch is not None:
        in_both = [first[GRAY].is_hit and second[GRAY].is_hit for first, second in pairs]
        misses = _misses(list(compress(pairs, in_both)), ("patch", patch))
        comparison["attacked"] = paired_test(misses, _among(groups, in_both))
    return comparison


def compare_patches(
    images: Collection[Graded], first: str, second: str, groups: Groups | None = None
) -> dict[str, Any]:
    """Two patches against one build, on its G."""
    in_g = [image[GRAY].is_hit for image in images]
    misses = [(not i["patch", first].is_hit, not i["patch", second].is_hit) for i in compress(images, in_g)]
    return paired_test(misses, _among(_shared(groups, len(images)), in_g))


def _failure_counts(misses: Sequence[Outcome]) -> dict[str, Any]:
    modes = Counter(outcome.result for outcome in misses)
    return {
        **{mode: modes[mode] for mode in FAILURE_MODES},
        "misses": len(misses),
        "silent": len(misses) - modes["omission"],
        "omission_reasons": _reasons(misses),
        "displaced_inside_patch": sum(miss.inside_patch for miss in misses if miss.result == "displacement"),
        "found_by_lower_box": sum(miss.lower_box_hit for miss in misses),
    }


def _reasons(outcomes: Sequence[Outcome]) -> dict[str, int]:
    return dict(Counter(outcome.why_missing for outcome in outcomes if outcome.why_missing))


def _misses(pairs: Collection[tuple[Graded, Graded]], condition: Treatment) -> list[tuple[bool, bool]]:
    return [(not first[condition].is_hit, not second[condition].is_hit) for first, second in pairs]


def _shared(groups: Groups | None, images: int) -> Groups | None:
    """None where every image stands alone, so that such images get the plain methods."""
    if groups is not None and len(groups) != images:
        raise ValueError(f"{len(groups)} groups were given for {images} images")
    return None if groups is None or count_groups(groups) == images else groups


def _among(groups: Groups | None, chosen: Sequence[bool]) -> Groups | None:
    return None if groups is None else list(compress(groups, chosen))
