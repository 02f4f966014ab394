"""The ONNX file that fine-tuning starts from, and the description that its result is read with."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edge_runner.core import InputError, OtherResultsError, read_toml, require_extra, write_atomically
from edge_runner.loading import (
    ONNX_SUFFIXES,
    ExportOptions,
    Source,
    obtain_builds,
    plan_builds,
    pt_class_names,
)
from edge_runner.models import YOLO
from edge_runner.runtimes import find_profile

ORIGINAL_FILE, DESCRIPTION_FILE = "original.onnx", "model.toml"
_CATALOGUES = ("coco", "coco91")


def _is_onnx(source: Source) -> bool:
    return source.path is not None and source.path.is_file() and source.path.suffix.lower() in ONNX_SUFFIXES


def check_can_be_fine_tuned(source: Source, folder: Path) -> None:
    if not (_is_onnx(source) or (source.model.family == YOLO and source.as_given is None)):
        remedy = "Give its ONNX file or that file's description as --model. Or add --guard, which serves any."
        raise InputError(f"{source.model.name} is no model that can be fine-tuned.", remedy, option="--model")
    described = folder / DESCRIPTION_FILE
    if source.path and described.exists() and described.samefile(source.path):
        raise InputError(f"The result would replace its own source, {described}.", "Choose another --out.")


def exported(source: Source, folder: Path, overwrite: bool) -> Path:
    """An Ultralytics model as an FP32 file that states its classes and size, as their exports do."""
    require_extra("export", f"Making a remedy for {source.model.name}")
    import onnx

    planned = plan_builds(source, "fp32", find_profile("cpu"), pull=False)
    (build,) = obtain_builds(source, planned, ExportOptions()).values()
    if (parity := build.manifest.parity) and build.manifest.is_broken:
        cause = f"The export of {source.model.name} is broken: {parity.reason}."
        raise InputError(cause, "Export it to ONNX with Ultralytics, and give that file.")
    graph, size = onnx.load(build.file()), source.model.frame_size
    facts = {
        "task": "detect",
        "stride": source.model.size_step,
        "batch": 1,
        "imgsz": [size.height, size.width],
    }
    facts["names"] = pt_class_names(source.torch_build.location)
    onnx.helper.set_model_props(graph, {key: str(value) for key, value in facts.items()})
    path = folder / ORIGINAL_FILE
    if path.exists() and path.read_bytes() != graph.SerializeToString() and not overwrite:
        cause = f"{path} exists, and is not the export of {source.model.name}."
        raise OtherResultsError(cause, "Choose another --out, or pass --overwrite to start again.")
    write_atomically(path, graph.SerializeToString())
    return path


def as_model(hardened: Path, source: Source) -> Path:
    """What to give as --model: the file, or a copy of the original's description that names it."""
    if not (source.path and source.as_given and source.path.suffix.lower() == ".toml"):
        return hardened
    entries = read_toml(source.path, "Correct it.") | {"file": hardened.name}
    if isinstance(classes := entries.get("classes"), str) and classes.strip().lower() not in _CATALOGUES:
        names = source.as_given.head.names or {}
        entries["classes"] = [names.get(number, "N/A") for number in range(max(names) + 1)]
    path = hardened.with_name(DESCRIPTION_FILE)
    write_atomically(path, "".join(f"{key} = {_in_toml(value)}\n" for key, value in entries.items()))
    return path


def _in_toml(value: Any) -> str:
    """But for its tables, TOML spells a description's values as JSON does."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_in_toml(key)} = {_in_toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
