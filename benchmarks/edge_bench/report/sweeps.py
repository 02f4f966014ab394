"""Scores a run's records at other values of τ and γ, in one pass and with no inference."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from edge_bench.report.results import Result, grouped
from edge_runner import outcomes
from edge_runner.metrics import attack_figures
from edge_runner.outcomes import Outcome, grade
from edge_runner.protocol import Thresholds
from edge_runner.records import read_records
from edge_runner.run_folder import RECORDS
from edge_runner.scenes import Treatment

TAUS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
GAMMAS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)

# The rates need only the kind of outcome, so that millions of grades can share four objects.
_BARE = {kind: Outcome(kind, None, None) for kind in get_args(outcomes.Result)}


@dataclass(frozen=True)
class Point:
    parameter: str
    value: float
    result: Result
    figures: dict[str, Any]


def threshold_sweeps(results: Sequence[Result]) -> Iterator[Point]:
    """While one threshold moves, the other stays the run's own."""
    attacked = [result for result in results if result.patch and result.images]
    for run, members in grouped(attacked, lambda result: result.run).items():
        tau, gamma = members[0].setting.tau, members[0].build.gamma
        steps = [("tau", value, Thresholds(tau=value, gamma=gamma)) for value in sorted({*TAUS, tau})]
        if gamma is not None:
            steps += [
                ("gamma", value, Thresholds(tau=tau, gamma=value)) for value in sorted({*GAMMAS, gamma})
            ]
        grades: dict[tuple[str, str, str], dict[Treatment, list[Outcome]]] = defaultdict(dict)
        for record in read_records(run.folder / RECORDS, run.plan.id):
            model = run.plan.builds[record.build].manifest.model
            grades[record.build, record.dataset, record.image][record.condition, record.patch] = [
                _BARE[grade(record.prediction, record.truth, record.footprint, model, thresholds).result]
                for _, _, thresholds in steps
            ]
        for place, part in grouped(members, lambda r: (r.entry["build"], r.figures["name"])).items():
            rows = [grades[(*place, name)] for name in part[0].images]
            groups = part[0].groups(part[0].images)
            for index, (parameter, value, _) in enumerate(steps):
                images = [{treatment: row[treatment][index] for treatment in row} for row in rows]
                for result in part:
                    yield Point(parameter, value, result, attack_figures(images, result.patch_label, groups))
