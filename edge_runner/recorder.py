"""Takes one build through the images and appends the records that are still missing."""

from collections.abc import Sequence
from pathlib import Path

from edge_runner.builds import Build
from edge_runner.console import log, progress
from edge_runner.datasets import Sample, Skipped
from edge_runner.datasets.selection import log_skipped
from edge_runner.errors import BrokenBuildError, InputError
from edge_runner.images import UnreadableImageError
from edge_runner.records import Record, append_record, drop_torn_tail
from edge_runner.run_folder import RECORDS, BuildState, RunPlan, save_plan
from edge_runner.runtimes.isolated import IsolatedRuntime, RuntimeFailedError
from edge_runner.scenes import Scene, Stage, Treatment
from edge_runner.targets import Target


class Recorder:
    def __init__(self, folder: Path, plan: RunPlan, stage: Stage, samples: Sequence[Sample]) -> None:
        self.plan = plan
        self._id = plan.id
        self._folder = folder
        self._stage = stage
        self._samples = samples
        self._done = drop_torn_tail(folder / RECORDS, self._id)
        if self._done:
            log.info("Keeping %d records of the same inputs in %s.", len(self._done), folder)

    def record(self, label: str, build: Build, target: Target) -> None:
        parity = build.manifest.parity
        if parity and parity.verdict == "broken":
            self._note(label, status="broken", error=parity.reason)
            return
        unreadable = {(skip.dataset, skip.image) for skip in self.plan.skipped}
        pending = [
            sample
            for sample in self._samples
            if (sample.dataset, sample.name) not in unreadable and self._missing(label, sample)
        ]
        try:
            if pending:
                with IsolatedRuntime(build, target) as runtime:
                    self._note_runtime(label, runtime)
                    self._record_samples(label, runtime, pending)
        except BrokenBuildError as error:
            self._note(label, status="broken", error=str(error))
        except RuntimeFailedError as error:
            self._note(label, status="failed", error=str(error))
        else:
            self._note(label, status="measured", error=None)

    def _record_samples(self, label: str, runtime: IsolatedRuntime, pending: list[Sample]) -> None:
        total = len(self._samples)
        finished = total - len(pending)
        is_warm = False
        with (self._folder / RECORDS).open("ab") as file, progress(label, total, finished) as advance:
            for count, sample in enumerate(pending, start=finished + 1):
                scene = self._scene(sample)
                if scene and not is_warm:
                    for _ in range(runtime.warm_up_frames):
                        runtime.predict(scene.frame.pixels)
                    self._note_memory(label, runtime)
                    is_warm = True
                for condition, patch in self._missing(label, sample):
                    if scene is None:
                        break
                    record = Record(
                        run=self._id,
                        build=label,
                        dataset=sample.dataset,
                        image=sample.name,
                        condition=condition,
                        patch=patch,
                        truth=scene.frame.truth,
                        footprint=scene.placement.footprint,
                        prediction=runtime.predict(self._stage.show(scene, (condition, patch))),
                    )
                    append_record(file, record)
                advance(count, "")
        self._note_memory(label, runtime)

    def _missing(self, label: str, sample: Sample) -> list[Treatment]:
        treatments = self._stage.treatments
        return [item for item in treatments if (label, sample.dataset, sample.name, *item) not in self._done]

    def _scene(self, sample: Sample) -> Scene | None:
        try:
            return self._stage.scene(sample)
        except UnreadableImageError as error:
            skip = Skipped(dataset=sample.dataset, image=sample.name, reason=str(error))
            log_skipped([skip])
            self.plan = self.plan.model_copy(update={"skipped": [*self.plan.skipped, skip]})
            return None

    def _note_runtime(self, label: str, runtime: IsolatedRuntime) -> None:
        description = {**runtime.describe(), "warm_up_frames": runtime.warm_up_frames}
        earlier = self.plan.states.get(label, BuildState()).runtime
        if earlier and earlier != description and any(key[0] == label for key in self._done):
            raise InputError(
                f"The records in {self._folder} came from {earlier}, but the runtime is now {description}. "
                "Choose another --out, or pass --overwrite to start afresh."
            )
        self._note(label, status="unfinished", error=None, runtime=description)

    def _note_memory(self, label: str, runtime: IsolatedRuntime) -> None:
        earlier = self.plan.states[label].peak_memory_mb or 0
        self._note(label, peak_memory_mb=max(earlier, runtime.peak_memory_mb()))

    def _note(self, label: str, **changes: object) -> None:
        self.plan = self.plan.with_state(label, **changes)
        save_plan(self._folder, self.plan)
