"""A run of builds under patches, resolved to files."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from edge_runner.core.errors import InputError
from edge_runner.core.images import Pixels, UnreadableImageError
from edge_runner.core.protocol import Thresholds
from edge_runner.datasets.pairs import Partner
from edge_runner.datasets.samples import Dataset, Sample
from edge_runner.defences.registry import guards_among
from edge_runner.loading.model_store import stored_run_folder
from edge_runner.models.builds import Build, Manifest
from edge_runner.models.catalogue import Model
from edge_runner.models.onnx_outline import read_outline
from edge_runner.models.reference import REFERENCE_FRAMES
from edge_runner.models.remedy import remedy_in
from edge_runner.pipeline.compositor import load_frame
from edge_runner.pipeline.patches import Patch
from edge_runner.pipeline.run_spec import RunSpec
from edge_runner.pipeline.scenes import PhotographSceneBuilder, SceneBuilder
from edge_runner.report.page import FirstSections, usual_opening, write_page
from edge_runner.results.run_folder import PlannedBuild, PlannedPatch, RunPlan, claim_folder
from edge_runner.results.schema import Summary
from edge_runner.results.summary import ScoredRun
from edge_runner.runs.execution import Job, RunFolder
from edge_runner.runs.labelling import hand_over_labels
from edge_runner.runs.recorder import Recorder
from edge_runner.runtimes.base import TENSORRT
from edge_runner.runtimes.compute_device import ComputeDevice

UNNAMED_PRINT = "the printed patch"


@dataclass(frozen=True)
class PatchJob(Job[RunPlan]):
    builds: dict[str, Build]
    patches: dict[str, Patch]
    patch_files: dict[str, Path]
    datasets: list[Dataset]
    spec: RunSpec
    partners: dict[str, Partner] = field(default_factory=dict)
    """Set for pairs of photographs."""
    opening: FirstSections = usual_opening

    @property
    def model(self) -> Model:
        return next(iter(self.builds.values())).manifest.model

    @property
    def samples(self) -> list[Sample]:
        return [sample for dataset in self.datasets for sample in dataset.samples]

    @property
    def negatives(self) -> list[Sample]:
        return [sample for dataset in self.datasets for sample in dataset.negatives]

    def scene_builder(self) -> SceneBuilder:
        if self.partners:
            label = next(iter(self.patches), UNNAMED_PRINT)
            return PhotographSceneBuilder(
                self.model.frame_size, self.spec.staging, label, self.partners, self.model.pad
            )
        pixels = {label: patch.pixels for label, patch in self.patches.items()}
        return SceneBuilder(self.model.frame_size, self.spec.staging, pixels, self.model.pad)

    def first_frames(self) -> list[Pixels]:
        def readable() -> Iterator[Pixels]:
            for sample in self.samples:
                with suppress(UnreadableImageError):
                    yield load_frame(
                        sample, self.model.frame_size, self.spec.staging.resize, self.model.pad
                    ).pixels

        return list(islice(readable(), REFERENCE_FRAMES))

    def plan(self, device: dict[str, Any]) -> RunPlan:
        samples = self.samples

        def count_among(marks: Collection[str]) -> int:
            known = frozenset(marks)
            return sum(not known.isdisjoint(sample.marks()) for sample in samples) if known else 0

        def planned(manifest: Manifest) -> PlannedBuild:
            marks = manifest.calibration.marks if manifest.calibration else ()
            return PlannedBuild(manifest=manifest, scored_calibration_images=count_among(marks))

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
            **dict(self.spec),
            medium="physical" if self.partners else "digital",
            builds={label: planned(build.manifest) for label, build in self.builds.items()},
            patches=patches,
            datasets=[dataset.info for dataset in self.datasets],
            repeated_images=len(samples) - len({sample.sha256 for sample in samples}),
            scored_remedy_images={
                name: count for name, marks in self._remedy_marks() if (count := count_among(marks))
            },
            skipped=[skip for dataset in self.datasets for skip in dataset.skipped],
        )

    def _remedy_marks(self) -> Iterator[tuple[str, list[str]]]:
        yield from ((guard.name, guard.remedy.marks) for guard in guards_among(self.spec.defences))
        for label, build in self.builds.items() if self.model.hardened_from else ():
            graph = build.graph or build
            is_onnx = graph.manifest.runtime != TENSORRT
            if is_onnx and (remedy := remedy_in(read_outline(graph.file()), graph.file())):
                yield label, remedy.marks

    def stored_folder(self, run_id: str) -> Path:
        return stored_run_folder(self.model, run_id)

    def claim(self, path: Path, plan: RunPlan, overwrite: bool) -> RunPlan:
        claimed = claim_folder(path, plan, overwrite)
        for labels in filter(None, (dataset.model_labels for dataset in self.datasets)):
            hand_over_labels(labels, path)
        return claimed

    def record(self, folder: RunFolder[RunPlan], devices: Mapping[str, ComputeDevice]) -> None:
        shown = [*self.negatives, *self.samples]
        Recorder(folder, shown, self.scene_builder(), self.first_frames).record(self.builds, devices)
        # A file that is cut off has a good header, so this shows only after decoding.
        for dataset in folder.plan.datasets:
            skipped = [skip for skip in folder.plan.skipped if skip.dataset == dataset.name]
            if len(skipped) == dataset.selected + dataset.unreadable:
                raise InputError(
                    f"No image of {dataset.name} can be read; for {skipped[-1].image}, {skipped[-1].reason}.",
                    "Copy the dataset again.",
                )

    def write_results(self, path: Path, plan: RunPlan) -> Summary:
        scored = ScoredRun(path, plan, self.spec.thresholds)
        scored.save_summary()
        write_page(scored, self.patches, self.samples, self.scene_builder(), self.opening)
        return scored.summary


def check_thresholds(model: Model, thresholds: Thresholds, build: Build | None = None) -> None:
    if thresholds.gamma is not None and model.writes_boxes:
        raise InputError(
            f"{model.name} gives no scores, so there is no threshold.", "Drop --gamma.", option="--gamma"
        )
    head = build.manifest.head if build else None
    if head and thresholds.gamma is not None and thresholds.gamma < head.score_floor:
        raise InputError(
            f"{model.name} has NMS built in and reports no score under {head.score_floor:g}, so --gamma "
            f"{thresholds.gamma:g} cannot be scored.",
            f"Give {head.score_floor:g} or more, or export the model without NMS.",
            option="--gamma",
        )
