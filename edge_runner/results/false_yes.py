"""A model that always says Yes finds everyone under every patch. Images without the class show it up."""

from edge_runner.results.graded_images import ImageKey
from edge_runner.results.grading import GradedBuild
from edge_runner.results.harms import FALSE_YES, shared_groups
from edge_runner.results.schema import FalseYesMetrics, PairedTest
from edge_runner.results.statistics import Groups, event_interval, group_key, paired_test

_FEWEST_TO_TELL = 3
MOSTLY_YES = 0.5


def false_yes_metrics(build: GradedBuild, dataset: str | None, gamma: float | None = None) -> FalseYesMetrics:
    """Of one dataset or of all, at the build's own γ unless another is given."""
    asked = [key for key in build.negatives if dataset in (None, key[0])]
    events = [_says_yes(build, key, gamma) for key in asked]
    is_presence = build.manifest.model.is_presence
    return {
        "negatives": len(events) if is_presence else None,
        "false_yes": sum(events) if is_presence else None,
        "false_yes_rate": sum(events) / len(events) if events else None,
        "false_yes_rate_ci": list(event_interval(events, _groups(build, asked))) if events else None,
    }


def compare_false_yes(
    first: GradedBuild, second: GradedBuild, datasets: tuple[str, str] | None = None
) -> PairedTest | None:
    """On the images without the class that both were shown. `datasets` are their names for one dataset.

    A build that leans to Yes finds more people and lets fewer hide, so it would win every other comparison.
    """
    names = dict([datasets]) if datasets else {name: name for name, _ in first.negatives}
    matched = {key: (names[key[0]], key[1]) for key in first.negatives if key[0] in names}
    shared = {key: other for key, other in matched.items() if other in second.negatives}
    pairs = [(_says_yes(first, key), _says_yes(second, other)) for key, other in shared.items()]
    return paired_test(pairs, _groups(first, [*shared])) if pairs else None


def _says_yes(build: GradedBuild, key: ImageKey, gamma: float | None = None) -> bool:
    return build.negatives[key].score >= (gamma or build.gamma or 0)


def _groups(build: GradedBuild, keys: list[ImageKey]) -> Groups | None:
    return shared_groups([group_key(key[0], build.negatives[key].group) for key in keys], len(keys))


def says_yes_regardless(metrics: FalseYesMetrics) -> bool:
    """To every image without the class, or clearly to most."""
    if not (rate := FALSE_YES.of(metrics)) or rate.total < _FEWEST_TO_TELL:
        return False
    return rate.count == rate.total or rate.bounds[0] > MOSTLY_YES
