"""Works out what a user's TensorRT engine is, from Ultralytics' prefix or by running it."""

from contextlib import nullcontext, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from edge_runner.builds import Build, Parity, hashed_files
from edge_runner.catalogue import YOLO_ONNX
from edge_runner.errors import InputError
from edge_runner.files import MIB, check_file
from edge_runner.heads import Floats, Head
from edge_runner.runtimes.base import TENSORRT
from edge_runner.runtimes.isolated import call_isolated
from edge_runner.runtimes.trt.engine import MAX_PREFIX_BYTES, split_prefix
from edge_runner.yolo_file import DEFAULT_SIZE, YoloFile, check_task, class_names, recognise_head

ENGINE_SUFFIXES = (".engine", ".plan", ".trt")
UNKNOWN_PRECISION = "engine"

_MAX_ENGINE_BYTES = 8192 * MIB


def inspect_engine_file(path: Path, size: int | None) -> YoloFile:
    check_file(path, _MAX_ENGINE_BYTES)
    with path.open("rb") as file:
        prefix, _ = split_prefix(file.read(4 + MAX_PREFIX_BYTES))
    metadata = {key: str(value) for key, value in prefix.items()}
    check_task(path, metadata)
    names, sides = class_names(metadata), prefix.get("imgsz")
    arguments = prefix["args"] if isinstance(prefix.get("args"), dict) else {}
    exported = int(max(sides)) if isinstance(sides, list) and sides else None
    ran = None
    if find_spec("tensorrt"):
        # It may be on its way to a board, whose engine this GPU refuses.
        with suppress(InputError) if exported and names else nullcontext():
            ran = call_isolated(_run_once, path, size or exported or DEFAULT_SIZE)
    if ran:
        side, head = ran[0], recognise_head(path, ran[1], ran[0], len(names), metadata)
    elif exported and names:
        # The prefix tells enough, and the runtime refuses an engine that it cannot load.
        side = size if size and arguments.get("dynamic") else exported
        is_ranked = prefix.get("end2end") or arguments.get("nms")
        head = Head(layout="end-to-end") if is_ranked else Head(layout="yolov8", classes=len(names))
    else:
        raise InputError(
            f"{path} does not say what it is, and only TensorRT can open it. Run edge-run on the machine "
            "that built it, or give its ONNX file as --model."
        )
    if size not in (None, side):
        raise InputError(f"{path} has a fixed input of {side} px. Drop --size, or export it at {size}.")
    return YoloFile(side, head, names, _precision(arguments), [])


def engine_of(graph: Build | None, path: Path) -> Build:
    """An engine as one more build of the ONNX file that it was made from."""
    if graph is None or graph.manifest.runtime != "onnxruntime":
        raise InputError(
            f"--build {path} needs its ONNX file as --model. Or give the engine itself as --model."
        )
    size = graph.manifest.model.size
    found = inspect_engine_file(path, size) if graph.manifest.model.family == YOLO_ONNX else None
    if found and found.head.layout != graph.head.layout:
        raise InputError(
            f"{path} has {found.head.layout} outputs and {graph.file()} {graph.head.layout} ones, so it was "
            "not built from that file. Give the engine itself as --model."
        )
    changes = {
        "build": found.precision if found else UNKNOWN_PRECISION,
        "runtime": TENSORRT,
        "files": hashed_files({"model": path}),
        "parity": Parity(
            verdict="not checked", reason="it was built elsewhere, and is compared on the device"
        ),
    }
    return Build(graph.manifest.model_copy(update=changes), path.parent, graph=graph)


def _precision(arguments: dict[str, Any]) -> str:
    if arguments.get("int8") or arguments.get("quantize") == 8:
        return "int8"
    if arguments.get("half") or arguments.get("quantize") == 16:
        return "fp16"
    return "fp32" if {"half", "quantize"} & arguments.keys() else UNKNOWN_PRECISION


def _run_once(path: Path, size: int) -> tuple[int, Floats]:
    from edge_runner.runtimes.trt.cache import own_engine
    from edge_runner.runtimes.trt.runtime import detection_table

    engine = own_engine(path, size)
    engine.input[:] = np.random.RandomState(0).rand(*engine.input.shape)
    return engine.input.shape[-1], detection_table(engine.run()).astype(np.float32)
