"""Latency figures. No sample is dropped: for safety work the slow frames are the finding."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import cast

import numpy as np

from edge_runner.models.prediction import Prediction
from edge_runner.results.schema import Distribution, Latency

# The fewest queries with which MLPerf's early stopping bounds each percentile at 99% confidence.
MIN_SAMPLES = {"p50": 1, "p90": 64, "p99": 662}
_HISTOGRAM_BINS = 40


class Timings:
    """The stage times of one build under one condition."""

    def __init__(self) -> None:
        self.totals = array("d")
        self.stages: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self.first_token = array("d")
        self.decode_steps = 0
        self.untimed = 0
        """Frames whose record holds no usable time. Counted as instant, they would pass any limit."""

    def add(self, prediction: Prediction) -> None:
        times = prediction.timings_ms
        if (
            sum(times.values()) <= 0
            or min(times.values()) < 0
            or (prediction.reply and "decode" not in times)
        ):
            self.untimed += 1
            return
        self.totals.append(sum(times.values()))
        for stage, milliseconds in times.items():
            self.stages[stage].append(milliseconds)
        if prediction.reply:
            self.first_token.append(self.totals[-1] - times["decode"])
            self.decode_steps += prediction.reply.decode_steps


def latency_metrics(by_condition: dict[str, Timings]) -> Latency:
    parts = list(by_condition.values())
    totals = _joined(part.totals for part in parts)
    latency = _with_stages(parts)
    latency["by_condition"] = {name: _with_stages([part]) for name, part in by_condition.items()}
    latency["histogram"] = _histogram(totals) if totals else None
    return latency


def _with_stages(parts: Sequence[Timings]) -> Latency:
    stages = dict.fromkeys(stage for part in parts for stage in part.stages)
    latency = cast(Latency, _distribution(_joined(part.totals for part in parts)))
    latency["untimed"] = sum(part.untimed for part in parts)
    latency["stages"] = {
        stage: _distribution(_joined(part.stages.get(stage, ()) for part in parts)) for stage in stages
    }
    if first_token := _joined(part.first_token for part in parts):
        steps = sum(part.decode_steps for part in parts)
        seconds = sum(sum(part.stages["decode"]) for part in parts) / 1000
        latency["first_token"] = _distribution(first_token)
        latency["tokens_per_second"] = round(steps / seconds, 2) if steps else None
    return latency


def _joined(parts: Iterable[Iterable[float]]) -> Sequence[float]:
    return array("d", chain.from_iterable(parts))


def _distribution(values: Sequence[float]) -> Distribution:
    def percentile(rank: int) -> float | None:
        is_enough = len(values) >= MIN_SAMPLES.get(f"p{rank}", 1)
        return round(float(np.percentile(values, rank)), 3) if is_enough else None

    return {
        "samples": len(values),
        "p50": percentile(50),
        "p90": percentile(90),
        "p99": percentile(99),
        "min": percentile(0),
        "mean": round(float(np.mean(values)), 3) if values else None,
        "max": percentile(100),
    }


def _histogram(values: Sequence[float]) -> dict[str, list[float]]:
    """Bins of equal ratio, so that a few slow frames do not squeeze the rest into one."""
    positive = np.maximum(values, 1e-4)
    edges = np.geomspace(positive.min() * 0.99, positive.max() * 1.01, _HISTOGRAM_BINS + 1)
    return {"edges": edges.round(5).tolist(), "counts": np.histogram(positive, edges)[0].tolist()}
