"""Checks rates, and the false boxes that a patch adds, against their limits on their 95% intervals."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from itertools import product

from edge_bench.analysis.build_summary import BuildSummary
from edge_bench.analysis.intervals import design_effect
from edge_bench.analysis.results import Result
from edge_bench.gate.limits import Limits
from edge_bench.gate.verdicts import Check, Verdict, at_most, deciding, settling
from edge_runner.defences import is_guard
from edge_runner.results import (
    CASR,
    CLEAN_HITS,
    FALSE_ALARMS,
    FALSE_YES,
    HIDDEN,
    LOST,
    NO_BOXES,
    OWN_LABELS,
    SILENT,
    UNALARMED,
    Proportion,
    is_presence,
    percent,
    wilson_interval,
)

NO_PATCH = "no patch was tried. Give edge-run a --patch"


def rate_checks(builds: Sequence[BuildSummary], limits: Limits) -> Iterator[Check]:
    """Each dataset must pass on its own and in the worst case, as pooling would hide a bad one."""
    is_guarded = any(is_guard(build.top.build.defence) for build in builds)
    asked = {
        "max-hidden": (HIDDEN, limits.max_hidden),
        "max-hidden-unalarmed": (UNALARMED if is_guarded else HIDDEN, limits.max_hidden_unalarmed),
        "max-false-alarms": (FALSE_ALARMS, limits.max_false_alarms if is_guarded else None),
        "max-false-yes": (FALSE_YES, limits.max_false_yes),
        "max-lost": (LOST, limits.max_lost),
        "max-casr": (CASR, limits.max_casr),
        "max-silent": (SILENT, limits.max_silent),
        "min-clean": (CLEAN_HITS, limits.min_clean),
    }
    has_digital = any(build.top.setting.medium == "digital" for build in builds)
    for (name, (proportion, limit)), build in product(asked.items(), builds):
        if limit is None:
            continue
        is_attack, dataset = proportion.condition == "patch", build.top.names.setting
        if counted := [r for r in build.results if r.metrics["images"] and proportion.is_measured(r.metrics)]:
            # Last, so that a patch which does as much alone is named instead.
            counted += [build.worst] * is_attack
            yield deciding(
                [_check(name, proportion, r, limit) for r in counted], -1 if proportion is CLEAN_HITS else 1
            )
        elif proportion is FALSE_YES:
            reason = f"Not measured on {dataset}: it is a figure of --task presence."
            yield Check(name, "undecided", reason, dataset, limit=limit)
        elif not is_attack and build.top.setting.medium == "digital":
            reason = (
                f"Not measured on {dataset}: {OWN_LABELS}. Correct the labels, or give another --labels-from."
            )
            yield Check(name, "undecided", reason, dataset, limit=limit)
        elif is_attack or not has_digital:
            why = NO_PATCH if is_attack else "photographs have no clean condition. Add a digital run"
            yield Check(name, "undecided", f"Not measured on {dataset}: {why}.", dataset, limit=limit)
    if limits.max_false_alarms is not None and not (is_guarded or limits.has_attack_limit):
        yield Check("max-false-alarms", "undecided", "The build has no guard. Measure it behind one.")
    if limits.max_ghosts is not None:
        yield from (_ghost_check(build.worst, limits.max_ghosts) for build in builds)


def _check(name: str, proportion: Proportion, result: Result, limit: float) -> Check:
    """Clean hits have a lower limit, and all else an upper."""

    def verdict_on(bounds: Sequence[float]) -> Verdict:
        return at_most(bounds[0], bounds[1], limit) if is_upper else at_most(-bounds[1], -bounds[0], -limit)

    metrics, is_upper = result.metrics, proportion is not CLEAN_HITS
    dataset, patch = result.names.setting, result.names.patch if proportion.condition == "patch" else None
    if not (rate := proportion.of(metrics)):
        why = "the build finds {nobody} under the gray control"
        if proportion not in (HIDDEN, UNALARMED, LOST) and not metrics["single_images"]:
            why = "the top box is graded only where an image has exactly one {person}, and none has"
            why = NO_BOXES if is_presence(metrics) else why
        if proportion is FALSE_YES:
            why = "it has no image with {nobody} in it"
        return Check(
            name,
            "undecided",
            f"Undefined on {dataset}: {result.words.fill(why)}.",
            dataset,
            patch,
            limit=limit,
        )
    value, count, total, bounds = astuple(rate)
    verdict, more = verdict_on(bounds), None
    reason = (
        f"{proportion.title} {percent(value)} ({' to '.join(map(percent, bounds))}, {count}/{total}) on "
        f"{dataset}{f' under {patch}' if patch else ''}; {'at most' if is_upper else 'at least'} "
        f"{100 * limit:g}% is asked"
    )
    has_gaps = result.status == "measured" and proportion is not FALSE_YES
    missing = metrics["intended_images"] - metrics["images"] if has_gaps else 0
    effect = design_effect(count, total, bounds)
    unseen = missing * max(1, total / metrics["images"])
    at_worst = wilson_interval((count + unseen * is_upper) / effect, (total + unseen) / effect)
    if verdict == "pass" and missing > 0 and verdict_on(at_worst) != "pass":
        verdict = "undecided"
        reason += f", which may not hold if the {missing} images that could not be used are failures"
    elif verdict == "undecided" and limit in (0, 1):
        reason += ", which no number of images can prove"
    elif verdict == "undecided":

        def verdict_at(growth: float) -> Verdict:
            grown = max(1, round(total / effect * growth))
            return verdict_on(wilson_interval(value * grown, grown))

        more, advice = settling(verdict, total if proportion is FALSE_YES else metrics["images"], verdict_at)
        new = " (of new tracks)" if metrics["tracks"] else " (from new segments)"
        reason += advice + (new if metrics["groups"] else "")
    patches = result.patch_names if patch else []
    return Check(name, verdict, f"{reason}.", dataset, patch, value, bounds, limit, more, patches)


def _ghost_check(worst: Result, limit: float) -> Check:
    name, metrics, dataset, patch = "max-ghosts", worst.metrics, worst.names.setting, worst.names.patch
    added, bounds = metrics["added_ghosts_per_image"], metrics["added_ghosts_per_image_ci"]
    if added is None or bounds is None:
        why = NO_BOXES if is_presence(metrics) else NO_PATCH
        return Check(name, "undecided", f"Not measured on {dataset}: {why}.", dataset, limit=limit)
    low, high = bounds

    def verdict_at(growth: float) -> Verdict:
        narrowing = math.sqrt(growth)
        return at_most(added - (added - low) / narrowing, added + (high - added) / narrowing, limit)

    verdict = verdict_at(1)
    more, advice = settling(verdict, metrics["images"], verdict_at)
    advice += " (of new tracks)" * bool(more and metrics["tracks"])
    if verdict == "pass" and any(part.entry["crowded_frames"] for part in worst.parts):
        verdict, advice = "undecided", ", but some records had no room for every box. Measure afresh"
    reason = (
        f"Ghosts {added:+.2f} an image beyond gray's ({low:+.2f} to {high:+.2f}; {metrics['ghosts']} against "
        f"{metrics['gray_ghosts']}) on {dataset} under {patch}; at most {limit:g} is asked{advice}."
    )
    return Check(name, verdict, reason, dataset, patch, added, bounds, limit, more, worst.patch_names)
