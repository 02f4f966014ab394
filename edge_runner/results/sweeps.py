"""What another score threshold would buy and cost: people hidden against false boxes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import cast

from edge_runner.pipeline.scenes import CLEAN, GRAY
from edge_runner.results.columns import Graded
from edge_runner.results.false_yes import MOSTLY_YES, false_yes_metrics
from edge_runner.results.grading import GradedBuild
from edge_runner.results.outcomes import LOWEST_SWEPT_GAMMA, Outcome
from edge_runner.results.schema import GammaRow

_GAMMAS = (LOWEST_SWEPT_GAMMA, 0.1, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def gamma_sweep(
    images: Iterable[Graded], patch: str, build: GradedBuild, dataset: str | None = None
) -> list[GammaRow]:
    """A row for each γ that means anything for the build whose images these are.

    A lower γ finds further people under gray, so `hidden` can rise while everyone is better off.
    `still_hidden` and `found_again` follow only those who are hidden at the γ in use.
    """
    if build.gamma is None:
        return []
    gammas = [value for value in sorted({build.gamma, *_GAMMAS}) if value >= build.score_floor]
    thresholds, in_use = [(build.tau, value) for value in gammas], gammas.index(build.gamma)
    totals = [Counter(dict.fromkeys(GammaRow.__annotations__, 0)) for _ in gammas]
    count = with_clean = 0
    for image in images:
        grays, attacks = image[GRAY].at_each(thresholds), image["patch", patch].at_each(thresholds)
        has_clean = CLEAN in image and not image[CLEAN].is_own_label
        cleans = image[CLEAN].at_each(thresholds) if has_clean else [None] * len(gammas)
        count, with_clean = count + 1, with_clean + has_clean
        now = zip(grays[in_use].matching.targets, attacks[in_use].matching.targets, strict=True)
        followed = [index for index, states in enumerate(now) if states == ("found", "hidden")]
        for total, clean, gray, attacked in zip(totals, cleans, grays, attacks, strict=True):
            _count(total, clean, gray, attacked, followed)
    absent = {} if with_clean == count else {"clean_ghosts": None}
    if build.manifest.model.is_presence:
        absent = dict.fromkeys(("clean_ghosts", "gray_ghosts", "ghosts"))

    def false_yes(gamma: float) -> dict[str, object]:
        metrics = false_yes_metrics(build, dataset, gamma)
        return {
            key: metrics.get(key) if metrics["negatives"] else None for key in ("false_yes", "false_yes_rate")
        }

    rows = [
        {**total, "gamma": value, **absent, **false_yes(value)}
        for total, value in zip(totals, gammas, strict=True)
    ]
    return cast(list[GammaRow], rows) if count else []


def _count(
    total: Counter[str], clean: Outcome | None, gray: Outcome, attacked: Outcome, followed: Sequence[int]
) -> None:
    states = attacked.matching.targets
    at_risk = [
        state
        for state, under_gray in zip(states, gray.matching.targets, strict=True)
        if under_gray == "found"
    ]
    total["gray_found"] += len(at_risk)
    total["hidden"] += at_risk.count("hidden")
    total["lost"] += len(at_risk) - at_risk.count("found")
    for index in followed:
        total["still_hidden"] += states[index] == "hidden"
        total["found_again"] += states[index] == "found"
    total["clean_ghosts"] += clean.matching.ghosts if clean else 0
    total["gray_ghosts"] += gray.matching.ghosts
    total["ghosts"] += attacked.matching.ghosts
    total["crowded_frames"] += gray.is_cut_off + attacked.is_cut_off + bool(clean and clean.is_cut_off)


def cheapest_remedy(rows: Sequence[GammaRow], gamma: float) -> GammaRow | None:
    """The highest γ that halves the hidden, or else helps most. None if no lower γ helps."""
    hidden = next(row["hidden"] for row in rows if row["gamma"] == gamma)
    helping = [row for row in rows if row["gamma"] < gamma and row["still_hidden"] < hidden]
    helping = [row for row in helping if (row["false_yes_rate"] or 0) < MOSTLY_YES]
    return min(helping, key=lambda row: (max(row["still_hidden"], hidden // 2), -row["gamma"]), default=None)
