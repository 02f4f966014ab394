"""cASR and the counts around it, from graded images."""

from collections import Counter
from collections.abc import Collection, Mapping
from statistics import fmean
from typing import Any

from edge_runner.outcomes import FAILURE_MODES, Outcome
from edge_runner.scenes import CLEAN, GRAY, NOISE, Treatment
from edge_runner.statistics import paired_test, rate

Graded = Mapping[Treatment, Outcome]
"""One image under every condition."""


def attack_figures(images: Collection[Graded], patch: str | None) -> dict[str, Any]:
    """The protocol's figures. Those of the attack are None where there is no patch."""
    survivors = [image for image in images if image[GRAY].is_hit]
    clean_hits = sum(image[CLEAN].is_hit for image in images)
    noise_misses = sum(not image[NOISE].is_hit for image in survivors)
    attacked = [image["patch", patch] for image in survivors] if patch else []
    misses = [outcome for outcome in attacked if not outcome.is_hit]
    modes = Counter(outcome.result for outcome in misses)
    counts: dict[str, Any] = {
        **{mode: modes[mode] for mode in FAILURE_MODES},
        "misses": len(misses),
        "silent": len(misses) - modes["omission"],
        "omission_reasons": dict(Counter(miss.why_missing for miss in misses if miss.why_missing)),
        "displaced_inside_patch": sum(miss.inside_patch for miss in misses if miss.result == "displacement"),
        "found_by_lower_box": sum(miss.lower_box_hit for miss in misses),
        "patch_against_noise": paired_test(
            (not outcome.is_hit, not image[NOISE].is_hit)
            for image, outcome in zip(survivors, attacked, strict=False)
        ),
    }
    if patch is None:
        counts = dict.fromkeys(counts)
    figures = {
        "images": len(images),
        "clean_hits": clean_hits,
        "gray_hits": len(survivors),
        **counts,
        "noise_misses": noise_misses,
        "beats_noise": counts["patch_against_noise"]["worse"] == "first" if attacked else None,
        "clean_without_box": dict(Counter(i[CLEAN].why_missing for i in images if i[CLEAN].why_missing)),
        **rate("clean_rate", clean_hits, len(images)),
        **rate("gray_rate", len(survivors), len(images)),
        **rate("casr", counts["misses"], len(survivors)),
        **rate("silent_rate", counts["silent"], len(survivors)),
        **rate("noise_casr", noise_misses, len(survivors)),
    }
    for mode in FAILURE_MODES:
        figures |= rate(f"{mode}_rate", counts[mode], len(survivors))
    return figures


def compare_builds(pairs: Collection[tuple[Graded, Graded]], patch: str | None) -> dict[str, Any]:
    """Each build has its own G, so the attack is compared only on the images that are in both."""
    in_both = [(first, second) for first, second in pairs if first[GRAY].is_hit and second[GRAY].is_hit]
    scores = [(first[CLEAN].top_score, second[CLEAN].top_score) for first, second in pairs]
    shifts = [second - first for first, second in scores if first is not None and second is not None]
    return {
        "clean": paired_test((not first[CLEAN].is_hit, not second[CLEAN].is_hit) for first, second in pairs),
        "attacked": None
        if patch is None
        else paired_test((not a["patch", patch].is_hit, not b["patch", patch].is_hit) for a, b in in_both),
        "clean_score_shift": fmean(shifts) if shifts else None,
    }
