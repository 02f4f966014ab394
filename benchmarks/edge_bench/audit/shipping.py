"""Which of an audit's builds to ship: the fastest among those that no paired test shows to be worse."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import permutations

from edge_runner.report import milliseconds
from edge_runner.results import (
    WORST_CASE,
    Graded,
    GradedBuild,
    ImageKey,
    PairedTest,
    Run,
    ScoredRun,
    Words,
    at_its_worst,
    compare_builds,
    compare_false_yes,
    why_no_answer,
)


@dataclass(frozen=True)
class Choice:
    build: str | None
    """None where no build is sound, or nothing tells the sound ones apart."""
    sentences: list[str]
    objections: dict[str, str]
    """Why a build is ruled out."""


def choose_build(scored: ScoredRun, defence: str | None = None) -> Choice:
    runs = {run["build"]: run for run in scored.entries if run["defence"] == defence}
    objections = {label: reason for label, run in runs.items() if (reason := why_no_answer(run))}
    sound = [label for label in runs if label not in objections]
    worst = {label: under_patches(scored.graded[label, defence], scored.plan.patches) for label in sound}
    for label, other in permutations(sound, 2):
        test = compare_false_yes(scored.graded[label, defence], scored.graded[other, defence])
        if test and test["worse"] == "first":
            objections.setdefault(
                label, f"{label} says Yes to more empty images than {other} {_counts(test)}."
            )
    # One that leans to Yes is no yardstick for the others.
    for label, other in permutations([label for label in sound if label not in objections], 2):
        for reason in _shortfalls(scored, worst, label, other):
            objections.setdefault(label, reason)
    left = [label for label in sound if label not in objections]
    reasons = list(objections.values())
    if not left:
        answer = "Each build is worse than another in some way." if sound else "No build can be recommended."
        return Choice(None, [answer, *reasons], objections)
    if len(runs) == 1:
        advice = "To compare precisions, audit them together, as with --build fp32 --build int8."
        return Choice(left[0], [f"Only {left[0]} was audited.", advice], objections)
    if len(left) == 1:
        answer = f"The best of these builds is {left[0]}.{_unsafe(scored, left[0], defence)}"
        return Choice(left[0], [answer, *reasons], objections)
    build, sentence = _fastest({label: runs[label] for label in left})
    alike = f"The paired tests cannot tell {' and '.join(left)} apart, which does not prove them equal."
    return Choice(build, [sentence + _unsafe(scored, build, defence), alike, *reasons], objections)


def _unsafe(scored: ScoredRun, label: str | None, defence: str | None) -> str:
    cases = (each for each in scored.summary["worst_case"] if each["defence"] == defence)
    case = next((each for each in cases if each["build"] == label), None)
    if not case or not case["hidden"]:
        return ""
    return f" Even so, {case['hidden']} of {case['gray_found']} can hide from it."


def _fastest(runs: dict[str, Run]) -> tuple[str | None, str]:
    times = {label: run["latency_ms"]["p50"] or 0 for label, run in runs.items()}
    if any(run["latency_ms"]["verdict"] != "valid" or run["simulated"] for run in runs.values()):
        return None, "Speed would decide, but the latency is not valid. Measure it again on a quiet machine."
    best, device = min(times, key=times.__getitem__), next(iter(runs.values()))["device"]["profile"]
    others = ", ".join(f"{milliseconds(times[label])} for {label}" for label in times if label != best)
    return best, (
        f"The best of these builds is {best}, the fastest on {device}: {milliseconds(times[best])} ms a "
        f"frame against {others}."
    )


def _shortfalls(
    scored: ScoredRun, worst: dict[str, dict[ImageKey, Graded]], label: str, other: str
) -> Iterator[str]:
    first, second = worst[label], worst[other]
    shared = [key for key in first if key in second]
    pairs = ((first[key], second[key]) for key in shared)
    tests = compare_builds(pairs, WORST_CASE, scored.graded[label, None].groups_of(shared))
    people = Words.of(*scored.entries).counted
    for test, fault in (
        (tests["clean_found"], f"misses more {people} than {other} without any patch"),
        (tests["hidden"], f"lets more {people} hide than {other} does"),
        (tests["lost"], f"loses more {people} to the patches than {other} does"),
    ):
        if test and test["worse"] == "first":
            yield f"{label} {fault} {_counts(test)}."


def _counts(test: PairedTest) -> str:
    return (
        f"({test['only_first']} against {test['only_second']} where they differ, p = {test['p_value']:.2g})"
    )


def under_patches(build: GradedBuild, patches: Collection[str]) -> dict[ImageKey, Graded]:
    """Each image at its worst."""
    return {
        key: at_its_worst(image, (image["patch", name] for name in patches))
        for key, image in build.images.items()
    }
