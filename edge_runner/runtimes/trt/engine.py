"""A loaded engine with its buffers: one frame in, the outputs back in host memory."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_runner.core.errors import InputError
from edge_runner.core.geometry import Size
from edge_runner.models.layouts import Axes
from edge_runner.models.spec import PIXEL_MASK, describe_size, input_shape, mask_shape
from edge_runner.runtimes.trt.cuda import Buffer, Stream
from edge_runner.runtimes.trt.library import logger, take_error, tensorrt

_NUMPY_TYPES = {
    "FLOAT": "float32",
    "HALF": "float16",
    "INT32": "int32",
    "INT64": "int64",
    "UINT8": "uint8",
    "BOOL": "bool",
}
MAX_PREFIX_BYTES = 2**20


class RefusedPlanError(Exception):
    """The message is TensorRT's reason."""


def split_prefix(content: bytes) -> tuple[dict[str, Any], int]:
    """The JSON that Ultralytics puts ahead of a plan, if any, and where the plan starts."""
    length = int.from_bytes(content[:4], "little", signed=True)
    if 0 < length <= MAX_PREFIX_BYTES and content[4:5] == b"{":
        with suppress(ValueError, RecursionError):
            return dict(json.loads(content[4 : 4 + length])), 4 + length
    return {}, 0


class Engine:
    def __init__(self, plan: bytes, size: Size, name: str, axes: Axes = "nchw") -> None:
        """`size` applies where the engine leaves its input's open. `name` is for messages."""
        trt = tensorrt()
        # Each of these must outlive those made from it.
        self._runtime = trt.Runtime(logger())
        self._engine = engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise RefusedPlanError(take_error())
        self._context = engine.create_execution_context()
        if self._context is None:
            raise MemoryError(f"the build does not fit in memory ({take_error()})")
        self._name = name
        tensors = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        inputs = [t for t in tensors if engine.get_tensor_mode(t) == trt.TensorIOMode.INPUT]
        masks = [t for t in inputs if t == PIXEL_MASK]
        images = [t for t in inputs if t != PIXEL_MASK]
        shape = self._fix_input_shape(images, size, axes)
        for mask in masks:
            self._context.set_input_shape(mask, mask_shape(tuple(engine.get_tensor_shape(mask)), shape))

        self._stream = Stream()
        self._input = self._bind(images[0])
        for buffer in map(self._bind, masks):
            buffer.host.fill(1)
            self._stream.upload(buffer)
        self._outputs = {tensor: self._bind(tensor) for tensor in tensors if tensor not in inputs}
        # TensorRT finishes setting up in its first run, which a graph cannot hold.
        self._enqueue()
        self._stream.wait()
        self._graph = self._stream.capture(self._enqueue)
        take_error()
        self.input, self.uses_cuda_graph = self._input.host, self._graph is not None
        self.output_names = list(self._outputs)

    def run(self) -> dict[str, NDArray[Any]]:
        """The outputs for what `input` holds. The next run overwrites them."""
        (self._graph or self._enqueue)()
        self._stream.wait()
        return {tensor: buffer.host for tensor, buffer in self._outputs.items()}

    def close(self) -> None:
        self._stream.close()
        self._context = self._engine = None

    def _enqueue(self) -> None:
        self._stream.upload(self._input)
        if not self._context.execute_async_v3(self._stream.handle):
            raise RuntimeError(f"TensorRT could not run the engine ({take_error()})")
        for buffer in self._outputs.values():
            self._stream.download(buffer)

    def _fix_input_shape(self, inputs: list[str], size: Size, axes: Axes) -> tuple[int, ...]:
        shapes = [tuple(self._engine.get_tensor_shape(tensor)) for tensor in inputs]
        own = {axis: side for axis, side in zip(axes, shapes[0] if shapes else (), strict=False) if side > 0}
        size = Size(own.get("w", size.width), own.get("h", size.height))
        wanted = input_shape(size, axes=axes)
        fits = [
            len(s) == len(axes) and all(a in (b, -1) for a, b in zip(s, wanted, strict=True)) for s in shapes
        ]
        if fits != [True]:
            raise InputError(
                f"{self._name} takes {', '.join(map(str, shapes))}, not one colour image laid out as {axes}. "
                "Export it with batch=1, or give a description of its ONNX file as --model and the engine as "
                "--build."
            )
        if -1 in shapes[0] and not self._context.set_input_shape(inputs[0], wanted):
            raise InputError(
                f"{self._name} does not take {describe_size(size)} ({take_error()}). Choose another --size.",
                option="--size",
            )
        return wanted

    def _type(self, tensor: str) -> "np.dtype[Any]":
        kind = self._engine.get_tensor_dtype(tensor).name
        if kind not in _NUMPY_TYPES:
            raise InputError(f"{self._name} has {tensor} in {kind}. Build it with float inputs and outputs.")
        return np.dtype(_NUMPY_TYPES[kind])

    def _bind(self, tensor: str) -> Buffer:
        shape = tuple(self._context.get_tensor_shape(tensor))
        if any(side < 0 for side in shape):
            raise InputError(
                f"In {self._name}, the size of {tensor} depends on the image. Export it without NMS or "
                "with a fixed number of rows, or run its ONNX file with --runtime onnxruntime-cuda."
            )
        buffer = self._stream.buffer(shape, self._type(tensor))
        if not self._context.set_tensor_address(tensor, buffer.device):
            raise RuntimeError(f"TensorRT refused the buffer of {tensor} ({take_error()})")
        return buffer
