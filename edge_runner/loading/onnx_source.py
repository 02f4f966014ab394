"""A user's ONNX file, or the description of one, as a build."""

from pathlib import Path

from edge_runner.core.classes import ClassChoice
from edge_runner.core.geometry import Size
from edge_runner.loading.described_file import described_build
from edge_runner.loading.yolo_file import inspect_yolo_file
from edge_runner.models.builds import Build

ONNX_SUFFIXES = (".onnx", ".toml")


def onnx_build(path: Path, size: Size | None, choice: ClassChoice) -> Build:
    if path.suffix.lower() == ".toml":
        return described_build(path, size, choice)
    return inspect_yolo_file(path, size).as_build(path, "onnxruntime", choice)
