"""Loads an ONNX file in the form that the converter and the quantizer both expect."""

from pathlib import Path

import onnx


def load_with_plain_weights(path: Path) -> onnx.ModelProto:
    """Every weight becomes an initializer. Exporters leave some as Constant nodes or behind an Identity."""
    model = onnx.load(path)
    graph = model.graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    outputs = {output.name for output in graph.output}
    replaced = []
    for index, node in enumerate(graph.node):
        value = None
        if node.op_type == "Identity":
            value = tensors.get(node.input[0])
        elif node.op_type == "Constant" and node.attribute[0].name == "value":
            value = node.attribute[0].t
        if value is not None and node.output[0] not in outputs:
            tensors[node.output[0]] = copy = graph.initializer.add()
            copy.CopyFrom(value)
            copy.name = node.output[0]
            replaced.append(index)
    for index in reversed(replaced):
        del graph.node[index]
    return model
