"""The guard's network, and its ONNX form."""

from typing import Any

import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_weights

from edge_runner.core import Size
from edge_runner.models import input_shape

STRIDE = 8
_LONGEST_SIDE, _SHORTEST_SIDE = 320, 32
# Channels, stride and dilation. A cell sees about 130 px.
_LAYERS = ((16, 2, 1), (24, 2, 1), (32, 2, 1), (32, 1, 1), (32, 1, 2), (32, 1, 4))
_PIXEL_MEAN = 0.5
_LEAST_VARIANCE = 1e-3
_FIRST_LOGIT = -3.0
_OPSET, _IR_VERSION = 13, 7


def guard_size(frame: Size) -> Size:
    """The model's frame, reduced so that the guard's cost does not grow with it."""
    factor = min(1, _LONGEST_SIDE / max(frame))
    return Size(*(max(_SHORTEST_SIDE, STRIDE * round(side * factor / STRIDE)) for side in frame))


def whitening(frames: Tensor) -> Tensor:
    """Evens out the variances of 3×3 pieces. Brightness would drown the fine colour that marks a patch."""
    pieces = functional.unfold(frames, 3, stride=3).transpose(0, 1).flatten(1)
    variances, axes = torch.linalg.eigh(torch.cov(pieces.double().cpu()))
    matrix: Tensor = axes @ torch.diag((variances + _LEAST_VARIANCE).rsqrt()) @ axes.T
    return matrix.to(frames)


class GuardNetwork(nn.Module):
    """The first layer learns on whitened pieces. That and the norms are folded into the file's weights."""

    def __init__(self, whitening: Tensor, seed: int) -> None:
        super().__init__()
        self._whitening, random, channels = whitening, torch.Generator().manual_seed(seed), 3
        self._layers: list[tuple[nn.Conv2d, nn.BatchNorm2d]] = []
        for width, stride, dilation in _LAYERS:
            layer = nn.Conv2d(channels, width, 3, stride, dilation, dilation, bias=False)
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu", generator=random)
            self._layers.append((layer, nn.BatchNorm2d(channels := width)))
        self.hidden = nn.ModuleList(module for pair in self._layers for module in pair)
        self.last = nn.Conv2d(channels, 2, 1)
        nn.init.normal_(self.last.weight, std=0.1, generator=random)
        self.last.bias = nn.Parameter(torch.full((2,), _FIRST_LOGIT))

    def forward(self, frames: Tensor) -> Tensor:
        values = frames - _PIXEL_MEAN
        for layer, norm in self._layers:
            values = functional.conv2d(
                values, self._weight(layer), None, layer.stride, layer.padding, layer.dilation
            )
            values = norm(values).relu_()
        logits: Tensor = self.last(values)
        return logits

    def to_onnx(self, size: Size) -> onnx.ModelProto:
        tensors = {"mean": torch.tensor(_PIXEL_MEAN)}
        nodes = [helper.make_node("Sub", ["images", "mean"], ["centred"])]

        def convolve(name: str, layer: nn.Conv2d, weight: Tensor, bias: Tensor) -> None:
            tensors.update(own := {f"{name}.weight": weight, f"{name}.bias": bias})
            shape: dict[str, Any] = {
                "strides": layer.stride,
                "dilations": layer.dilation,
                "pads": 2 * layer.padding,
            }
            nodes.append(helper.make_node("Conv", [*nodes[-1].output, *own], [name], **shape))

        for number, (layer, norm) in enumerate(self._layers):
            stored = norm.state_dict()
            moments = stored["running_mean"], stored["running_var"]
            folded = fuse_conv_bn_weights(
                self._weight(layer), None, *moments, norm.eps, norm.weight, norm.bias
            )
            convolve(f"convolution{number}", layer, *folded)
            nodes.append(helper.make_node("Relu", nodes[-1].output, [f"features{number}"]))
        convolve("logits", self.last, *self.last.parameters())
        cells = (1, 2, size.height // STRIDE, size.width // STRIDE)
        graph = helper.make_graph(
            nodes,
            "guard",
            [helper.make_tensor_value_info("images", TensorProto.FLOAT, input_shape(size))],
            [helper.make_tensor_value_info("logits", TensorProto.FLOAT, cells)],
            [numpy_helper.from_array(each.detach().cpu().numpy(), name) for name, each in tensors.items()],
        )
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION
        )

    def _weight(self, layer: nn.Conv2d) -> Tensor:
        if layer is not self._layers[0][0]:
            return layer.weight
        return (layer.weight.flatten(1) @ self._whitening).view(layer.weight.shape)
