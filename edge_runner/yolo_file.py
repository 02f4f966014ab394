"""Works out what a user's YOLO ONNX file is, from nothing but the file."""

import ast
import mmap
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edge_runner.catalogue import MAX_SIZE, MIN_SIZE
from edge_runner.errors import InputError, first_line
from edge_runner.files import MIB, check_file
from edge_runner.heads import Floats, Head, read_candidates
from edge_runner.onnx_session import CPU_PROVIDER, input_dtype, open_session

MAX_ONNX_BYTES = 2048 * MIB
DEFAULT_SIZE = 640

_STRIDE_SETS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
# Protocol buffers: a field's tag, its length, its text.
_INTEGER_OPERATOR = re.compile(rb"\x22(?:\x10DequantizeLinear|\x0bQLinearConv|\x0bConvInteger)")
_WEIGHT_LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f])")
_EXPECTED = (
    "Expected one of (1, N, 5 + classes) as in YOLOv5, (1, 4 + classes, N) as in YOLOv8 and 11, or "
    "(1, K, 6) as in end-to-end models, with boxes in pixels and scores from 0 to 1. Export the detector "
    "with its own library's defaults."
)


@dataclass(frozen=True)
class YoloFile:
    size: int
    head: Head
    class_names: dict[int, str]
    precision: str
    weight_files: list[Path]
    """Weights kept beside the graph."""


def inspect_yolo_file(path: Path, size: int | None) -> YoloFile:
    check_file(path, MAX_ONNX_BYTES)
    session = open_session(path, CPU_PROVIDER, threads=1, optimise=False)
    metadata = session.get_modelmeta().custom_metadata_map
    check_task(path, metadata)
    names = class_names(metadata)
    size = _input_size(path, session, metadata, size)
    frame = np.random.RandomState(0).rand(1, 3, size, size).astype(input_dtype(session))
    try:
        output = session.run(None, {session.get_inputs()[0].name: frame})[0]
    except Exception as error:  # Its exceptions have no base class of their own.
        raise InputError(
            f"{path} does not run on one {size}×{size} image ({first_line(error)}). "
            "Choose a --size that is a multiple of the model's stride, usually 32."
        ) from error
    head = recognise_head(path, np.asarray(output), size, len(names), metadata)
    # The runner has no ONNX parser, and these two facts can be had from the file's bytes.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        is_integer = _INTEGER_OPERATOR.search(content) is not None
        external = {
            content[entry.end() : entry.end() + entry[1][0]] for entry in _WEIGHT_LOCATION.finditer(content)
        }
    is_half = input_dtype(session) == "float16" or metadata.get("precision") == "fp16"
    precision = "int8" if is_integer else "fp16" if is_half else "fp32"
    return YoloFile(
        size, head, names, precision, [path.parent / os.fsdecode(name) for name in sorted(external)]
    )


def check_task(path: Path, metadata: dict[str, str]) -> None:
    if metadata.get("task", "detect") not in ("detect", "segment", "pose"):
        raise InputError(f"{path} is a '{metadata['task']}' model. Export a detection model instead.")


def _input_size(path: Path, session: Any, metadata: dict[str, str], wanted: int | None) -> int:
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
    if height != width:
        raise InputError(f"{path} takes {width}×{height} images. Export it for a square input.")
    if height is None:
        exported = _literal(metadata.get("imgsz"))
        return wanted or (int(max(exported)) if isinstance(exported, list) and exported else DEFAULT_SIZE)
    if wanted not in (None, height):
        raise InputError(f"{path} has a fixed input of {height} px. Drop --size, or export it at {wanted}.")
    if not MIN_SIZE <= height <= MAX_SIZE:
        raise InputError(f"{path} takes {height} px. Export it at {MIN_SIZE} to {MAX_SIZE} px.")
    return height


def recognise_head(path: Path, output: Floats, size: int, classes: int, metadata: dict[str, str]) -> Head:
    head = _head_by_shape(output, size, classes, metadata) if output.ndim == 3 else None
    if head is None:
        raise InputError(f"{path} has an output of shape {output.shape}. {_EXPECTED}")
    found = read_candidates(head, [output], 0)
    scores = found.scores()
    # A little slack, for quantized sigmoids. Values that are not finite are a broken build, found later.
    if (scores < -0.01).any() or (scores > 1.01).any():
        raise InputError(f"{path} gives scores outside 0 to 1 when read as {head.layout}. {_EXPECTED}")
    if head.layout != "end-to-end" and 0 < np.abs(found.boxes).max() <= 2:
        raise InputError(f"{path} gives boxes as fractions of the image. {_EXPECTED}")
    return head


def _head_by_shape(output: Floats, size: int, classes: int, metadata: dict[str, str]) -> Head | None:
    _, rows, columns = output.shape
    cells = {sum((size // stride) ** 2 for stride in strides) for strides in _STRIDE_SETS}
    has_v5_anchors = rows in {3 * count for count in cells}
    # A one-class YOLOv5 also has six columns, but its sixth is no whole number.
    has_class_ids = columns == 6 and not has_v5_anchors and bool((output[0, :, 5] % 1 == 0).all())
    said_ranked = metadata.get("end2end") == "True" or "'nms': True" in metadata.get("args", "")
    if columns not in cells and columns >= 6 and (has_class_ids or said_ranked):
        return Head(layout="end-to-end")
    if classes:
        is_v8 = columns in cells or (rows == 4 + classes and columns != 5 + classes)
    else:
        is_v8 = columns in cells or (rows < columns and not has_v5_anchors)
    available = rows - 4 if is_v8 else columns - 5
    if available < max(1, classes):
        return None
    return Head(layout="yolov8" if is_v8 else "yolov5", classes=classes or available)


def class_names(metadata: dict[str, str]) -> dict[int, str]:
    names = _literal(metadata.get("names"))
    numbered = dict(enumerate(names)) if isinstance(names, list) else names if isinstance(names, dict) else {}
    return {int(index): str(name) for index, name in numbered.items() if str(index).isdecimal()}


def _literal(text: str | None) -> object:
    try:
        return ast.literal_eval(text or "None")
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return None
