"""Has a model label photographs and video that have no labels, and keeps the labels in the store."""

import math
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from edge_devices.profile import Profile
from edge_runner.core.classes import PERSON, choice_for_labels, class_choice
from edge_runner.core.console import log, progress
from edge_runner.core.errors import BrokenBuildError, InputError, require_extra
from edge_runner.core.files import PathLike, atomic_file, fingerprint, replacing
from edge_runner.core.geometry import Box, Size, area, clip, scaled
from edge_runner.core.protocol import Resize
from edge_runner.core.store import slug, store_home
from edge_runner.datasets.inspection import printable_name
from edge_runner.datasets.labels import Labeller
from edge_runner.datasets.samples import Dataset
from edge_runner.datasets.selection import Selection
from edge_runner.datasets.tracking import LOWEST_SCORE, link_tracks
from edge_runner.datasets.unlabelled import Found, SeenImage, Unlabelled
from edge_runner.datasets.video import stated_seconds
from edge_runner.loading.build_choice import obtain_builds, plan_builds
from edge_runner.loading.calibration import ExportOptions
from edge_runner.loading.gguf.types import BITS_PER_WEIGHT
from edge_runner.loading.sources import Source, resolve_source
from edge_runner.models.builds import ONNX_BUILDS, Build
from edge_runner.models.catalogue import CLOSED_SET_THRESHOLD, Model
from edge_runner.models.prediction import Prediction
from edge_runner.models.replies.grammars import GRAMMARS
from edge_runner.models.replies.reading import read_all_boxes
from edge_runner.pipeline.compositor import make_frame, placement_in_frame
from edge_runner.pipeline.patches import build_sha256
from edge_runner.runtimes.compute_device import resolve_device
from edge_runner.runtimes.isolated import IsolatedRuntime, call_isolated
from edge_runner.runtimes.profiles import find_profile

# A tracker loses people between frames that are further apart, so `--every` thins only afterwards.
_LONGEST_STEP_S = 0.2
# Raise it when the same model and images come to give other labels.
_REVISION = 1
_BITS = {**dict(zip(ONNX_BUILDS, (32, 16, 8), strict=True)), **BITS_PER_WEIGHT}


def selection_for(source: Source, given: Mapping[str, Any], profile: Profile | None = None) -> Selection:
    """From arguments named as those of `measure`. A model labels on the CPU, unless `profile` is given."""
    model, person_class = source.model, given.get("person_class")
    choice = class_choice(person_class, given.get("target_class"))
    labeller = ModelLabeller(
        source, given.get("labels_from"), person_class, given.get("resize"), profile or find_profile("cpu")
    )
    return {
        "exclude": given.get("exclude"),
        "choice": choice_for_labels(choice, model.class_name, model.person_class),
        "targets": given.get("targets"),
        "every": given.get("every"),
        "labeller": labeller,
        "is_presence": model.is_presence,
    }


def check_all_are_used(given: Mapping[str, Any], datasets: Sequence[Dataset]) -> None:
    """Of those arguments. One that did nothing would leave the user believing that it had."""
    if given.get("every") and not any(dataset.info.is_video for dataset in datasets):
        raise InputError("--every thins a video's frames, and --data has none.", "Drop it.", option="--every")
    if given.get("labels_from") and not any(dataset.model_labels for dataset in datasets):
        remedy = "Drop it, or give --data the images without their labels."
        raise InputError(
            "--labels-from has nothing to label: all data has labels.", remedy, option="--labels-from"
        )


def hand_over_labels(stored: Path, folder: Path) -> None:
    """A copy that is there already stays, since it may have been corrected."""
    if not (copy := folder / stored.name).exists():
        with replacing(copy) as unfinished:
            shutil.copyfile(stored, unfinished)
    log.info("The model's labels are in %s. Once corrected, give that file as the dataset.", copy)


@dataclass
class ModelLabeller:
    """It loads nothing until a dataset turns out to need it."""

    tested: Source
    other: PathLike | Source | None
    """One that is resolved already shares the settings of the `tested`."""
    person_class: str | int | None
    resize: Resize | None
    profile: Profile

    def __call__(self, data: Unlabelled, every_s: float | None) -> Path:
        """The COCO file with its labels."""
        manifest, name = self._build.manifest, printable_name(data.path.name)
        # A whole fraction of it, so that the frames which it asks for are among those labelled.
        model, step = (
            manifest.model,
            every_s and every_s / math.ceil(round(every_s / _LONGEST_STEP_S, 6) or 1),
        )
        is_foreign = self.other and not isinstance(self.other, Source)
        resize = model.resize if is_foreign else self.resize or model.resize
        head = manifest.head and manifest.head.model_dump(mode="json")
        reading = [model.identity(), model.threshold, manifest.source_sha256, build_sha256(manifest), head]
        key = fingerprint([_REVISION, data.sha256(), reading, resize, data.has_times and step])
        path = store_home() / "labels" / f"labels-{slug(name)}-{key[:12]}.json"
        if not path.is_file():
            if data.has_times:
                require_extra("tracking", f"Following each {model.class_name} through {name}")
            log.warning("%s has no labels, so %s (%s) labels it.", data.path, model.name, manifest.build)
            seen = self._tracked(data, step, resize)
            labeller = Labeller(model=model.name, build=manifest.build, source_sha256=manifest.source_sha256)
            with atomic_file(path) as file:
                file.writelines(map(str.encode, data.coco_json(seen, model.class_name, labeller)))
        return path

    @cached_property
    def _build(self) -> Build:
        """The least quantized that this machine can run."""
        source = self._other_source(self.other) if self.other else self.tested
        if source.model.is_presence:
            raise InputError(
                "The data has no labels, and a Yes or No does not say where to put the patch.",
                "Give a detector as --labels-from, such as detr.",
                option="--labels-from",
            )
        if source.as_given or find_spec("torch"):
            build = source.as_given or source.torch_build
        else:
            builds = obtain_builds(source, plan_builds(source, (), self.profile, False), ExportOptions())
            build = max(builds.values(), key=lambda each: _BITS.get(each.manifest.build, 0))
        if (parity := build.manifest.parity) and build.manifest.is_broken:
            cause = f"{build.location} is broken, so it cannot label: {parity.reason}."
            raise BrokenBuildError(cause, "Export it again, or give --labels-from.")
        return build

    def _other_source(self, given: PathLike | Source) -> Source:
        if isinstance(given, Source):
            return given
        tested = self.tested.model
        is_person = tested.class_name == PERSON
        resolve = partial(
            resolve_source,
            given,
            person_class=self.person_class,
            target_class=None if is_person else tested.class_name,
        )
        try:
            return resolve()
        except InputError as error:
            # A function or a dynamic input may state no size of its own.
            if error.option == "--size":
                return resolve(size=tested.frame_size)
            if error.option == "--class":
                remedy = "Models number their classes differently, so give --class a name that both know."
                raise error.restated(remedy=remedy) from error
            raise

    def _tracked(self, data: Unlabelled, step: float | None, resize: Resize) -> list[SeenImage]:
        model = self._build.manifest.model
        threshold = model.threshold or CLOSED_SET_THRESHOLD
        lowest = min(threshold, LOWEST_SCORE) if data.has_times else threshold
        seen = list(self._look(data, step, resize, lowest))
        if seen and data.has_times:
            # Its libraries would otherwise stay in memory while builds are measured.
            seen = call_isolated(link_tracks, seen, threshold)
        return seen

    def _look(
        self, data: Unlabelled, step: float | None, resize: Resize, lowest: float
    ) -> Iterator[SeenImage]:
        model, device = self._build.manifest.model, resolve_device(self.profile).for_build(self._build)
        total = len(data.images) or round(stated_seconds(data.path)) + 1
        with (
            IsolatedRuntime(self._build, device) as runtime,
            progress("Labelling" if data.images else "Labelling, seconds", total) as advance,
        ):
            for count, (name, time_s, image) in enumerate(data.pictures(step), start=1):
                size = Size(*image.size)
                prediction = runtime.predict(
                    make_frame(image, (), model.frame_size, resize, model.pad).pixels
                )
                left, top, width, height = placement_in_frame(size, model.frame_size, resize)
                factors = size.width / width, size.height / height
                found = [
                    Found(clip(scaled(scaled(box, 1, 1, -left, -top), *factors), *size), score)
                    for box, score in _boxes(prediction, model)
                    if score >= lowest
                ]
                yield SeenImage(name, time_s, size, [each for each in found if area(each.box) >= 1])
                advance(min(total, count if data.images else int(time_s or 0) + 1), "")


def _boxes(prediction: Prediction, model: Model) -> list[tuple[Box, float]]:
    if reply := prediction.reply:
        fractions = read_all_boxes(GRAMMARS[str(model.grammar)], reply.text, reply.finished)
        return [(scaled(box, *model.frame_size), 1) for box in fractions]
    return [(scored[:4], scored[4]) for scored in prediction.boxes]
