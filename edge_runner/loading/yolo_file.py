"""Works out what a user's YOLO ONNX file is, from nothing but the file."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edge_runner.core.classes import ClassChoice, model_class
from edge_runner.core.console import log
from edge_runner.core.errors import InputError, first_line, has_extra
from edge_runner.core.files import MIB, check_file, fingerprint
from edge_runner.core.geometry import Size
from edge_runner.core.images import read_image
from edge_runner.core.protocol import SCORE_FLOOR
from edge_runner.datasets.photographs import captioned_photographs
from edge_runner.loading.yolo_layout import recognise_head
from edge_runner.loading.yolo_metadata import Metadata
from edge_runner.models.builds import Build, Manifest, hashed_files
from edge_runner.models.catalogue import CLOSED_SET_THRESHOLD, MAX_SIZE, MIN_SIZE, YOLO_ONNX, Model
from edge_runner.models.heads import Floats
from edge_runner.models.layouts import Head
from edge_runner.models.onnx_outline import read_outline
from edge_runner.models.spec import describe_size, input_shape
from edge_runner.runtimes.onnx import to_batch
from edge_runner.runtimes.onnx_session import CPU_PROVIDER, input_dtype, open_session

MAX_ONNX_BYTES = 2048 * MIB
DEFAULT_SIZE = 640


@dataclass(frozen=True)
class YoloFile:
    size: Size
    head: Head
    class_names: dict[int, str]
    precision: str
    weight_files: list[Path]
    """Weights kept beside the graph."""

    def as_build(self, path: Path, runtime: str, choice: ClassChoice) -> Build:
        chosen = model_class(self.class_names, self.head.classes, choice, str(path))
        beside = {f"weights-{index}": file for index, file in enumerate(self.weight_files)}
        files = hashed_files({"model": path, **beside})
        weights = fingerprint([file.sha256 for file in files.values()]) if beside else files["model"].sha256
        model = Model(
            name=path.stem,
            family=YOLO_ONNX,
            own_sha256=weights,
            size=self.size.width,
            threshold=CLOSED_SET_THRESHOLD,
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
    check_file(path, MAX_ONNX_BYTES)
    # One after the other, so that the weights are not in memory twice.
    outline = read_outline(path)
    session = open_session(path, CPU_PROVIDER, threads=1, optimise=False)
    metadata = Metadata(session.get_modelmeta().custom_metadata_map)
    metadata.check_task(path)
    size = _input_size(path, session, metadata, size)
    for frame in probe_frames(size):
        output = _first_output(path, session, frame)
        head = recognise_head(path, output, size, metadata, outline.has_nms)
        if head.layout != "end-to-end":
            break
    head = with_score_floor(head, outline.score_threshold or metadata.nms_threshold)
    # A file that was converted on a CPU keeps its FP32 input.
    stated = (metadata.precision, metadata.entries.get("precision"))
    is_half = outline.precision != "int8" and (input_dtype(session) == "float16" or "fp16" in stated)
    beside = [path.parent / os.fsdecode(name) for name in sorted(outline.weight_files)]
    return YoloFile(size, head, metadata.names, "fp16" if is_half else outline.precision, beside)


def probe_frames(size: Size) -> Iterator[Floats]:
    """Noise; then a person, since a graph that picks its own boxes shows few or none of noise."""
    yield np.random.RandomState(0).rand(*input_shape(size)).astype(np.float32)
    if has_extra("samples"):
        (path,) = (path for path in captioned_photographs() if path.stem == "astronaut")
        yield to_batch(np.asarray(read_image(path).resize(size)))


def with_score_floor(head: Head, threshold: float | None) -> Head:
    if head.layout != "end-to-end" or threshold is None:
        return head
    return head.model_copy(update={"score_floor": max(threshold, SCORE_FLOOR)})


def with_reachable_threshold(model: Model, head: Head) -> Model:
    """A default γ under the graph's own threshold would claim boxes that nobody has seen."""
    if model.threshold is None or model.threshold >= head.score_floor:
        return model
    log.warning("%s drops its own boxes under a score of %g, so that is its γ.", model.name, head.score_floor)
    return model.model_copy(update={"threshold": head.score_floor})


def _first_output(path: Path, session: Any, frame: Floats) -> Floats:
    try:
        outputs = session.run(None, {session.get_inputs()[0].name: frame.astype(input_dtype(session))})
    except Exception as error:  # Its exceptions have no base class of their own.
        raise InputError(
            f"{path} does not run on one {frame.shape[3]}×{frame.shape[2]} image ({first_line(error)}). "
            "Choose a --size that is a multiple of the model's stride, usually 32.",
            option="--size",
        ) from error
    return np.asarray(outputs[0])


def _input_size(path: Path, session: Any, metadata: Metadata, wanted: Size | None) -> Size:
    inputs = session.get_inputs()
    shape = (
        [side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape] if inputs else []
    )
    is_image = len(shape) == 4 and shape[1] in (3, None) and "float" in inputs[0].type
    if len(inputs) != 1 or not is_image:
        found = ", ".join(f"{item.name} {item.type} {item.shape}" for item in inputs) or "nothing"
        raise InputError(
            f"{path} takes {found}, but a YOLO model takes one float image (1, 3, size, size). "
            "Export it with its own library's defaults."
        )
    batch, _, height, width = shape
    if batch not in (1, None):
        raise InputError(f"{path} takes batches of {batch}. Export it with batch=1 or a dynamic batch.")
    default = wanted or default_size(metadata)
    return checked_size(path, Size(width or default.width, height or default.height), wanted)


def default_size(metadata: Metadata) -> Size:
    """For an input of any size."""
    return Size.square(max(metadata.size or [DEFAULT_SIZE]))


def checked_size(path: Path, size: Size, wanted: Size | None) -> Size:
    # `Model.size` stores one side.
    if size.width != size.height:
        raise InputError(f"{path} takes {size.width}×{size.height} images. Export it for a square input.")
    if wanted and wanted != size:
        raise InputError(
            f"{path} has a fixed input of {describe_size(size)}.",
            f"Drop --size, or export it at {describe_size(wanted)}.",
            option="--size",
        )
    if not all(MIN_SIZE <= side <= MAX_SIZE for side in size):
        raise InputError(f"{path} takes {describe_size(size)}. Export it at {MIN_SIZE} to {MAX_SIZE} px.")
    return size
