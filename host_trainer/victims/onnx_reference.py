"""Runs a graph in ONNX Runtime and in PyTorch so that the two can be compared closely.

One value that rounds the other way moves all after it. So fixed grids are left out on both sides, and after
each dynamic grid the copy is checked and then goes on from the file's own values.
"""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from edge_runner.models import Outputs
from edge_runner.runtimes import CPU_PROVIDER, input_dtype, open_session
from host_trainer.victims.onnx_conversion import call
from host_trainer.victims.onnx_dynamic import FLOAT_LAYERS, dynamic_quantizers
from host_trainer.victims.onnx_graph import initializers
from host_trainer.victims.onnx_rounding import Rounding, ToDynamicGrid, activation_pairs

_MEAN_ERROR_IN_LEVELS = 0.1


@dataclass(frozen=True)
class Reference:
    """What ONNX Runtime makes of one frame."""

    frame: Tensor
    outputs: Outputs
    grids: dict[str, list[Tensor]]
    """The integers, scale and zero point of each dynamic quantizer, by the integers' name."""


def run_reference(path: Path, model: onnx.ModelProto, frames: Tensor) -> list[Reference]:
    """`model` is the file at `path`, and stays as it is."""
    quantizers = [list(node.output) for node in dynamic_quantizers(model.graph)]
    is_integer = bool(quantizers or activation_pairs(model.graph))
    with tempfile.TemporaryDirectory() as scratch:
        if is_integer:
            edited = onnx.ModelProto()
            edited.CopyFrom(model)
            (_show_dynamic_grids if quantizers else _drop_fixed_grids)(edited.graph)
            del edited.graph.value_info[:]
            onnx.save(edited, path := Path(scratch, path.name))
        # Optimised, it would round the activations of matrix products by itself.
        session = open_session(path, CPU_PROVIDER, threads=1, optimise=not is_integer)
    names, references = [output.name for output in session.get_outputs()], []
    for frame in frames.split(1):
        values = session.run(None, {session.get_inputs()[0].name: frame.numpy().astype(input_dtype(session))})
        named = dict(zip(names, values, strict=True))
        grids = {parts[0]: [torch.tensor(named[name]) for name in parts] for parts in quantizers}
        references.append(Reference(frame, values[: len(model.graph.output)], grids))
    return references


def outputs_beside(reference: Reference, graph: nn.Module) -> tuple[Tensor, ...]:
    """The copy's outputs for the same frame."""

    def follow(grid: ToDynamicGrid, _: object, ours: Tensor) -> Tensor:
        integers, scale, zero = reference.grids[grid.integers]
        theirs = (integers.float() - zero.float()) * scale
        if not (ours - theirs).abs().mean() <= _MEAN_ERROR_IN_LEVELS * scale:
            raise ValueError(f"its values differ from ONNX Runtime's at '{grid.integers}'")
        return theirs

    with torch.no_grad(), ExitStack() as stack:
        if not reference.grids:
            stack.enter_context(unrounded(graph))
        for module in graph.modules():
            if isinstance(module, ToDynamicGrid):
                stack.enter_context(module.register_forward_hook(follow))
        return call(graph, reference.frame)


@contextmanager
def unrounded(graph: nn.Module) -> Iterator[None]:
    roundings = [module for module in graph.modules() if isinstance(module, Rounding)]
    for module in roundings:
        module.is_on = False
    try:
        yield
    finally:
        for module in roundings:
            module.is_on = True


def _drop_fixed_grids(graph: onnx.GraphProto) -> None:
    for node in activation_pairs(graph):
        node.CopyFrom(onnx.helper.make_node("Identity", node.input[:1], node.output))


def _show_dynamic_grids(graph: onnx.GraphProto) -> None:
    for node in dynamic_quantizers(graph):
        graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, node.output))
    # On x86 without VNNI, sums of products with signed weights can saturate. Unsigned ones are exact.
    constants = initializers(graph)
    for index, node in enumerate(graph.node):
        weights = constants.get(node.input[1]) if node.op_type in FLOAT_LAYERS else None
        if weights and weights.data_type == onnx.TensorProto.INT8:
            node.input.extend([""] * (4 - len(node.input)))
            for place in (1, 3):
                signed = numpy_helper.to_array(constants[node.input[place]]) if node.input[place] else 0
                unsigned = np.asarray(np.add(signed, 128, dtype=np.int16), np.uint8)
                node.input[place] = f"unsigned_{index}_{place}"
                graph.initializer.append(numpy_helper.from_array(unsigned, node.input[place]))
