"""Tells the body of a graph, which a lower precision suits, from its box decoding, which none does."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from edge_runner.core import Pixels
from edge_runner.models import Floats, Preprocessing, mask_shape
from edge_runner.runtimes import to_batch
from host_trainer.victims import initializers

WEIGHTED_OPERATORS = ("Conv", "MatMul", "Gemm")

# YOLO's distribution decoding is a tiny convolution, and the real last layers lie behind it.
_MAX_DECODING_WEIGHTS = 64


class Frames(NamedTuple):
    pixels: Sequence[Pixels]
    preprocessing: Preprocessing

    def feeds(self, graph: onnx.GraphProto, *more: Pixels) -> Iterator[dict[str, Floats]]:
        """What a session of `graph` takes for each frame."""
        weights = initializers(graph).keys()
        image, *masks = (item for item in graph.input if item.name not in weights)
        for frame in (*self.pixels, *more):
            batch = to_batch(frame, self.preprocessing)
            yield {image.name: batch, **{mask.name: _ones(mask, batch.shape) for mask in masks}}


def _ones(mask: onnx.ValueInfoProto, image: Sequence[int]) -> Floats:
    declared = mask.type.tensor_type
    shape = mask_shape([side.dim_value for side in declared.shape.dim], image)
    return np.ones(shape, onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type))


def name_nodes(graph: onnx.GraphProto) -> None:
    """Nodes are chosen by name, and names are optional."""
    for index, node in enumerate(graph.node):
        node.name = f"{node.name or node.op_type}_{index}"


def readers_of(graph: onnx.GraphProto) -> dict[str, list[onnx.NodeProto]]:
    readers = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)
    return readers


def replace_weights(graph: onnx.GraphProto, node: onnx.NodeProto, by_input: Mapping[int, Floats]) -> None:
    """Under new names, as other nodes may share the old ones."""
    for index, values in by_input.items():
        name = f"{node.name}.input_{index}"
        graph.initializer.append(numpy_helper.from_array(values, name))
        node.input[index : index + 1] = [name]


def weight_counts(graph: onnx.GraphProto) -> dict[str, int]:
    """Of each layer that has weights, by its node's name."""
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    return {
        node.name: sizes[node.input[1]]
        for node in graph.node
        if node.op_type in WEIGHTED_OPERATORS and node.input[1] in sizes
    }


def is_depthwise(node: onnx.NodeProto, weights: onnx.TensorProto) -> bool:
    groups = next((item.i for item in node.attribute if item.name == "group"), 1)
    return node.op_type == "Conv" and groups > 1 and weights.dims[1] == 1


def last_layers_and_decoding(graph: onnx.GraphProto, *also: str) -> tuple[set[str], set[str]]:
    """The last layer with weights on each path to an output or to `also`, and the nodes that follow those."""
    weights = weight_counts(graph)
    producers = {output: node for node in graph.node for output in node.output}
    layers: set[str] = set()
    decoding: set[str] = set()
    pending = [*(output.name for output in graph.output), *also]
    while pending:
        node = producers.get(pending.pop())
        if node is None or node.name in decoding or node.op_type == "Shape":
            continue
        if node.name in weights and (node.op_type != "Conv" or weights[node.name] > _MAX_DECODING_WEIGHTS):
            layers.add(node.name)
        else:
            decoding.add(node.name)
            pending.extend(node.input)
    return layers, decoding
