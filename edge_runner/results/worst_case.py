"""Several patches against one build: their worst case, and the transfer one against the build-aware one."""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from typing import cast

from edge_runner.pipeline.scenes import Treatment
from edge_runner.results.columns import Columns, Graded, Images
from edge_runner.results.false_yes import false_yes_metrics
from edge_runner.results.grading import GradedBuild
from edge_runner.results.harms import CASR, HARMS, HIDDEN, LOST, gravity
from edge_runner.results.metrics import attack_metrics, compare_on_one_build
from edge_runner.results.outcomes import Outcome, worst_outcome
from edge_runner.results.schema import DatasetMetrics, Dumped, Metrics, Run, WorstCase, patch_of
from edge_runner.results.statistics import Groups
from edge_runner.results.sweeps import gamma_sweep
from edge_runner.results.tracks import tracks_at_worst
from edge_runner.results.verdicts import of_worst_case

WORST_CASE = "worst case"
"""Stands in for a patch's label in an image that `at_its_worst` made."""

# The best of several patches against one draw of noise is no fair test.
_OF_ONE_PATCH = ("beats_noise", *(harm.against_noise for harm in HARMS))
_SIDE_KEYS = [key for harm in HARMS for key in (harm.total, harm.count, harm.rate, f"{harm.rate}_ci")]


def at_its_worst(image: Graded, attacked: Iterable[Outcome]) -> Graded:
    """The image's controls, and every harm that any of the patches does to it."""
    controls = {shown: image[shown] for shown in image if shown[0] != "patch"}
    return {**controls, ("patch", WORST_CASE): worst_outcome(list(attacked))}


def metrics_at_worst(images: Images, groups: Groups | None) -> Metrics:
    """Of images from `at_its_worst`."""
    metrics = attack_metrics(images, WORST_CASE, groups)
    return cast(Metrics, {name: value for name, value in metrics.items() if name not in _OF_ONE_PATCH})


def worst_case(build: GradedBuild, runs: Sequence[Run]) -> WorstCase:
    """`runs` are those of the build, one for each patch."""

    def under_any_patch(images: Iterable[Graded]) -> Iterator[Graded]:
        return (at_its_worst(image, (image["patch", name] for name in patches)) for image in images)

    def metrics(dataset: str | None) -> Metrics:
        images, groups = build.by_dataset(dataset)
        return metrics_at_worst(under_any_patch(images), groups)

    def of_dataset(parts: Sequence[DatasetMetrics]) -> DatasetMetrics:
        own = deepcopy(pooled) if len(runs[0]["datasets"]) == 1 else metrics(parts[0]["name"])
        return cast(
            DatasetMetrics,
            {
                "name": parts[0]["name"],
                **own,
                **tracks_at_worst(parts),
                **false_yes_metrics(build, parts[0]["name"]),
            },
        )

    patches = [patch_of(run)["name"] for run in runs]
    pooled = metrics(None)
    case: WorstCase = {
        "model": runs[0]["model"],
        "build": build.label,
        "defence": build.defence,
        "patches": patches,
        **pooled,
        **tracks_at_worst(runs),
        **false_yes_metrics(build, None),
        "datasets": list(map(of_dataset, zip(*(run["datasets"] for run in runs), strict=True))),
        "by_gamma": gamma_sweep(under_any_patch(build.images.values()), WORST_CASE, build),
        "replayed_against_build_aware": _transfer_against_aware(runs, build),
        "verdict": "",
    }
    case["verdict"] = of_worst_case(case, runs)
    return case


def _transfer_against_aware(runs: Sequence[Run], build: GradedBuild) -> Dumped | None:
    """The strongest patch from another build and the strongest for this one. None unless both were tried."""
    kinds = (
        [run for run in runs if patch_of(run)["relation"] == kind] for kind in ("replayed", "build-aware")
    )
    sides = [max(kind, key=gravity) for kind in kinds if kind]
    if len(sides) < 2 or not sides[0]["gray_found"]:
        return None
    transfer, aware = (
        {"patch": patch_of(run)["name"], **{key: run.get(key) for key in _SIDE_KEYS}} for run in sides
    )
    shown: list[Treatment] = [("patch", patch_of(run)["name"]) for run in sides]
    graded, groups = build.by_dataset(None)
    images = Columns.of(graded)
    tests = {
        key: compare_on_one_build(harm, images, shown, groups)
        for harm, key in ((HIDDEN, "hidden_test"), (LOST, "lost_test"), (CASR, "test"))
    }
    return {"replayed": transfer, "build_aware": aware, **tests}
