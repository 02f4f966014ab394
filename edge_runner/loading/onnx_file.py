"""A user's ONNX file, opened to learn what it is."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edge_runner.core.errors import InputError, has_extra
from edge_runner.core.files import MIB, check_file
from edge_runner.core.geometry import Size
from edge_runner.core.images import Pixels, read_image
from edge_runner.datasets.photographs import captioned_photographs
from edge_runner.loading.onnx_ports import Port
from edge_runner.loading.yolo_metadata import Metadata
from edge_runner.models.heads import Floats
from edge_runner.models.onnx_outline import Outline, read_outline
from edge_runner.models.remedy import remedy_in
from edge_runner.models.spec import PIXEL_MASK
from edge_runner.runtimes.onnx_session import CPU_PROVIDER, image_feed, input_dtype, open_session

MAX_ONNX_BYTES = 2048 * MIB
_IMAGE_TYPES = ("float", "float16", "uint8")


@dataclass(frozen=True)
class OnnxFile:
    path: Path
    outline: Outline
    session: Any
    metadata: Metadata

    @classmethod
    def open(cls, path: Path) -> "OnnxFile":
        check_file(path, MAX_ONNX_BYTES)
        # One after the other, so that the weights are not in memory twice.
        outline = read_outline(path)
        if (remedy := remedy_in(outline, path)) and remedy.kind == "guard":
            raise InputError(f"{path} is a guard, not a model.", f"Give it as --defence guard:{path}.")
        session = open_session(path, CPU_PROVIDER, threads=1, optimise=False)
        metadata = Metadata(session.get_modelmeta().custom_metadata_map)
        metadata.check_task(path)
        return cls(path, outline, session, metadata)

    @property
    def inputs(self) -> list[Port]:
        return [Port.of(declared) for declared in self.session.get_inputs()]

    @property
    def image(self) -> Port | None:
        """None unless the file takes one colour image, and at most transformers' mask of it."""
        inputs = self.inputs
        if not inputs or [(port.name, len(port.shape)) for port in inputs[1:]] not in ([], [(PIXEL_MASK, 3)]):
            return None
        return inputs[0] if inputs[0].type in _IMAGE_TYPES and inputs[0].possible_axes else None

    @property
    def outputs(self) -> list[Port]:
        return [Port.of(declared) for declared in self.session.get_outputs()]

    @property
    def precision(self) -> str:
        # A file that was converted on a CPU keeps its FP32 input.
        stated = (self.metadata.precision, self.metadata.entries.get("precision"))
        is_half = input_dtype(self.session) == "float16" or "fp16" in stated
        return "fp16" if is_half and self.outline.precision != "int8" else self.outline.precision

    @property
    def score_threshold(self) -> float | None:
        return self.outline.score_threshold or self.metadata.nms_threshold

    @property
    def hardened_from(self) -> str | None:
        remedy = remedy_in(self.outline, self.path)
        return remedy.source_sha256 if remedy else None

    @property
    def weight_files(self) -> list[Path]:
        """Weights kept beside the graph."""
        return [self.path.parent / os.fsdecode(name) for name in sorted(self.outline.weight_files)]

    def run(self, batch: Floats) -> dict[str, Floats]:
        values = self.session.run(None, image_feed(self.session)(batch))
        return {port.name: np.asarray(value) for port, value in zip(self.outputs, values, strict=True)}


def probe_pixels(size: Size) -> Iterator[Pixels]:
    """Noise; then a person, since a graph that picks its own boxes shows few or none of noise."""
    yield np.random.RandomState(0).randint(0, 256, (size.height, size.width, 3), np.uint8)
    if has_extra("samples"):
        (path,) = (path for path in captioned_photographs() if path.stem == "astronaut")
        yield np.asarray(read_image(path).resize(size))
