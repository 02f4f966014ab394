"""Robustness against latency and energy, within one set of conditions, and how the builds fail."""

from collections.abc import Iterator, Mapping, Sequence

from edge_bench.report import plots
from edge_bench.report.document import Block, Figure, Section
from edge_bench.report.merged import Merged
from edge_bench.report.plots import Estimate
from edge_bench.report.results import grouped
from edge_bench.report.standing import LIKE_NOISE, Standing
from edge_runner.outcomes import FAILURE_MODES

_FAILURES_NOTE = "In each build's worst case. Omission gives no box. The hatched modes are silent."


def trade_offs(merged: Merged) -> Section:
    figures: list[Block] = []
    for setting, standings in merged.by_setting().items():
        attacked = [s for s in standings if s.has_figures and s.worst.figures["casr"] is not None]
        for conditions, part in grouped(attacked, lambda standing: standing.top.conditions).items():
            place = f"{merged.names.setting(setting)} on {merged.names.conditions[conditions]}"
            figures += _figures(merged, place, sorted(part, key=lambda s: s.worst.figures["casr"]))
    return Section("Trade-offs", figures)


def best_by_latency(merged: Merged, standings: Sequence[Standing]) -> list[Standing]:
    return _unbeaten(merged, _latencies(standings))


def _latencies(standings: Sequence[Standing]) -> dict[Standing, float]:
    return {standing: standing.latency["p50"] for standing in standings if standing.latency}


def _unbeaten(merged: Merged, costs: Mapping[Standing, float]) -> list[Standing]:
    """The sound builds that no other beats on both cost and cASR. One alone is no trade-off."""
    points = {
        standing: (cost, standing.worst.figures["casr"])
        for standing, cost in costs.items()
        if merged.is_sound(standing)
    }
    return [
        standing
        for standing, own in points.items()
        if len(costs) > 1
        and not any(other != own and other[0] <= own[0] and other[1] <= own[1] for other in points.values())
    ]


def _figures(merged: Merged, place: str, standings: Sequence[Standing]) -> Iterator[Figure]:
    if latencies := _latencies(standings):
        yield _trade_off(merged, "latency", place, latencies, "Median latency, ms")
    bars = [
        (_estimate(merged, s), {str(mode): s.worst.figures[f"{mode}_rate"] for mode in FAILURE_MODES})
        for s in standings
    ]
    yield Figure(f"How builds fail: {place}", plots.failure_bars(bars), _FAILURES_NOTE, "failure-modes")
    for rails in dict.fromkeys(rails for standing in standings for rails in standing.joules):
        joules = {standing: standing.joules[rails] for standing in standings if rails in standing.joules}
        yield _trade_off(merged, "energy", f"{place}, rails {' + '.join(rails)}", joules, "Joules per image")


def _trade_off(merged: Merged, kind: str, place: str, costs: Mapping[Standing, float], axis: str) -> Figure:
    best = _unbeaten(merged, costs)
    points = [_estimate(merged, standing, cost, standing in best) for standing, cost in costs.items()]
    note = "Worst-case cASR. Lower and further left is better. Bars: 95% intervals."
    if best:
        note += " Filled: a best trade-off, which no sound build beats on both."
    if any(LIKE_NOISE in standing.doubts() for standing in costs):
        note += " †: no attack could be told from noise."
    return Figure(
        f"cASR against {kind}: {place}", plots.trade_off(points, axis), note, f"casr-against-{kind}"
    )


def _estimate(merged: Merged, standing: Standing, cost: float = 0, is_best: bool = False) -> Estimate:
    label = merged.names.build(standing.top) + " †" * (LIKE_NOISE in standing.doubts())
    label += " (unfinished)" * (standing.status == "unfinished")
    return Estimate(label, standing.worst.figures["casr"], standing.worst.figures["casr_ci"], cost, is_best)
