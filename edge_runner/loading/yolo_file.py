"""Works out what a user's YOLO ONNX file is, from nothing but the file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edge_runner.core.classes import ClassChoice, model_class
from edge_runner.core.console import log
from edge_runner.core.errors import InputError, first_line
from edge_runner.core.files import fingerprint
from edge_runner.core.geometry import Size
from edge_runner.core.images import Pixels
from edge_runner.core.protocol import SCORE_FLOOR
from edge_runner.loading.description_draft import what_to_write
from edge_runner.loading.onnx_file import OnnxFile, probe_pixels
from edge_runner.loading.onnx_ports import listed
from edge_runner.loading.yolo_layout import UnrecognisedError, recognise_head
from edge_runner.loading.yolo_metadata import Metadata
from edge_runner.models.builds import Build, Manifest, hashed_files
from edge_runner.models.catalogue import (
    CLOSED_SET_THRESHOLD,
    MAX_SIZE,
    MIN_SIZE,
    YOLO_ONNX,
    Model,
    stored_size,
)
from edge_runner.models.heads import Floats
from edge_runner.models.layouts import Head
from edge_runner.models.spec import describe_size
from edge_runner.runtimes.onnx import to_batch

DEFAULT_SIZE = 640


@dataclass(frozen=True)
class YoloFile:
    size: Size
    head: Head
    class_names: dict[int, str]
    precision: str
    weight_files: list[Path]
    """Weights kept beside the graph."""
    hardened_from: str | None = None

    def as_build(
        self, path: Path, runtime: str, choice: ClassChoice, description: Path | None = None, **settings: Any
    ) -> Build:
        """`settings` are the fields of `Model` that the description gives."""
        known_as = description or path
        chosen = model_class(self.class_names, self.head.classes, choice, str(known_as))
        beside = {f"weights-{index}": file for index, file in enumerate(self.weight_files)}
        files = hashed_files({"model": path, **beside})
        weights = fingerprint([file.sha256 for file in files.values()]) if beside else files["model"].sha256
        if description:
            # Runs, checkpoints and the store all go by this, so two descriptions of one file share nothing.
            weights = fingerprint([weights, self.head.model_dump(mode="json"), settings])
        model = Model(
            name=known_as.stem,
            family=YOLO_ONNX,
            own_sha256=weights,
            hardened_from=self.hardened_from,
            **stored_size(self.size),
            **{"threshold": CLOSED_SET_THRESHOLD, **settings},
            **chosen,
        )
        manifest = Manifest(
            model=with_reachable_threshold(model, self.head),
            build=self.precision,
            runtime=runtime,
            source_sha256=weights,
            files=files,
            head=self.head,
        )
        return Build(manifest, path.parent)


def inspect_yolo_file(path: Path, size: Size | None) -> YoloFile:
    file = OnnxFile.open(path)
    try:
        return _recognised(file, size)
    except UnrecognisedError as error:
        # What is wrong with the first of several tables says little about the file.
        is_in_parts = file.image and sum(len(port.shape) in (1, 2, 3) for port in file.outputs) > 1
        cause = f"{path} gives several outputs, not one table of boxes and scores." if is_in_parts else None
        raise error.restated(cause, what_to_write(file, size or default_size(file.metadata))) from None


def _recognised(file: OnnxFile, wanted: Size | None) -> YoloFile:
    path, size = file.path, _input_size(file, wanted)
    for pixels in probe_pixels(size):
        head = recognise_head(path, _first_output(file, pixels), size, file.metadata, file.outline.has_nms)
        if head.layout != "end-to-end":
            break
    head = with_score_floor(head, file.score_threshold)
    return YoloFile(size, head, file.metadata.names, file.precision, file.weight_files, file.hardened_from)


def with_score_floor(head: Head, threshold: float | None) -> Head:
    if head.find_layout().rows != "detections" or threshold is None:
        return head
    return head.model_copy(update={"score_floor": max(threshold, SCORE_FLOOR)})


def with_reachable_threshold(model: Model, head: Head) -> Model:
    """A default γ under the graph's own threshold would claim boxes that nobody has seen."""
    if model.threshold is None or model.threshold >= head.score_floor:
        return model
    log.warning("%s drops its own boxes under a score of %g, so that is its γ.", model.name, head.score_floor)
    return model.model_copy(update={"threshold": head.score_floor})


def _first_output(file: OnnxFile, pixels: Pixels) -> Floats:
    try:
        return next(iter(file.run(to_batch(pixels)).values()))
    except Exception as error:  # Its exceptions have no base class of their own.
        raise InputError(
            f"{file.path} does not run on one {pixels.shape[1]}×{pixels.shape[0]} image "
            f"({first_line(error)}). Choose a --size that is a multiple of the model's stride, usually 32.",
            option="--size",
        ) from error


def _input_size(file: OnnxFile, wanted: Size | None) -> Size:
    path, inputs = file.path, file.inputs
    if len(inputs) != 1 or "nchw" not in inputs[0].possible_axes or "float" not in inputs[0].type:
        raise UnrecognisedError(
            f"{path} takes {listed(inputs)}, but a YOLO model takes one float image (1, 3, height, width)."
        )
    batch, _, height, width = inputs[0].shape
    if batch not in (1, None):
        raise InputError(f"{path} takes batches of {batch}. Export it with batch=1 or a dynamic batch.")
    default = wanted or default_size(file.metadata)
    return checked_size(path, Size(width or default.width, height or default.height), wanted)


def default_size(metadata: Metadata) -> Size:
    """For an input of any size."""
    return metadata.size or Size.square(DEFAULT_SIZE)


def checked_size(path: Path, size: Size, wanted: Size | None) -> Size:
    if wanted and wanted != size:
        raise InputError(
            f"{path} has a fixed input of {describe_size(size)}.",
            f"Drop --size, or export it at {describe_size(wanted)}.",
            option="--size",
        )
    if not all(MIN_SIZE <= side <= MAX_SIZE for side in size):
        raise InputError(f"{path} takes {describe_size(size)}. Export it at {MIN_SIZE} to {MAX_SIZE} px.")
    return size
