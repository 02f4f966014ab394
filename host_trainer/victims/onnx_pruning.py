"""Cuts the other classes out of a YOLOv5 head, which spends a seventh of the network's time on them."""

import copy

import torch
from torch import Tensor, fx, nn

from host_trainer.victims.onnx_conversion import WithConstants, call

_BOX_AND_OBJECTNESS = 5


def for_one_class(graph: fx.GraphModule, classes: int, kept: int, frames: Tensor) -> fx.GraphModule | None:
    """A copy whose table has six columns, or None if that does not give the same values on `frames`."""
    pruned, width = copy.deepcopy(graph), _BOX_AND_OBJECTNESS + classes
    columns = [*range(_BOX_AND_OBJECTNESS), _BOX_AND_OBJECTNESS + kept]
    layers, decoding = head_of(pruned)
    try:
        for layer in layers:
            rows = torch.arange(layer.out_channels).view(-1, width)[:, columns].flatten()
            for parameter in layer.parameters():
                parameter.data = parameter.data[rows]
            layer.out_channels = len(rows)
        for operator in decoding:
            # Sizes that count all columns, or the objectness and the classes.
            operator.constants = [
                sizes.where((sizes != width) & (sizes != 1 + classes), sizes - (classes - 1))
                for sizes in operator.constants
            ]
        with torch.no_grad():
            found, expected = call(pruned, frames)[0], call(graph, frames)[0][..., columns]
    except (RuntimeError, IndexError, ValueError):
        return None
    is_same = found.shape == expected.shape and torch.allclose(found, expected, rtol=1e-3, atol=1e-5)
    return pruned if is_same else None


def head_of(graph: fx.GraphModule) -> tuple[list[nn.Conv2d], list[WithConstants]]:
    """The last convolutions, and the operators after them that have sizes."""
    layers, decoding = [], []
    wanted = set(list(graph.graph.nodes)[-1].all_input_nodes)
    for node in reversed(graph.graph.nodes):
        if node not in wanted:
            continue
        module = graph.get_submodule(str(node.target)) if node.op == "call_module" else None
        if isinstance(module, nn.Conv2d):
            layers.append(module)
            continue
        if isinstance(module, WithConstants):
            decoding.append(module)
        wanted.update(node.all_input_nodes)
    return layers, decoding
