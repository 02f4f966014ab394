"""Static INT8 quantization with ONNX Runtime's quantizer."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx
from onnxruntime import quantization

from edge_runner.errors import InputError, first_line
from edge_runner.heads import Floats
from edge_runner.images import Pixels
from edge_runner.runtimes.onnx import to_batch
from host_trainer.victims.onnx_graph import load_with_plain_weights

METHOD = "mean range of the images; QDQ, unsigned activations, 7-bit per-channel weights; last layers float"

_PER_CHANNEL_OPSET = 13
_WEIGHTED_OPERATORS = ("Conv", "MatMul", "Gemm")


class _Frames(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, input_name: str, frames: Sequence[Pixels]) -> None:
        self._feeds = ({input_name: to_batch(frame)} for frame in frames)

    def get_next(self) -> dict[str, Floats] | None:
        return next(self._feeds, None)


def quantize_int8(source: Path, destination: Path, frames: Sequence[Pixels]) -> float:
    """Returns the share of the layers' weights that became integers."""
    model = _prepared(load_with_plain_weights(source))
    weights = _weight_counts(model.graph)
    layers = [node for node in model.graph.node if node.name in weights]
    total = sum(weights.values())
    # Attention is touchy about 8-bit activations, so matrix products join only where they are the model.
    is_convolutional = sum(weights[node.name] for node in layers if node.op_type == "Conv") >= total / 2
    in_float = _prediction_layers(model.graph, weights)
    chosen = [n for n in layers if n.name not in in_float and (n.op_type == "Conv" or not is_convolutional)]
    if not chosen:
        raise InputError("The model has no layer that INT8 could apply to. Use the fp32 build.")
    initializers = {tensor.name for tensor in model.graph.initializer}
    (input_name,) = (item.name for item in model.graph.input if item.name not in initializers)
    prepared = destination.with_name("prepared.onnx")
    onnx.save(model, prepared)
    try:
        with _quiet_root_logger():
            quantization.quantize_static(
                prepared,
                destination,
                _Frames(input_name, frames),
                quant_format=quantization.QuantFormat.QDQ,
                op_types_to_quantize=sorted({node.op_type for node in chosen}),
                nodes_to_quantize=[node.name for node in chosen],
                per_channel=True,
                # Full 8-bit weights overflow the 16-bit sums of x86 processors without VNNI.
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
                extra_options={
                    # The mean of the images' ranges, so that one outlier does not coarsen every step.
                    "CalibMovingAverage": True,
                    "OpTypesToExcludeOutputQuantization": ["MatMul", "Gemm"],
                },
            )
    except Exception as error:  # It raises plain assertions and ONNX Runtime's own exceptions.
        raise InputError(
            f"ONNX Runtime cannot quantize the model ({first_line(error)}). "
            "Check that its fp32 build passes, or export it again at opset 17."
        ) from error
    finally:
        prepared.unlink()
    return sum(weights[node.name] for node in chosen) / total


def _prepared(model: onnx.ModelProto) -> onnx.ModelProto:
    opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    if opset < _PER_CHANNEL_OPSET:
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        model = onnx.version_converter.convert_version(model, _PER_CHANNEL_OPSET)
        onnx.helper.set_model_props(model, metadata)
    # The quantizer selects nodes by name, and names are optional.
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.name or node.op_type}_{index}"
    return model


def _weight_counts(graph: onnx.GraphProto) -> dict[str, int]:
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    return {
        node.name: sizes[node.input[1]]
        for node in graph.node
        if node.op_type in _WEIGHTED_OPERATORS and node.input[1] in sizes
    }


def _prediction_layers(graph: onnx.GraphProto, weights: dict[str, int]) -> set[str]:
    """The last weighted layer on each path to an output, whose range 8 bits cannot hold."""
    producers = {output: node for node in graph.node for output in node.output}
    found, seen = set(), set()
    pending = [output.name for output in graph.output]
    while pending:
        node = producers.get(pending.pop())
        if node is None or node.name in seen or node.op_type == "Shape":
            continue
        seen.add(node.name)
        if node.name in weights:
            found.add(node.name)
        # YOLO's distribution decoding is a tiny convolution, and the real last layers lie behind it.
        if node.name not in weights or (node.op_type == "Conv" and weights[node.name] <= 64):
            pending.extend(node.input)
    return found


@contextmanager
def _quiet_root_logger() -> Iterator[None]:
    """The quantizer logs advice to the root logger, and installs a handler there by doing so."""
    root = logging.getLogger()
    level, handlers = root.level, root.handlers[:]
    root.setLevel(logging.ERROR)
    try:
        yield
    finally:
        root.setLevel(level)
        root.handlers[:] = handlers
