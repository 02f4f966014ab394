"""Scores a run's records at other values of τ and γ, with no inference."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from edge_bench.analysis.results import Result, grouped
from edge_runner.pipeline import GRAY
from edge_runner.results import Columns, Metrics, attack_metrics

_TAUS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_GAMMAS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


@dataclass(frozen=True)
class Point:
    parameter: str
    value: float
    result: Result
    metrics: Metrics


def threshold_sweeps(results: Sequence[Result]) -> Iterator[Point]:
    """While one threshold moves, the other stays the run's own."""
    attacked = [result for result in results if result.patch and result.images]
    for part in grouped(attacked, lambda r: (r.graded, r.metrics["name"])).values():
        first = part[0]
        tau, gamma = first.setting.tau, first.build.gamma
        steps = [
            ("tau", value, value, gamma) for value in sorted({*_TAUS, tau}) if first.setting.task == "boxes"
        ]
        if gamma is not None:
            gammas = sorted(value for value in {*_GAMMAS, gamma} if value >= first.graded.score_floor)
            steps += [("gamma", value, tau, value) for value in gammas]
        groups = first.groups(first.images)
        thresholds = [(at_tau, at_gamma) for *_, at_tau, at_gamma in steps]
        regraded = [Columns() for _ in steps]
        for image in first.images.values():
            tracks, by_step = (
                image[GRAY].tracks,
                zip(*(image[s].at_each(thresholds) for s in image), strict=True),
            )
            for images, outcomes in zip(regraded, by_step, strict=True):
                images.add_bare(dict(zip(image, outcomes, strict=True)), tracks)
        for (parameter, value, *_), images in zip(steps, regraded, strict=True):
            for result in part:
                yield Point(parameter, value, result, attack_metrics(images, result.patch_label, groups))
