"""Turns an ONNX graph into an engine. The graph alone says which precision each layer has."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from edge_runner.core.errors import RuntimeFailedError
from edge_runner.core.files import MIB, write_atomically
from edge_runner.models.spec import PIXEL_MASK, mask_shape
from edge_runner.runtimes.trt.library import logger, take_error, tensorrt

_MAX_WORKSPACE_BYTES = 4096 * MIB


def build_plan(graph: Path, precision: str, shape: tuple[int, ...], timing_cache: Path) -> bytes:
    """`shape` is that of the image, where the graph leaves it open."""
    trt = tensorrt()
    builder = trt.Builder(logger())
    flags = trt.NetworkDefinitionCreationFlag
    follows_types = hasattr(flags, "STRONGLY_TYPED")
    network = builder.create_network(
        1 << int(flags.STRONGLY_TYPED if follows_types else flags.EXPLICIT_BATCH)
    )
    parser = trt.OnnxParser(network, logger())
    if not parser.parse_from_file(str(graph)):
        reason = parser.get_error(0).desc() if parser.num_errors else take_error()
        raise RuntimeFailedError(
            f"TensorRT {trt.__version__} cannot read the graph ({' '.join(reason.split())[:400]}). Export it "
            "with edge-export --device jetson-orin, or pass --runtime onnxruntime-cuda"
        )

    config = builder.create_builder_config()
    # On a Jetson the workspace comes out of the same memory as everything else.
    workspace = min(_MAX_WORKSPACE_BYTES, psutil.virtual_memory().available // 2)
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace)
    config.clear_flag(trt.BuilderFlag.TF32)
    if not follows_types:
        _allow_the_graphs_types(network, config, precision)
    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    if open_inputs := [tensor for tensor in inputs if any(side < 0 for side in tensor.shape)]:
        shapes = builder.create_optimization_profile()
        for tensor in open_inputs:
            fixed = mask_shape(tuple(tensor.shape), shape) if tensor.name == PIXEL_MASK else shape
            shapes.set_shape(tensor.name, *[fixed] * 3)
        config.add_optimization_profile(shapes)
    timings = _attach_timings(config, timing_cache)

    plan = builder.build_serialized_network(network, config)
    if plan is None:
        cure = ". If an earlier release made this INT8 build, export it again" * (precision == "int8")
        raise RuntimeFailedError(f"TensorRT {trt.__version__} cannot build an engine ({take_error()}){cure}")
    write_atomically(timing_cache, bytes(timings.serialize()))
    return bytes(plan)


def _allow_the_graphs_types(network: Any, config: Any, precision: str) -> None:
    """TensorRT 8.6 uses a type only where a flag allows it, and then wherever it likes."""
    trt = tensorrt()
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    has_half = any(trt.DataType.HALF in _types(layer) for layer in layers)
    if precision == "int8":
        config.set_flag(trt.BuilderFlag.INT8)
    if precision == "fp16" or has_half:
        config.set_flag(trt.BuilderFlag.FP16)
    if not has_half:
        return
    # The layers that the graph keeps in FP32 are those that overflow or lose the boxes' pixels.
    config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
    for layer in _after_the_last_quantized(layers):
        if _types(layer) == {trt.DataType.FLOAT}:
            layer.precision = trt.DataType.FLOAT
            for index in range(layer.num_outputs):
                layer.set_output_type(index, trt.DataType.FLOAT)


def _after_the_last_quantized(layers: list[Any]) -> Iterator[Any]:
    """A quantized layer has FP32 tensors too, and holding it to them would undo INT8."""
    dequantizers = [layer for layer in layers if layer.type == tensorrt().LayerType.DEQUANTIZE]
    dequantized = {layer.get_output(0).name for layer in dequantizers}
    upstream: set[str] = set()
    for layer in reversed(layers):
        reads, writes = ({tensor.name for tensor in side} for side in (_inputs(layer), _outputs(layer)))
        if (reads | writes) & dequantized or writes & upstream:
            upstream |= reads
        else:
            yield layer


def _inputs(layer: Any) -> list[Any]:
    return [tensor for tensor in map(layer.get_input, range(layer.num_inputs)) if tensor is not None]


def _outputs(layer: Any) -> list[Any]:
    return [tensor for tensor in map(layer.get_output, range(layer.num_outputs)) if tensor is not None]


def _types(layer: Any) -> set[Any]:
    return {tensor.dtype for tensor in (*_inputs(layer), *_outputs(layer))}


def _attach_timings(config: Any, path: Path) -> Any:
    """A cache that is damaged, or is another GPU's, is started afresh."""
    timings = config.create_timing_cache(path.read_bytes() if path.is_file() else b"")
    if timings is None or not config.set_timing_cache(timings, False):
        take_error()
        timings = config.create_timing_cache(b"")
        config.set_timing_cache(timings, False)
    return timings
