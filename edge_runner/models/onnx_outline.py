"""Reads what an ONNX graph is made of. A board has no ONNX library, so this declares the little it reads."""

import math
import mmap
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from edge_runner.core.errors import InputError

# Each field's number in onnx.proto, and its type. A list stands for a repeated field.
_SCHEMA: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Model": {"graph": (7, ["Graph"]), "metadata": (14, ["Entry"]), "functions": (25, ["Function"])},
    "Function": {"node": (7, ["Node"])},
    "Graph": {"node": (1, ["Node"]), "initializer": (5, ["Tensor"])},
    "Node": {
        "input": (1, ["string"]),
        "output": (2, ["string"]),
        "op_type": (4, "string"),
        "attribute": (5, ["Attribute"]),
    },
    "Attribute": {"f": (2, ["float"]), "t": (5, ["Tensor"]), "g": (6, ["Graph"])},
    "Tensor": {
        "dims": (1, ["int64"]),
        "data_type": (2, "int32"),
        "float_data": (4, ["float"]),
        "int32_data": (5, ["int32"]),
        "name": (8, "string"),
        "raw_data": (9, "bytes"),
        "external_data": (13, ["Entry"]),
    },
    "Entry": {"key": (1, "string"), "value": (2, "bytes")},
}
_FLOAT_TYPES = {1: "<f4", 10: "<f2", 11: "<f8"}

_INTEGER_OPERATORS = frozenset(
    {"DequantizeLinear", "QLinearConv", "ConvInteger", "QLinearMatMul", "MatMulInteger"}
)
_FILTERS = frozenset({"NonMaxSuppression", "NonZero", "Compress"})
# The input that holds the limit which a score has to pass.
_LIMIT_INPUT = {"NonMaxSuppression": 4, "Greater": 1, "GreaterOrEqual": 1, "Less": 0, "LessOrEqual": 0}
_KEEPS_VALUE = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze")


@dataclass
class Outline:
    operators: set[str] = field(default_factory=set)
    weights: Counter[str] = field(default_factory=Counter)
    """How many there are of each float type."""
    limits: list[float] = field(default_factory=list)
    """The constants between 0 and 1 that some value has to exceed."""
    weight_files: set[bytes] = field(default_factory=set)
    """The names of those that are kept beside the graph."""
    metadata: dict[str, bytes] = field(default_factory=dict)
    _scalars: dict[str, float | None] = field(default_factory=dict)

    @property
    def precision(self) -> str:
        if self.operators & _INTEGER_OPERATORS:
            return "int8"
        return "fp16" if 2 * self.weights["<f2"] > self.weights.total() else "fp32"

    @property
    def has_nms(self) -> bool:
        return "NonMaxSuppression" in self.operators

    @property
    def score_threshold(self) -> float | None:
        """Under which the graph drops a box, if it drops any."""
        return max(self.limits, default=None) if self.operators & _FILTERS else None

    def add_graph(self, graph: Any) -> None:
        for tensor in getattr(graph, "initializer", ()):
            self._scalars[tensor.name] = self._add_tensor(tensor)
        for node in graph.node:
            self._add_node(node)

    def _add_node(self, node: Any) -> None:
        self.operators.add(node.op_type)
        inputs = dict(enumerate(map(self._scalars.get, node.input)))
        limit = inputs.get(_LIMIT_INPUT.get(node.op_type, -1))
        if limit is not None and 0 < limit < 1:
            self.limits.append(limit)
        value = inputs.get(0) if node.op_type in _KEEPS_VALUE else None
        for attribute in node.attribute:
            for graph in attribute.g:
                self.add_graph(graph)
            if node.op_type == "Constant":
                floats = (_as_typed(np.float32(each)) for each in attribute.f)
                value = next(iter([*map(self._add_tensor, attribute.t), *floats]), None)
        if value is not None:
            self._scalars[node.output[0]] = value

    def _add_tensor(self, tensor: Any) -> float | None:
        """Returns its value if it is a single float."""
        self.weight_files.update(entry.value for entry in tensor.external_data if entry.key == "location")
        if not (kind := _FLOAT_TYPES.get(tensor.data_type)):
            return None
        self.weights[kind] += (count := math.prod(tensor.dims))
        if count != 1:
            return None
        # FP16 that is not stored raw is stored as the integers of its bits.
        bits, floats = np.array(tensor.int32_data, "<u2"), np.array(tensor.float_data, "<f4")
        data = tensor.raw_data or bits.tobytes() or floats.tobytes()
        return _as_typed(np.frombuffer(data, kind)[0]) if data else None


def read_outline(path: Path) -> Outline:
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    model, outline = _model_class()(), Outline()
    try:
        # Mapped, so that the parser's copy of the weights is the only one.
        with path.open("rb") as file:
            model.ParseFromString(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
        for graph in (model.graph[0], *model.functions):
            outline.add_graph(graph)
        outline.metadata = {entry.key: entry.value for entry in model.metadata}
    except (DecodeError, LookupError, ValueError) as error:
        raise InputError(
            f"{path} is cut off, damaged or not in ONNX's own format. Export it again."
        ) from error
    return outline


@cache
def _model_class() -> Any:
    from google.protobuf import descriptor_pb2, message_factory  # type: ignore[import-untyped]

    file = descriptor_pb2.FileDescriptorProto(name="edgepatch/outline.proto", package="edgepatch")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for key, (number, declared) in fields.items():
            kind = declared if isinstance(declared, str) else declared[0]
            label = "LABEL_OPTIONAL" if kind == declared else "LABEL_REPEATED"
            typed = {"type_name": kind} if kind in _SCHEMA else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=key, number=number, label=label, **typed)
    return message_factory.GetMessages([file])["edgepatch.Model"]


def _as_typed(value: "np.floating[Any]") -> float:
    """The shortest decimal with these bits: 0.4, not 0.4000000059, which --gamma 0.4 would be under."""
    return float(str(value))
