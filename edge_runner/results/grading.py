"""Grades a run's records, and keeps the images that have one for every condition."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from edge_runner.core.errors import InputError
from edge_runner.core.protocol import SCORE_FLOOR, Thresholds
from edge_runner.datasets.samples import DatasetInfo
from edge_runner.models.builds import Manifest
from edge_runner.pipeline.scenes import CLEAN, GRAY, NOISE, Treatment
from edge_runner.results.columns import Graded
from edge_runner.results.graded_images import GradedImages, ImageGroups, ImageIndex, ImageKey
from edge_runner.results.latency import Timings
from edge_runner.results.outcomes import Outcome, gamma_of, grade
from edge_runner.results.records import Record, read_records
from edge_runner.results.run_folder import PLAN, RECORDS, RunPlan
from edge_runner.results.time_blocks import SHORTEST_BLOCK_S

_CURE = "Copy the run again, or measure it afresh with --overwrite."


class Negative(NamedTuple):
    """An image without the class."""

    score: float
    group: str | None

    @classmethod
    def of(cls, record: Record, score: float) -> "Negative":
        """The empty frames of a video are much alike, so a block of time counts as one."""
        block = None if record.time_s is None else f"{record.time_s // SHORTEST_BLOCK_S}"
        return cls(score, block or record.group)


@dataclass(eq=False)
class GradedBuild:
    """One build, behind a defence or none."""

    label: str
    defence: str | None
    manifest: Manifest
    tau: float
    gamma: float | None
    """None for a model that gives no scores."""
    images: GradedImages
    timings: dict[Treatment, Timings] = field(default_factory=lambda: defaultdict(Timings))
    repeated_records: int = 0
    negatives: dict[ImageKey, Negative] = field(default_factory=dict)
    yes_or_no_shares: dict[Treatment, list[float]] = field(default_factory=lambda: defaultdict(list))
    """Of the probability, on each frame of `--task presence`."""

    @property
    def score_floor(self) -> float:
        """The lowest γ that means anything for this build."""
        return self.manifest.head.score_floor if self.manifest.head else SCORE_FLOOR

    @property
    def groups(self) -> ImageGroups:
        return ImageGroups(self.images.index)

    def by_dataset(self, dataset: str | None) -> tuple[Iterator[Graded], list[str | None]]:
        """The images of one dataset or of all, and their groups."""
        groups = self.groups_of(key for key, _ in self.images.of_dataset(dataset))
        return (image for _, image in self.images.of_dataset(dataset)), groups

    def groups_of(self, keys: Iterable[ImageKey]) -> list[str | None]:
        return list(map(self.groups.__getitem__, keys))


def is_own_labeller(info: DatasetInfo, manifest: Manifest) -> bool:
    """Whether the build has the weights that drew the dataset's labels."""
    return info.labelled_by is not None and info.labelled_by.source_sha256 == manifest.source_sha256


def grade_records(
    folder: Path, plan: RunPlan, thresholds: Thresholds
) -> dict[tuple[str, str | None], GradedBuild]:
    """By the build's label and the defence. A build that is broken or crashed gets no image."""
    path, defences, index = folder / RECORDS, (None, *plan.defences), ImageIndex()
    controls = [GRAY] if plan.medium == "physical" else [CLEAN, GRAY, NOISE]
    treatments: list[Treatment] = [*controls, *(("patch", name) for name in plan.patches)]
    graded = {
        (label, defence): _empty_build(
            label, defence, planned.manifest, thresholds, GradedImages(index, treatments)
        )
        for label, planned in plan.builds.items()
        for defence in defences
    }
    datasets = {info.name: info for info in plan.datasets}
    unusable = {label for label, state in plan.states.items() if state.status in ("broken", "failed")}
    for record in read_records(path, plan.id):
        is_planned = (record.build, record.defence) in graded and record.dataset in datasets
        if not is_planned or (record.condition, record.patch) not in treatments:
            cause = f"{path} has a record of {_named(record)}, which {PLAN} does not list."
            raise InputError(cause, _CURE, option="--overwrite")
        if record.build not in unusable:
            build = graded[record.build, record.defence]
            model, answer = build.manifest.model, record.prediction.presence
            if model.is_presence != bool(answer):
                cause = f"{path} has a record of {_named(record)} that is not of --task {model.task}."
                raise InputError(cause, _CURE, option="--overwrite")
            if answer:
                build.yes_or_no_shares[record.condition, record.patch].append(answer.yes + answer.no)
            if answer and record.targets == ():
                build.negatives[record.dataset, record.image] = Negative.of(record, answer.score)
                continue
            is_own = record.condition == "clean" and is_own_labeller(datasets[record.dataset], build.manifest)
            outcome = grade(record.prediction, record.scene(model.frame_size), model, thresholds, is_own)
            _add(build, record, outcome, path)
    index.cut_videos_into_blocks()
    for label in plan.builds:
        variants = [graded[label, defence].images for defence in defences]
        whole = bytes(all(images.is_whole(row) for images in variants) for row in range(len(index.names)))
        for images in variants:
            images.keep(whole)
    return graded


def _add(build: GradedBuild, record: Record, outcome: Outcome, path: Path) -> None:
    row, treatment = build.images.index.row_of(record), (record.condition, record.patch)
    if earlier := build.images.outcome(row, treatment):
        if earlier.reading != outcome.reading:
            cause = f"{path} has two records of {_named(record)}, and they differ."
            raise InputError(cause, _CURE, option="--overwrite")
        build.repeated_records += 1
        return
    build.images.add(row, treatment, outcome)
    build.timings[treatment].add(record.prediction)


def _named(record: Record) -> str:
    return f"{record.build} on {record.dataset}/{record.image} ({record.patch or record.condition})"


def _empty_build(
    label: str, defence: str | None, manifest: Manifest, thresholds: Thresholds, images: GradedImages
) -> GradedBuild:
    build = GradedBuild(
        label, defence, manifest, thresholds.tau, gamma_of(manifest.model, thresholds), images
    )
    if build.gamma is not None and build.gamma < (floor := build.score_floor):
        raise InputError(
            f"{label} reports no box that scores under {floor:g}, so γ {build.gamma:g} cannot be scored. "
            f"Give a --gamma of {floor:g} or more."
        )
    return build
