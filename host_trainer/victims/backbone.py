"""Reaches into a DETR's convolutional backbone, to smooth its gradient and to offset its features.

Outside `Backbone.assisted`, the network computes and differentiates exactly as before.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, cast

import torch
from torch import Tensor, nn

from host_trainer.victims.base import Detector

# The width of a ReLU's softened corner, as a share of the mean size of its inputs.
_SOFTNESS = 0.3
_SHARE_THROUGH_A_RESIDUAL_BRANCH = 0.7


class _SoftGradient(torch.autograd.Function):
    """A ReLU with the gradient of a softplus, so that units which are just off count as well."""

    @staticmethod
    def forward(context: Any, values: Tensor, sharpness: float) -> Tensor:
        context.save_for_backward(values)
        context.sharpness = sharpness
        return values.relu()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return torch.ops.aten.softplus_backward(gradient, *context.saved_tensors, context.sharpness, 20), None


class _Relu(nn.Module):
    sharpness: float | None = None

    def forward(self, values: Tensor) -> Tensor:
        if self.sharpness is None:
            return values.relu()
        return cast(Tensor, _SoftGradient.apply(values, self.sharpness))


class Backbone:
    """All up to the last convolution, whose output the transformer reads."""

    def __init__(self, victim: Detector, frames: Tensor) -> None:
        """Ordinary `frames` show how large each layer's values are."""
        layers = list(victim.named_modules())
        last = max(index for index, (_, layer) in enumerate(layers) if isinstance(layer, nn.Conv2d))
        self._output = layers[last][1]
        for name, layer in layers[:last]:
            if isinstance(layer, nn.ReLU):
                victim.set_submodule(name, _Relu())
        # The end of each branch, as timm names it.
        self._branches = [layer for name, layer in layers[:last] if name.endswith(".conv3")]
        self._sharpness: dict[_Relu, float] = {}
        self.channels, self.feature_length = 0, 0.0
        with ExitStack() as hooks, torch.no_grad():
            for layer in victim.modules():
                if isinstance(layer, _Relu):
                    hooks.enter_context(layer.register_forward_pre_hook(self._measure_relu))
            hooks.enter_context(self._output.register_forward_hook(self._measure_output))
            victim.proposals(frames)

    @contextmanager
    def assisted(self, change_features: Callable[[Tensor], Tensor]) -> Iterator[None]:
        with ExitStack() as hooks:
            for relu, sharpness in self._sharpness.items():
                relu.sharpness = sharpness
                hooks.callback(setattr, relu, "sharpness", None)
            for branch in self._branches:
                hooks.enter_context(branch.register_forward_hook(_damp_gradient))
            hooks.enter_context(self._output.register_forward_hook(lambda _, __, out: change_features(out)))
            yield

    def _measure_relu(self, relu: _Relu, inputs: tuple[Tensor]) -> None:
        self._sharpness[relu] = 1 / (_SOFTNESS * inputs[0].abs().mean().item() + 1e-12)

    def _measure_output(self, _: nn.Module, __: object, features: Tensor) -> None:
        self.channels, self.feature_length = features.shape[1], features.float().norm(dim=1).median().item()


def has_detr_backbone(victim: Detector) -> bool:
    """RT-DETR's features enter its transformer at several places, and it has not been tried."""
    is_detr = "detr" in (victim.model.family, victim.head.layout)
    return is_detr and any(isinstance(layer, nn.Conv2d) for layer in victim.modules())


def _damp_gradient(_: nn.Module, __: object, output: Tensor) -> None:
    """The shortcuts then carry more of it, which makes it less erratic (Wu et al. 2020)."""
    if output.requires_grad:
        output.register_hook(lambda gradient: gradient * _SHARE_THROUGH_A_RESIDUAL_BRANCH)
