"""From an ONNX graph to a PyTorch module, by onnx2torch."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import onnx
import onnx2torch
import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from host_trainer.victims.onnx_dynamic import restore_float_layers
from host_trainer.victims.onnx_operators import register_newer_operators
from host_trainer.victims.onnx_rounding import ToDynamicGrid, activation_pairs, dequantize_weights

# Their inputs after the first are sizes and axes, which PyTorch needs as Python numbers.
_SHAPED_BY_INPUTS = (
    *("Reshape", "Split", "Slice", "Resize", "Squeeze", "Unsqueeze"),
    *("Expand", "Tile", "Pad", "TopK", "Reduce", "Clip"),
)


class WithConstants(nn.Module):
    """Keeps them on the host. Reading them back from a GPU would make every step wait for it."""

    def __init__(self, operator: nn.Module, constants: Sequence[Tensor], named: dict[str, Tensor]) -> None:
        super().__init__()
        self.operator, self.constants, self._named = operator, constants, named

    def forward(self, values: Tensor) -> object:
        return self.operator(values, *self.constants, **self._named)


def convert(model: onnx.ModelProto) -> fx.GraphModule:
    """The module gives the graph's outputs in order, in FP32. `model` is used up."""
    register_newer_operators()
    if rounded := restore_float_layers(model.graph):
        activation_pairs(model.graph)  # Refuses what still computes on integers.
    dequantize_weights(model.graph)
    for index, node in enumerate(model.graph.node):
        if node.op_type == "Clip":
            _spell_out_one_sided(node)
        node.name = f"{node.op_type}_{index}"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module: fx.GraphModule = onnx2torch.convert(_ending_in_identities(model)).float()
    for node in model.graph.node:
        if node.output[0] in rounded:
            module.set_submodule(node.name, ToDynamicGrid(rounded[node.output[0]]), strict=True)
    for step in list(module.graph.nodes):
        if step.op == "call_module" and str(step.target).startswith(_SHAPED_BY_INPUTS):
            _bind_constants(module, step)
        elif step.op == "call_module" and str(step.target).startswith("Mul_"):
            _fuse_silu(module, step)
    module.recompile()
    return module.eval()


def _spell_out_one_sided(clip: onnx.NodeProto) -> None:
    """onnx2torch does not know that an input with no name is one that was left out."""
    if len(clip.input) == 3 and list(clip.input).count("") == 1:
        clip.op_type = "Max" if clip.input[1] else "Min"
        clip.input.remove("")


def _ending_in_identities(model: onnx.ModelProto) -> onnx.ModelProto:
    """onnx2torch returns all that an output's node gives, which for a Split is too much."""
    splits = {name for node in model.graph.node if len(node.output) > 1 for name in node.output}
    for output in model.graph.output:
        if output.name in splits:
            model.graph.node.append(onnx.helper.make_node("Identity", [output.name], [f"{output.name}/out"]))
            output.name += "/out"
    return model


def _bind_constants(module: fx.GraphModule, step: fx.Node) -> None:
    def value(node: object) -> Tensor:
        assert isinstance(node, fx.Node)
        return module.get_buffer(str(node.target))

    rest = [*step.args[1:], *step.kwargs.values()]
    if rest and all(isinstance(node, fx.Node) and node.op == "get_attr" for node in rest):
        name = str(step.target)
        named = {key: value(node) for key, node in step.kwargs.items()}
        setattr(module, name, WithConstants(module.get_submodule(name), [*map(value, step.args[1:])], named))
        step.args, step.kwargs = step.args[:1], {}


def _fuse_silu(module: fx.GraphModule, product: fx.Node) -> None:
    """ONNX spells it x·sigmoid(x), which costs two more passes over memory each way."""
    for values, gate in (product.args, product.args[::-1]):
        if isinstance(gate, fx.Node) and str(gate.target).startswith("Sigmoid_") and gate.args == (values,):
            product.op, product.target, product.args = "call_function", functional.silu, (values,)
            if not gate.users:
                module.graph.erase_node(gate)
            return


def call(module: Callable[[Tensor], Any], frames: Tensor) -> tuple[Tensor, ...]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="onnx2torch|torch.utils._device")
        # Constants that the graph makes on the fly must land beside the frames.
        with nullcontext() if frames.is_cpu else torch.device(frames.device):
            outputs = module(frames)
    return tuple(outputs) if isinstance(outputs, list | tuple) else (outputs,)
