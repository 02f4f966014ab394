"""Gives a described graph the input and outputs that the converter and the objectives expect."""

import copy

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, fx

from edge_runner.models import Head, ModelSpec, input_shape, mask_shape
from host_trainer.victims.onnx_graph import initializers, refill


def adapt_ports(graph: onnx.GraphProto, spec: ModelSpec, head: Head) -> None:
    """It then takes one batch of floats, and gives only the outputs that are read, in their order."""
    weights, axes = initializers(graph).keys(), spec.preprocessing.axes
    image, *masks = (item for item in graph.input if item.name not in weights)
    for mask in masks:
        declared = mask.type.tensor_type
        shape = mask_shape([side.dim_value for side in declared.shape.dim], input_shape(spec.size))
        ones = np.ones(shape, helper.tensor_dtype_to_np_dtype(declared.elem_type))
        graph.initializer.append(numpy_helper.from_array(ones, mask.name))
    kind = image.type.tensor_type.elem_type
    if spec.preprocessing.is_uint8:
        # Bytes carry no gradient. The graph casts them to floats itself.
        kind = image.type.tensor_type.elem_type = TensorProto.FLOAT
        del graph.value_info[:]
    if "n" not in axes:
        batch, first = f"{image.name}/batch", f"{image.name}/first"
        graph.initializer.append(numpy_helper.from_array(np.array(0, np.int64), first))
        graph.node.insert(0, helper.make_node("Gather", [batch, first], [image.name]))
        image = helper.make_tensor_value_info(batch, kind, (1, *input_shape(spec.size, axes=axes)))
    for node in graph.node:
        # PyTorch exports a filter on rows so, and the converter would wrap the one part in a tuple.
        if node.op_type == "Split" and len(node.output) == 1:
            node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output))
    refill(graph.input, [image])
    outputs = {output.name: output for output in graph.output}
    refill(graph.output, [outputs[name] for name in head.outputs])


def as_one_table(graph: fx.GraphModule, spec: ModelSpec) -> fx.GraphModule:
    """A copy whose lists of boxes, scores and labels are joined as an end-to-end graph's output is."""

    def joined(outputs: list[Tensor]) -> Tensor:
        # A frame without detections still has a row, so that an objective has something to take the best of.
        return torch.nn.functional.pad(torch.cat(spec.split(outputs), -1), (0, 0, 0, 1))

    table = copy.deepcopy(graph)
    output = table.graph.output_node()
    with table.graph.inserting_before(output):
        output.args = (table.graph.call_function(joined, output.args),)
    table.recompile()
    return table
