"""One record is one image under one condition. Every table is computed from records."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import model_validator

from edge_runner.core.errors import InputError
from edge_runner.core.geometry import Box, Size
from edge_runner.core.protocol import Condition
from edge_runner.core.stored import Stored
from edge_runner.datasets.samples import Sample
from edge_runner.datasets.targets import Target, lone_person
from edge_runner.models.prediction import Prediction, milliseconds
from edge_runner.pipeline.scenes import Treatment
from edge_runner.pipeline.stages import Frame, Scene
from edge_runner.results.record_log import CURE, cut_torn_tail, whole_lines

RecordKey = tuple[str, str, str, Condition, str | None, str | None]


class Record(Stored):
    run: str
    """The fingerprint of all inputs of the run."""
    build: str
    dataset: str
    image: str
    group: str | None = None
    time_s: float | None = None
    duration_s: float | None = None
    condition: Condition
    patch: str | None = None
    defence: str | None = None
    truth: Box | None = None
    footprint: Box | None = None
    """These two hold a lone person, and the next two any other scene. Read them all through `scene`."""
    targets: tuple[Target, ...] | None = None
    footprints: tuple[Box, ...] | None = None
    bystanders: tuple[Box, ...] | None = None
    window: Box | None = None
    alarm: bool | None = None
    prediction: Prediction
    """As the model gave it, so in the window's pixels. Its timings begin with those of the stages."""

    @classmethod
    def of(
        cls,
        run: str,
        build: str,
        sample: Sample,
        treatment: Treatment,
        defence: str | None,
        frame: Frame,
        prediction: Prediction,
    ) -> "Record":
        scene, truth = frame.scene, lone_person(frame.scene.targets)
        if frame.seconds:
            timings = milliseconds(dict(frame.seconds)) | prediction.timings_ms
            prediction = prediction.model_copy(update={"timings_ms": timings})
        return cls(
            run=run,
            build=build,
            dataset=sample.dataset,
            image=sample.name,
            group=sample.group,
            time_s=sample.time_s,
            duration_s=sample.duration_s,
            condition=treatment[0],
            patch=treatment[1],
            defence=defence,
            truth=truth,
            footprint=scene.footprints[0] if truth else None,
            targets=None if truth else scene.targets,
            footprints=None if truth else scene.footprints,
            bystanders=scene.bystanders or None,
            window=scene.window,
            alarm=scene.alarm,
            prediction=prediction,
        )

    @model_validator(mode="after")
    def _has_a_scene(self) -> "Record":
        is_listed = self.targets is not None and len(self.targets) == len(self.footprints or ())
        if not (is_listed or (self.truth and self.footprint)):
            raise ValueError("it needs a truth and a footprint, or targets with a footprint each")
        return self

    def scene(self, size: Size) -> Scene:
        rest = self.window, self.alarm, self.bystanders or ()
        if self.truth and self.footprint:
            return Scene(size, (Target(self.truth),), (self.footprint,), *rest)
        return Scene(size, self.targets or (), self.footprints or (), *rest)

    @property
    def key(self) -> RecordKey:
        return (self.build, self.dataset, self.image, self.condition, self.patch, self.defence)


def read_records(path: Path, run: str) -> Iterator[Record]:
    return (_of_run(record, run, path, number) for record, number, _ in whole_lines(path, Record))


def drop_torn_tail(path: Path, run: str) -> set[RecordKey]:
    """Make an interrupted log fit to append to, and say which records it holds."""
    return {_of_run(record, run, path, number).key for record, number in cut_torn_tail(path, Record)}


def _of_run(record: Record, run: str, path: Path, line: int) -> Record:
    if record.run != run:
        cause = f"{path}, line {line}, belongs to a run with other inputs."
        raise InputError(cause, CURE, option="--overwrite")
    return record
