"""What a quantized or FP16 graph rounds, in a form that gradients pass straight through."""

from typing import Any, cast

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import numpy_helper
from torch import Tensor, nn

from host_trainer.victims.onnx_graph import initializers, refill

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
_ON_INTEGERS = (DEQUANTIZE, "ConvInteger", "MatMulInteger")


class Rounding(nn.Module):
    is_on = True
    """Off while the conversion is checked, because one value that rounds the other way moves all after it."""


class ToIntegerGrid(Rounding):
    """A Q/DQ pair. The gradient is 1 within the grid's range and 0 where the value is clipped."""

    def __init__(self, scale: NDArray[Any], zero: NDArray[Any]) -> None:
        super().__init__()
        if scale.size != 1:
            raise NotImplementedError("an activation has a scale for each channel")
        limits = np.iinfo(zero.dtype)
        self._grid = float(scale.item()), int(zero.item()), limits.min, limits.max

    def forward(self, values: Tensor) -> Tensor:
        return torch.fake_quantize_per_tensor_affine(values, *self._grid) if self.is_on else values


class ToDynamicGrid(Rounding):
    """DynamicQuantizeLinear and its inverse: 256 levels that span zero and all of the values.

    Frames in one batch would share their grid, so it must be given one at a time.
    """

    def __init__(self, integers: str) -> None:
        super().__init__()
        self.integers = integers
        """The name of the file's own result."""

    def forward(self, values: Tensor) -> Tensor:
        return cast(Tensor, _OnOwnGrid.apply(values)) if self.is_on else values


class _OnOwnGrid(torch.autograd.Function):
    """The grid clips nothing by more than rounding would, so the gradient is 1 everywhere."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        lowest, highest = values.amin().clamp_(max=0), values.amax().clamp_(min=0)
        scale = ((highest - lowest) / 255).clamp_(min=torch.finfo(values.dtype).tiny)
        first = (lowest / scale).round_()
        # Rounding cannot pass the first level, and passes the last only where both ends lie halfway.
        return (values / scale).round_().clamp_(max=first + 255).mul_(scale)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return gradient


class ToHalf(Rounding):
    """The result is held in FP32, since small gradients would vanish in FP16."""

    def forward(self, values: Tensor) -> Tensor:
        values = values.float()
        return values + (values.half() - values).detach() if self.is_on else values


def grid_of(
    node: onnx.NodeProto, constants: dict[str, onnx.TensorProto]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The scale and zero point of a Q or DQ node."""
    names = [name for name in node.input[1:] if name]
    if not constants.keys() >= set(names):
        raise NotImplementedError("its scales are computed for each image")
    scale, *zero = (numpy_helper.to_array(constants[name]) for name in names)
    return scale.astype(np.float32), zero[0] if zero else np.zeros(scale.shape, np.uint8)


def dequantize_weights(graph: onnx.GraphProto) -> None:
    """Each quantized constant becomes the floats that the runtime takes it for."""
    constants = initializers(graph)
    kept = []
    for node in graph.node:
        if node.op_type not in (QUANTIZE, DEQUANTIZE) or node.input[0] not in constants:
            kept.append(node)
            continue
        values = numpy_helper.to_array(constants[node.input[0]])
        axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 1)
        scale, zero = (along(part, axis, values.ndim) for part in grid_of(node, constants))
        if node.op_type == QUANTIZE:
            limits = np.iinfo(zero.dtype)
            values = (np.rint(values / scale) + zero).clip(limits.min, limits.max).astype(zero.dtype)
        else:
            values = (values.astype(np.float32) - zero.astype(np.float32)) * scale
        constants[node.output[0]] = numpy_helper.from_array(np.asarray(values), node.output[0])
    read = {name for node in kept for name in node.input}
    refill(graph.node, kept)
    refill(graph.initializer, (tensor for name, tensor in constants.items() if name in read))
    refill(graph.input, (item for item in graph.input if item.name not in constants))


def activation_pairs(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The Q and DQ nodes that depend on the image. Nothing may compute on the integers between them."""
    constants = initializers(graph)
    fixed, quantizers, found = set(constants), {}, []
    for node in graph.node:
        if node.op_type in (QUANTIZE, DEQUANTIZE) and node.input[0] in fixed:
            fixed.update(node.output)
        elif node.op_type == QUANTIZE:
            quantizers[node.output[0]] = node
            found.append(node)
        elif node.op_type == DEQUANTIZE and node.input[0] in quantizers:
            grids = grid_of(node, constants), grid_of(quantizers[node.input[0]], constants)
            if any(ours.tolist() != theirs.tolist() for ours, theirs in zip(*grids, strict=True)):
                raise NotImplementedError("a Q/DQ pair has two scales")
            found.append(node)
        elif node.op_type in _ON_INTEGERS or quantizers.keys() & set(node.input):
            raise NotImplementedError(f"its {node.op_type} computes on integers, outside a Q/DQ pair")
    return found


def along(values: NDArray[Any], axis: int, dimensions: int) -> NDArray[Any]:
    if values.size == 1:
        return values.reshape(())
    if values.ndim > 1:
        raise NotImplementedError("its weights are quantized in blocks")
    return values.reshape([-1 if index == axis % dimensions else 1 for index in range(dimensions)])
