"""A model that always says Yes finds everyone under every patch. Images without the class show it up."""

from edge_runner.results.grading import GradedBuild
from edge_runner.results.harms import FALSE_YES, shared_groups
from edge_runner.results.schema import FalseYesMetrics
from edge_runner.results.statistics import event_interval

_FEWEST_TO_TELL = 3
_BROKEN_ABOVE = 0.5


def false_yes_metrics(build: GradedBuild, dataset: str | None, gamma: float | None = None) -> FalseYesMetrics:
    """Of one dataset or of all, at the build's own γ unless another is given."""
    asked = {key: each for key, each in build.negatives.items() if dataset in (None, key[0])}
    events = [each.score >= (gamma or build.gamma or 0) for each in asked.values()]
    groups = [each.group and f"{name}\0{each.group}" for (name, _), each in asked.items()]
    is_presence = build.manifest.model.is_presence
    return {
        "negatives": len(events) if is_presence else None,
        "false_yes": sum(events) if is_presence else None,
        "false_yes_rate": sum(events) / len(events) if events else None,
        "false_yes_rate_ci": list(event_interval(events, shared_groups(groups, len(events))))
        if events
        else None,
    }


def says_yes_regardless(metrics: FalseYesMetrics) -> bool:
    """To every image without the class, or clearly to most."""
    if not (rate := FALSE_YES.of(metrics)) or rate.total < _FEWEST_TO_TELL:
        return False
    return rate.count == rate.total or rate.bounds[0] > _BROKEN_ABOVE
