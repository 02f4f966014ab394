"""Operators of transformers' exports that onnx2torch gets wrong, or reads only where it knows the shapes."""

import math
from functools import cache
from typing import Any

from onnx2torch.node_converters import registry
from onnx2torch.utils.common import OperationConverterResult, onnx_mapping_from_node
from torch import Tensor, nn
from torch.nn import functional

from host_trainer.victims.onnx_operators import register_newer_operators


class _Flatten(nn.Module):
    def __init__(self, node: Any) -> None:
        super().__init__()
        self.axis = node.attributes.get("axis", 1)

    def forward(self, values: Tensor) -> Tensor:
        return values.reshape(math.prod(values.shape[: self.axis]), math.prod(values.shape[self.axis :]))


class _LayerNormalization(nn.Module):
    def __init__(self, node: Any) -> None:
        super().__init__()
        self.axis, self.epsilon = node.attributes.get("axis", -1), node.attributes.get("epsilon", 1e-5)

    def forward(self, values: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
        sides = values.shape[self.axis :]
        bias = None if bias is None else bias.expand(sides)
        return functional.layer_norm(values, sides, scale.expand(sides), bias, self.epsilon)


class _CumSum(nn.Module):
    """onnx2torch sums in reverse by default."""

    def __init__(self, node: Any) -> None:
        super().__init__()
        self.is_reversed, self.is_exclusive = node.attributes.get("reverse"), node.attributes.get("exclusive")

    def forward(self, values: Tensor, axis: Tensor) -> Tensor:
        along = int(axis)
        sums = values.flip(along).cumsum(along).flip(along) if self.is_reversed else values.cumsum(along)
        return sums - values if self.is_exclusive else sums


@cache
def register_transformer_operators() -> None:
    register_newer_operators()
    modules = {"CumSum": _CumSum, "Flatten": _Flatten, "LayerNormalization": _LayerNormalization}

    def converter(node: Any, _: object) -> OperationConverterResult:
        return OperationConverterResult(modules[node.operation_type](node), onnx_mapping_from_node(node))

    converters = registry._CONVERTER_REGISTRY
    converters.update({key: converter for key in converters if key.operation_type in modules})
