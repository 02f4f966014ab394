"""Writes trained weights back into the user's own ONNX graph, and changes nothing else in it."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from edge_runner.models import Floats
from host_trainer.victims.onnx_dynamic import stored_name
from host_trainer.victims.onnx_graph import initializers
from host_trainer.victims.onnx_rounding import DEQUANTIZE, QUANTIZE

_PASS_WEIGHTS_ON = (DEQUANTIZE, QUANTIZE, "Cast", "Identity")


def stored_tensors(graph: onnx.GraphProto, inputs: Mapping[str, str]) -> dict[str, onnx.TensorProto]:
    """For each parameter, given the input of its converted layer, the tensor of `graph` that holds it.

    One that several layers share is left out, as is an integer bias, whose scale is another tensor's.
    """
    tensors, makers = initializers(graph), {name: node for node in graph.node for name in node.output}
    tensors |= {name: node.attribute[0].t for name, node in makers.items() if node.op_type == "Constant"}
    reads = Counter(name for node in graph.node for name in node.input)
    found = {}
    for parameter, name in inputs.items():
        name = stored_name(name)
        while reads[name] == 1 and name in makers and makers[name].op_type in _PASS_WEIGHTS_ON:
            name = makers[name].input[0]
        if reads[name] == 1 and name in tensors and tensors[name].data_type != onnx.TensorProto.INT32:
            found[parameter] = tensors[name]
    return found


def overwrite(tensor: onnx.TensorProto, before: Floats, after: Floats) -> None:
    """`before` is what the tensor stands for now. Integers stay on their grid."""
    stored = numpy_helper.to_array(tensor)
    values = after if stored.dtype.kind == "f" else _on_grid(stored, before, after)
    tensor.CopyFrom(numpy_helper.from_array(values.reshape(stored.shape).astype(stored.dtype), tensor.name))


def _on_grid(integers: NDArray[Any], before: Floats, after: Floats) -> NDArray[Any]:
    levels, old, new = (each.reshape(len(integers), -1).astype(float) for each in (integers, before, after))
    spans = np.ptp(old, axis=1, keepdims=True)
    levels_per_unit = np.ptp(levels, axis=1, keepdims=True) / np.where(spans > 0, spans, np.inf)
    # A file that uses only seven bits does so to keep a kernel from overflowing.
    moved: NDArray[Any] = np.rint(levels + (new - old) * levels_per_unit).clip(levels.min(), levels.max())
    return moved
