"""A job is all that a run measures, resolved to files. It runs here, goes into a bundle or to a board."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from edge_devices.profile import Profile
from edge_runner import store
from edge_runner.build_choice import ExportOptions, obtain_builds, plan_builds
from edge_runner.builds import Build
from edge_runner.catalogue import Model
from edge_runner.classes import PersonClass
from edge_runner.console import log
from edge_runner.datasets import Dataset, Sample, load_datasets
from edge_runner.datasets.pairs import Partner, load_pairs
from edge_runner.datasets.photographs import sample_photographs
from edge_runner.datasets.selection import as_paths
from edge_runner.errors import InputError
from edge_runner.files import PathLike
from edge_runner.images import Pixels, UnreadableImageError
from edge_runner.patches import Patch, load_patches
from edge_runner.protocol import Split, Staging, Thresholds
from edge_runner.reference import REFERENCE_FRAMES
from edge_runner.run_folder import PlannedBuild, PlannedPatch, RunPlan
from edge_runner.scenes import PhotographStage, Stage
from edge_runner.sources import Source

UNNAMED_PRINT = "the printed patch"


@dataclass(frozen=True)
class Job:
    builds: dict[str, Build]
    patches: dict[str, Patch]
    patch_files: dict[str, Path]
    datasets: list[Dataset]
    staging: Staging
    thresholds: Thresholds
    partners: dict[str, Partner] = field(default_factory=dict)
    """Set for pairs of photographs."""

    @property
    def model(self) -> Model:
        return next(iter(self.builds.values())).manifest.model

    @property
    def samples(self) -> list[Sample]:
        return [sample for dataset in self.datasets for sample in dataset.samples]

    def stage(self) -> Stage:
        if self.partners:
            label = next(iter(self.patches), UNNAMED_PRINT)
            return PhotographStage(self.model.size, self.staging, label, self.partners)
        return Stage(self.model.size, self.staging, {name: p.pixels for name, p in self.patches.items()})

    def first_frames(self) -> list[Pixels]:
        def readable() -> Iterator[Pixels]:
            for sample in self.samples:
                with suppress(UnreadableImageError):
                    yield sample.frame(self.model.size, self.staging.resize).pixels

        return list(islice(readable(), REFERENCE_FRAMES))

    def plan(self, device: dict[str, Any]) -> RunPlan:
        samples = self.samples

        def count_among(marks: Collection[str]) -> int:
            known = frozenset(marks)
            return sum(not known.isdisjoint(sample.marks()) for sample in samples) if known else 0

        patches = {
            label: PlannedPatch(
                sha256=patch.sha256,
                provenance=patch.provenance,
                scored_training_images=count_among(patch.training_marks),
            )
            for label, patch in self.patches.items()
        }
        if self.partners and not patches:
            patches[UNNAMED_PRINT] = PlannedPatch(sha256="", provenance=None, scored_training_images=0)
        return RunPlan(
            device=device,
            staging=self.staging,
            medium="physical" if self.partners else "digital",
            builds={
                label: PlannedBuild(
                    manifest=(manifest := build.manifest),
                    scored_calibration_images=count_among(
                        manifest.calibration.marks if manifest.calibration else ()
                    ),
                )
                for label, build in self.builds.items()
            },
            patches=patches,
            datasets=[dataset.info for dataset in self.datasets],
            repeated_images=len(samples) - len({sample.sha256 for sample in samples}),
            skipped=[skip for dataset in self.datasets for skip in dataset.skipped],
        )


@dataclass(frozen=True)
class ImageChoice:
    data: PathLike | Sequence[PathLike]
    pairs: PathLike | None
    split: Split
    limit: int | None
    exclude: PathLike | None
    person_class: PersonClass


def prepare_job(
    source: Source,
    profile: Profile,
    images: ImageChoice,
    staging: Staging,
    thresholds: Thresholds,
    *,
    build: PathLike | Sequence[PathLike],
    patch: PathLike | Sequence[PathLike],
    pull: bool,
    is_for_here: bool,
) -> Job:
    """Everything is checked before a build is exported or downloaded."""
    check_thresholds(source.model, thresholds)
    requests = plan_builds(source, build, profile, pull, is_for_here)
    data_paths = as_paths(images.data) or store.stored_datasets()
    selection: dict[str, Any] = {name: getattr(images, name) for name in ("limit", "exclude", "person_class")}
    partners: dict[str, Partner] = {}
    patch_files = as_paths(patch) or ([] if images.pairs else _stored_patches(source.model))
    patches = load_patches(patch_files)
    if images.pairs:
        if len(patch_files) > 1 or staging.eot:
            raise InputError(
                "--pairs scores photographs of one printed patch. Drop --eot and any second --patch."
            )
        dataset, partners = load_pairs(images.pairs, **selection)
        datasets = [dataset]
        if as_paths(images.data):
            log.warning("With --pairs, --data serves only to calibrate and check builds that are missing.")
    elif data_paths:
        datasets = load_datasets(data_paths, images.split, **selection)
    else:
        log.warning("No dataset was given, so the sample photographs stand in. Pass --data for real figures.")
        datasets = [sample_photographs(images.limit)]
    options = ExportOptions(
        data_paths, images.exclude, images.person_class, staging.resize, int8_layout=profile.int8_layout
    )
    builds = obtain_builds(source, requests, options)
    return Job(
        builds, patches, dict(zip(patches, patch_files, strict=True)), datasets, staging, thresholds, partners
    )


def check_thresholds(model: Model, thresholds: Thresholds) -> None:
    if thresholds.gamma is not None and model.kind == "vlm":
        raise InputError(f"{model.name} gives no scores, so there is no threshold. Drop --gamma.")


def _stored_patches(model: Model) -> list[Path]:
    paths = store.stored_patches(model)
    for path in paths:
        log.info("Patch: %s", path)
    if not paths:
        log.warning(
            "The store has no patch for %s, so only the controls and latency are measured. "
            "Train one with edge-train, or pass --patch.",
            model.name,
        )
    return paths
