"""Takes each build through the images and appends the records that are still missing."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import chain
from typing import NamedTuple

from edge_devices.monitor import Sensors
from edge_runner.core.console import log, progress
from edge_runner.core.errors import BrokenBuildError
from edge_runner.core.images import Pixels, UnreadableImageError
from edge_runner.datasets.samples import Sample, Skipped
from edge_runner.datasets.selection import log_skipped
from edge_runner.defences.registry import guards_among
from edge_runner.models.builds import Build
from edge_runner.models.reference import Reference
from edge_runner.pipeline.defending import behind
from edge_runner.pipeline.frame_loader import FrameLoader, Shown
from edge_runner.pipeline.scenes import SceneBuilder, Treatment
from edge_runner.pipeline.stages import Frame
from edge_runner.pipeline.turns import in_turns
from edge_runner.results.record_log import append_record
from edge_runner.results.records import Record, drop_torn_tail
from edge_runner.results.run_folder import RECORDS, RunPlan
from edge_runner.results.telemetry import MeasurementPeriod, Meter
from edge_runner.runs.device_parity import check_on_device, reference_for
from edge_runner.runs.execution import RunFolder
from edge_runner.runtimes.compute_device import ComputeDevice
from edge_runner.runtimes.isolated import IsolatedRuntime
from edge_runner.runtimes.profiles import uses_gpu
from edge_runner.runtimes.shortfalls import describe_shortfalls

_SECONDS_BETWEEN_NOTES = 10


class _Input(NamedTuple):
    """One frame on its way to the build."""

    sample: Sample
    treatment: Treatment
    defence: str | None
    frame: Frame
    images_done: int
    """Once it is recorded."""


class Recorder:
    def __init__(
        self,
        folder: RunFolder[RunPlan],
        samples: list[Sample],
        scene_builder: SceneBuilder,
        first_frames: Callable[[], Sequence[Pixels]],
    ) -> None:
        self._folder, self._samples = folder, samples
        self._scene_builder, self._first_frames = scene_builder, first_frames
        self._id, self._seed, self._defences = folder.plan.id, folder.plan.staging.seed, folder.plan.defences
        self._done = drop_torn_tail(folder.path / RECORDS, self._id)
        if self._done:
            log.info("Keeping %d records of the same inputs in %s.", len(self._done), folder.path)

    def record(self, builds: Mapping[str, Build], devices: Mapping[str, ComputeDevice]) -> None:
        first = next(iter(devices.values()))
        loader = FrameLoader(self._scene_builder, first.threads)
        wanted = Counter(sample for label in builds for sample in self._pending(label))
        loader.keep([sample for sample, count in wanted.items() if count > 1])
        with closing(Sensors(first.profile.power_rails)) as sensors, ExitStack() as guards:
            for guard in guards_among(self._defences if wanted else ()):
                guards.enter_context(guard.running_on(first))
            for label, build in builds.items():
                with self._folder.measuring(label):
                    self._record_build(label, build, devices[label], sensors, loader)

    def _record_build(
        self, label: str, build: Build, device: ComputeDevice, sensors: Sensors, loader: FrameLoader
    ) -> None:
        if (parity := build.manifest.parity) and build.manifest.is_broken:
            raise BrokenBuildError(parity.reason)
        if not (pending := self._pending(label)):
            return
        meter = Meter(sensors, 1 if uses_gpu(device.profile) else device.threads)
        against = reference_for(build, device, self._first_frames)
        with IsolatedRuntime(build, device) as runtime:
            description = {**runtime.describe(), "warm_up_frames": runtime.warm_up_frames}
            if any(key[0] == label for key in self._done):
                self._folder.check_same_runtime(label, description, but={"warm_up_frames"})
            self._folder.note(label, status="unfinished", error=None, runtime=description)
            meter.advice += describe_shortfalls(build.manifest.build, description)
            parity = check_on_device(build, runtime, against) if isinstance(against, Reference) else against
            self._folder.note(label, device_parity=parity)
            if parity and parity.verdict == "broken":
                raise BrokenBuildError(f"here it does not compute what it did on the host: {parity.reason}")
            self._record_samples(label, runtime, meter, loader, pending)

    def _record_samples(
        self, label: str, runtime: IsolatedRuntime, meter: Meter, loader: FrameLoader, pending: list[Sample]
    ) -> None:
        images = loader.frames(pending, self._skip)
        if (first := next(images, None)) is None:
            return
        # A defence may load a model on its first frame. The build comes last, so that it stays warm.
        frame = next(iter(first.staged.values()))
        for defence in (*self._defences, *[None] * runtime.warm_up_frames):
            runtime.predict(behind(defence, frame, first.sample, self._seed).pixels)
        total, earlier, next_note = len(self._samples), self._folder.plan.states[label].sittings, 0.0
        finished = total - len(pending)
        with (
            (self._folder.path / RECORDS).open("ab") as file,
            progress(label, total, finished) as advance,
            meter.watching(),
        ):
            inputs = self._inputs(label, chain([first], images), finished)
            for batch in in_turns(inputs, frame.pixels.nbytes):
                predictions = runtime.predict_each([each.frame.pixels for each in batch])
                for each, prediction in zip(batch, predictions, strict=True):
                    record = Record.of(self._id, label, *each[:4], prediction)
                    meter.count(record.prediction)
                    append_record(file, record)
                # So that a run that is killed keeps the conditions of the records that it has.
                if time.monotonic() >= next_note:
                    self._note_conditions(label, runtime, [*earlier, meter.period()])
                    next_note = time.monotonic() + _SECONDS_BETWEEN_NOTES
                advance(batch[-1].images_done, "")
            self._note_conditions(label, runtime, [*earlier, meter.period()])

    def _inputs(self, label: str, images: Iterable[Shown], finished: int) -> Iterator[_Input]:
        for done, shown in enumerate(images, start=finished):
            missing = self._missing(label, shown.sample)
            for count, (treatment, defence) in enumerate(missing, start=1):
                frame = behind(defence, shown.staged[treatment], shown.sample, self._seed)
                yield _Input(shown.sample, treatment, defence, frame, done + (count == len(missing)))

    def _pending(self, label: str) -> list[Sample]:
        unreadable = {(skip.dataset, skip.image) for skip in self._folder.plan.skipped}
        return [
            sample
            for sample in self._samples
            if (sample.dataset, sample.name) not in unreadable and self._missing(label, sample)
        ]

    def _missing(self, label: str, sample: Sample) -> list[tuple[Treatment, str | None]]:
        return [
            (treatment, defence)
            for defence in (None, *self._defences)
            for treatment in self._scene_builder.treatments_of(sample)
            if (label, sample.dataset, sample.name, *treatment, defence) not in self._done
        ]

    def _skip(self, sample: Sample, error: UnreadableImageError) -> None:
        skip = Skipped(dataset=sample.dataset, image=sample.name, reason=str(error))
        log_skipped([skip])
        plan = self._folder.plan
        self._folder.plan = plan.model_copy(update={"skipped": [*plan.skipped, skip]})

    def _note_conditions(
        self, label: str, runtime: IsolatedRuntime, periods: list[MeasurementPeriod]
    ) -> None:
        # A Jetson's GPU memory is in no process's size, only in what the whole board has in use.
        earlier = self._folder.plan.states[label].peak_memory_mb
        sizes = earlier, runtime.peak_memory_mb(), periods[-1].ram_growth_mb
        self._folder.note(label, sittings=periods, peak_memory_mb=max(size or 0 for size in sizes))
