"""Works out what a user's TensorRT engine is, from Ultralytics' prefix or by running it."""

from contextlib import nullcontext, suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from edge_runner.core.errors import InputError
from edge_runner.core.files import MIB, check_file
from edge_runner.core.geometry import Size
from edge_runner.loading.onnx_file import probe_pixels
from edge_runner.loading.yolo_file import YoloFile, checked_size, default_size, with_score_floor
from edge_runner.loading.yolo_layout import UnrecognisedError, recognise_head
from edge_runner.loading.yolo_metadata import DEFAULT_NMS_THRESHOLD, Metadata
from edge_runner.models.builds import Build, Parity, hashed_files
from edge_runner.models.catalogue import YOLO_ONNX
from edge_runner.models.heads import Floats
from edge_runner.models.layouts import Head
from edge_runner.runtimes.base import TENSORRT
from edge_runner.runtimes.isolated import call_isolated
from edge_runner.runtimes.onnx import to_batch
from edge_runner.runtimes.trt.engine import MAX_PREFIX_BYTES, split_prefix

ENGINE_SUFFIXES = (".engine", ".plan", ".trt")
UNKNOWN_PRECISION = "engine"

_MAX_ENGINE_BYTES = 8192 * MIB
_DESCRIBE = "Give a description of its ONNX file as --model, and the engine as --build."


def inspect_engine_file(path: Path, wanted: Size | None) -> YoloFile:
    metadata = read_prefix(path)
    metadata.check_task(path)
    stated, ran = stated_head(metadata), None
    if find_spec("tensorrt"):
        # It may be on its way to a board, whose engine this GPU refuses.
        with suppress(InputError) if stated else nullcontext():
            ran = call_isolated(_run_on_probes, path, wanted or default_size(metadata))
    if ran:
        size, outputs = ran
        head = _observed_head(path, outputs, size, metadata)
    elif stated and metadata.size:
        # The prefix tells enough, and the runtime refuses an engine that it cannot load.
        size = (wanted or default_size(metadata)) if metadata.arguments.get("dynamic") else metadata.size
        head = stated
    else:
        raise InputError(
            f"{path} does not say what it is, and only TensorRT can open it. Run edge-run on the machine "
            "that built it, or give its ONNX file as --model.",
            option="--model",
        )
    size = checked_size(path, size, wanted)
    return YoloFile(size, head, metadata.names, metadata.precision or UNKNOWN_PRECISION, [])


def read_prefix(path: Path) -> Metadata:
    check_file(path, _MAX_ENGINE_BYTES)
    with path.open("rb") as file:
        prefix, _ = split_prefix(file.read(4 + MAX_PREFIX_BYTES))
    return Metadata({key: str(value) for key, value in prefix.items()})


def stated_head(metadata: Metadata) -> Head | None:
    """None where the prefix alone leaves doubt."""
    if not metadata.size or not metadata.names:
        return None
    if metadata.is_rt_detr:
        # Exports that do not name their head may have either of RT-DETR's layouts.
        return Head(layout="rt-detr") if "head" in metadata.entries else None
    if metadata.is_ranked:
        return with_score_floor(Head(layout="end-to-end"), metadata.nms_threshold)
    return Head(layout="yolov8", classes=len(metadata.names))


def engine_of(graph: Build | None, path: Path) -> Build:
    """An engine as one more build of the ONNX file that it was made from."""
    if graph is None or graph.manifest.runtime != "onnxruntime":
        raise InputError(
            f"--build {path} needs its ONNX file as --model. Or give the engine itself as --model.",
            option="--model",
        )
    size = graph.manifest.model.frame_size
    is_recognised = graph.manifest.model.family == YOLO_ONNX and not graph.head.is_described
    found = inspect_engine_file(path, size) if is_recognised else None
    if found and found.head.layout != graph.head.layout:
        raise InputError(
            f"{path} has {found.head.layout} outputs and {graph.file()} {graph.head.layout} ones, so it was "
            "not built from that file. Give the engine itself as --model.",
            option="--model",
        )
    changes = {
        "build": found.precision if found else read_prefix(path).precision or UNKNOWN_PRECISION,
        "runtime": TENSORRT,
        "files": hashed_files({"model": path}),
        "parity": Parity(
            verdict="not checked", reason="it was built elsewhere, and is compared on the device"
        ),
    }
    return Build(graph.manifest.model_copy(update=changes), path.parent, graph=graph)


def _observed_head(path: Path, outputs: list[Floats], size: Size, metadata: Metadata) -> Head:
    for output in outputs:
        try:
            head = recognise_head(path, output, size, metadata)
        except UnrecognisedError as error:
            raise error.restated(remedy=_DESCRIBE) from None
        if head.layout != "end-to-end":
            return head
    # An engine hides its threshold. Empty rows show that it has one, and any score is at or above it.
    scores = np.concatenate([output[0, :, 4] for output in outputs])
    is_padded = not metadata.is_ranked and not all(output[0].any(axis=1).all() for output in outputs)
    assumed = DEFAULT_NMS_THRESHOLD if is_padded else metadata.nms_threshold
    lowest = round(float(scores[scores > 0].min(initial=1)), 3)
    return with_score_floor(head, None if assumed is None else min(assumed, lowest))


def _run_on_probes(path: Path, size: Size) -> tuple[Size, list[Floats]]:
    from edge_runner.runtimes.trt.cache import own_engine
    from edge_runner.runtimes.trt.runtime import detection_table

    engine, outputs = own_engine(path, size), []
    if engine.input.dtype.kind != "f":
        raise UnrecognisedError(
            f"{path} takes {engine.input.dtype}, but a YOLO model takes floats.", _DESCRIBE
        )
    size = Size(engine.input.shape[3], engine.input.shape[2])
    for pixels in probe_pixels(size):
        engine.input[:] = to_batch(pixels)
        outputs.append(detection_table(engine.run()).astype(np.float32))
    return size, outputs
