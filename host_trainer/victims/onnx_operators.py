"""Teaches onnx2torch, which stops at opset 17, the operators of newer exports and of quantized builds."""

from collections.abc import Callable
from functools import cache
from typing import Any

import onnx
import torch
from onnx2torch.node_converters import registry
from onnx2torch.node_converters.cast import OnnxCast
from onnx2torch.utils.common import OnnxMapping, OperationConverterResult, onnx_mapping_from_node
from torch import Tensor, nn
from torch.nn import functional

from host_trainer.victims.onnx_rounding import DEQUANTIZE, QUANTIZE, ToHalf, ToIntegerGrid, grid_of

_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceMax": torch.amax,
    "ReduceMin": torch.amin,
    "ReduceMean": torch.mean,
}


class _Reduce(nn.Module):
    """Since opset 18 the axes are an input."""

    def __init__(self, node: Any) -> None:
        super().__init__()
        self._reduce = _REDUCTIONS[node.operation_type]
        self._keep = bool(node.attributes.get("keepdims", 1))

    def forward(self, values: Tensor, axes: Tensor | None = None) -> Tensor:
        return self._reduce(values, [] if axes is None else axes.tolist(), keepdim=self._keep)


class _Split(nn.Module):
    """Since opset 18 the last part may be smaller."""

    def __init__(self, node: Any) -> None:
        super().__init__()
        self._axis = node.attributes.get("axis", 0)
        self._parts = len(node.output_values)

    def forward(self, values: Tensor, sizes: Tensor | None = None) -> tuple[Tensor, ...]:
        if sizes is None:
            return tuple(values.chunk(self._parts, self._axis))
        return tuple(values.split(sizes.tolist(), self._axis))


class _Reshape(nn.Module):
    """With `allowzero`, which PyTorch's present exporter sets everywhere."""

    def __init__(self, node: Any) -> None:
        super().__init__()
        self._zero_copies = not node.attributes.get("allowzero", 0)

    def forward(self, values: Tensor, shape: Tensor) -> Tensor:
        sides = enumerate(shape.tolist())
        return values.reshape(
            [values.shape[axis] if n == 0 and self._zero_copies else n for axis, n in sides]
        )


class _NonZero(nn.Module):
    """onnx2torch returns the indices transposed."""

    def __init__(self, node: Any) -> None:
        super().__init__()

    def forward(self, values: Tensor) -> Tensor:
        return values.nonzero().T


class _GridSample(nn.Module):
    def __init__(self, node: Any) -> None:
        super().__init__()
        mode = node.attributes.get("mode", "bilinear")
        self._options = {
            "mode": {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode),
            "padding_mode": node.attributes.get("padding_mode", "zeros"),
            "align_corners": bool(node.attributes.get("align_corners", 0)),
        }

    def forward(self, values: Tensor, grid: Tensor) -> Tensor:
        return functional.grid_sample(values, grid, **self._options)


def _cast(node: Any) -> nn.Module:
    to = node.attributes["to"]
    return ToHalf() if to == onnx.TensorProto.FLOAT16 else OnnxCast(to)


def _half_of_pair(node: Any, graph: Any) -> OperationConverterResult:
    """Q does the work of the whole pair, and leaves DQ none."""
    module: nn.Module = nn.Identity()
    if node.operation_type == QUANTIZE:
        known = [name for name in node.input_values[1:] if name in graph.initializers]
        module = ToIntegerGrid(*grid_of(node.proto, {name: graph.initializers[name].proto for name in known}))
    return OperationConverterResult(module, OnnxMapping(node.input_values[:1], node.output_values))


@cache
def register_newer_operators() -> None:
    converters = registry._CONVERTER_REGISTRY

    def replace(operator: str, version: int, module: Callable[[Any], nn.Module]) -> None:
        key = registry.OperationDescription(onnx.defs.ONNX_DOMAIN, operator, version)
        converters[key] = lambda node, _: OperationConverterResult(module(node), onnx_mapping_from_node(node))

    replace("Reshape", 14, _Reshape)
    replace("Split", 18, _Split)
    replace("NonZero", 13, _NonZero)
    replace("GridSample", 16, _GridSample)
    replace("Cast", 13, _cast)
    replace("Cast", 9, _cast)
    for operator in (QUANTIZE, DEQUANTIZE):
        converters[registry.OperationDescription(onnx.defs.ONNX_DOMAIN, operator, 10)] = _half_of_pair
    for operator in _REDUCTIONS:
        replace(operator, 18, _Reduce)

    # Most other revisions only add data types. Each converted graph is checked against ONNX Runtime,
    # which catches the exceptions.
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
        known = [key for key in converters if key[:2] == (schema.domain, schema.name)]
        if known and (newest := max(known)).version < schema.since_version:
            converters[newest._replace(version=schema.since_version)] = converters[newest]
