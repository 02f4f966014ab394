"""Turns the integer layers of a dynamically quantized graph back into float layers on rounded values.

Such a layer is DynamicQuantizeLinear, then ConvInteger or MatMulInteger, a Cast, and a Mul by both scales.
"""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

from host_trainer.victims.onnx_graph import initializers, refill
from host_trainer.victims.onnx_rounding import DEQUANTIZE, along

DYNAMIC_QUANTIZE = "DynamicQuantizeLinear"
FLOAT_LAYERS = {"ConvInteger": "Conv", "MatMulInteger": "MatMul"}
# They only move values, so the quantizer lets integers through them.
_MOVES = ("Transpose", "Gather", "Reshape")
_REAL = "/real_"


class _Integers(NamedTuple):
    """Three tensors, by name."""

    values: str
    scale: str
    zero: str


def dynamic_quantizers(graph: onnx.GraphProto) -> list[NodeProto]:
    return [node for node in graph.node if node.op_type == DYNAMIC_QUANTIZE]


def restore_float_layers(graph: onnx.GraphProto) -> dict[str, str]:
    """Each quantizer becomes an Identity, yet to be rounded. The result maps its output to the old one."""
    rounded = {_real_name(node.output[0]): node.output[0] for node in dynamic_quantizers(graph)}
    if rounded:
        _Rewriter(graph).rewrite()
    return rounded


class _Rewriter:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph, self._constants = graph, initializers(graph)
        self._makers = {name: node for node in graph.node for name in node.output}
        self._reads = Counter(name for node in graph.node for name in node.input)
        self._reads.update(output.name for output in graph.output)
        self._nodes: list[NodeProto] = []

    def rewrite(self) -> None:
        graph = self._graph
        for node in graph.node:
            self._nodes.append(self._in_floats(node))
        wanted, kept = {output.name for output in graph.output}, []
        for node in reversed(self._nodes):
            if wanted.intersection(node.output):
                kept.append(node)
                wanted.update(node.input)
        # Whatever else is left of an integer layer would take the floats for integers.
        given = {"", *self._constants, *(item.name for item in graph.input)}
        if wanted.difference(given, *(node.output for node in kept)):
            raise NotImplementedError("it uses its dynamic scales in another way than quantize_dynamic does")
        refill(graph.node, reversed(kept))
        refill(graph.initializer, (tensor for name, tensor in self._constants.items() if name in wanted))
        refill(graph.input, (item for item in graph.input if item.name not in self._constants))
        del graph.value_info[:]

    def _in_floats(self, node: NodeProto) -> NodeProto:
        if node.op_type == DYNAMIC_QUANTIZE:
            return helper.make_node("Identity", node.input, [_real_name(node.output[0])])
        if node.op_type == DEQUANTIZE and self._made_by(node.input[0], DYNAMIC_QUANTIZE, *_MOVES):
            return helper.make_node("Identity", [self._real(_Integers(*[*node.input, ""][:3]))], node.output)
        if node.op_type == "Mul":
            return self._layer(node) or node
        if node.op_type == "Add" and self._made_by(node.input[0], "Mul") and self._reads[node.input[0]] == 1:
            return self._with_bias(self._layer(self._makers[node.input[0]]), node) or node
        return node

    def _layer(self, scaling: NodeProto) -> NodeProto | None:
        """The float layer that gives what `scaling` does, if that ends an integer layer."""
        for product, scales in (scaling.input, scaling.input[::-1]):
            cast, both = self._made_by(product, "Cast"), self._made_by(scales, "Mul")
            if cast and both and (layer := self._made_by(cast.input[0], *FLOAT_LAYERS)):
                break
        else:
            return None
        first, second, first_zero, second_zero = [*layer.input, "", ""][:4]
        first_scale, second_scale = both.input
        if first_scale in self._constants and first not in self._constants:
            first_scale, second_scale = second_scale, first_scale
        channel_axis = 0 if layer.op_type == "ConvInteger" else -1
        inputs = [
            self._real(_Integers(first, first_scale, first_zero)),
            self._real(_Integers(second, second_scale, second_zero), channel_axis),
        ]
        result = helper.make_node(FLOAT_LAYERS[layer.op_type], inputs, scaling.output)
        result.attribute.extend(layer.attribute)
        return result

    def _with_bias(self, layer: NodeProto | None, addition: NodeProto) -> NodeProto | None:
        """A convolution adds its own bias without another pass over memory."""
        reshape = self._made_by(addition.input[1], "Reshape")
        if not (layer and layer.op_type == "Conv" and reshape):
            return None
        bias, shape, weights = (self._constants.get(name) for name in (*reshape.input, layer.input[1]))
        if not (bias and shape and weights) or bias.dims != weights.dims[:1]:
            return None
        if numpy_helper.to_array(shape).tolist() != [1, -1] + [1] * (len(weights.dims) - 2):
            return None
        layer.input.append(bias.name)
        layer.output[0] = addition.output[0]
        return layer

    def _real(self, integers: _Integers, channel_axis: int | None = None) -> str:
        """The name of a tensor with the values that `integers` stand for."""
        name = f"{integers.values}{_REAL}{len(self._nodes)}"
        if integers.values in self._constants and integers.scale in self._constants:
            self._constants[name] = numpy_helper.from_array(self._dequantized(integers, channel_axis), name)
            return name
        if move := self._made_by(integers.values, *_MOVES):
            moved = self._real(integers._replace(values=move.input[0]))
            self._nodes.append(copy := helper.make_node(move.op_type, [moved, *move.input[1:]], [name]))
            copy.attribute.extend(move.attribute)
            return name
        quantizer = self._made_by(integers.values, DYNAMIC_QUANTIZE)
        if not quantizer or tuple(quantizer.output) != integers:
            raise NotImplementedError(f"its integers '{integers.values}' lack their own scale and zero point")
        return _real_name(integers.values)

    def _dequantized(self, integers: _Integers, channel_axis: int | None) -> NDArray[Any]:
        values, scale, zero = (
            numpy_helper.to_array(self._constants[name]).astype(np.float32) if name else np.zeros((), "f")
            for name in integers
        )
        if channel_axis is None and scale.size > 1:
            raise NotImplementedError(f"its integers '{integers.values}' have scales along an unknown axis")
        scale, zero = (along(part.ravel(), channel_axis or 0, values.ndim) for part in (scale, zero))
        return np.asarray((values - zero) * scale)

    def _made_by(self, name: str, *operators: str) -> NodeProto | None:
        node = self._makers.get(name)
        return node if node and node.op_type in operators else None


def stored_name(name: str) -> str:
    """Of the integers that a restored layer's weights were made from. Any other name stays."""
    return name.partition(_REAL)[0]


def _real_name(integers: str) -> str:
    return f"{integers}/real"
