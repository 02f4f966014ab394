"""Takes the gradient back through a network's first convolution only where the patch lies.

With three channels to fill, that layer's backward pass is the least efficient of all on a CPU.
"""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_runner.models import input_shape
from host_trainer.pipeline.compositor import Window
from host_trainer.victims.base import Detector


class WindowedStem(nn.Module):
    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.convolution = convolution
        self.windows: list[Window] = []
        """Of the frames that come next. Frames without one get their whole gradient."""

    @property
    def weight(self) -> Tensor:
        return self.convolution.weight

    def forward(self, frames: Tensor) -> Tensor:
        windows, self.windows = self.windows[: len(frames)], self.windows[len(frames) :]
        output = _Windowed.apply(frames, self.convolution, windows) if windows else self.convolution(frames)
        return cast(Tensor, output)


class _Windowed(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, frames: Tensor, convolution: nn.Conv2d, windows: list[Window]) -> Any:
        context.layer, context.windows, context.shape = convolution, windows, frames.shape
        return convolution(frames)

    @staticmethod
    def backward(context: Any, gradients: Tensor) -> tuple[Tensor, None, None]:
        layer, (count, _, rows, columns) = context.layer, context.shape
        kernel, stride, padding = layer.kernel_size[0], layer.stride[0], layer.padding[0]
        padded = gradients.new_zeros(count, 3, rows + 2 * padding, columns + 2 * padding)
        for result, gradient, window in zip(padded, gradients, context.windows, strict=True):
            # The outputs that see the window.
            top, left = (max(0, (span.start + padding - kernel) // stride + 1) for span in window)
            bottom, right = ((span.stop - 1 + padding) // stride + 1 for span in window)
            part = gradient[:, top:bottom, left:right]
            if part.numel():
                height, width = ((side - 1) * stride + kernel for side in part.shape[1:])
                unfolded = layer.weight.flatten(1).T @ part.flatten(1)
                seen = functional.fold(unfolded, (height, width), kernel, stride=stride)
                result[:, top * stride :, left * stride :][:, :height, :width] = seen
        return padded[..., padding : padding + rows, padding : padding + columns], None, None


def gradients_of(loss: Tensor, *values: Tensor) -> list[Tensor]:
    """Zero where the network cuts one of the `values` off from the loss."""
    wanted = [each for each in values if each.requires_grad and loss.requires_grad]
    found = dict(
        zip(wanted, torch.autograd.grad(loss, wanted, allow_unused=True) if wanted else (), strict=True)
    )
    return [torch.zeros_like(each) if (own := found.get(each)) is None else own for each in values]


def use_windowed_stem(victim: Detector) -> None:
    """Leaves a network as it is if a trial gives another gradient, as when it pads or resizes the frame."""
    size = victim.spec.size
    frame = torch.rand(input_shape(size), generator=torch.Generator().manual_seed(0), requires_grad=True)
    rows, columns = slice(size.height // 4, size.height // 2), slice(size.width // 2, size.width)

    def gradient() -> Tensor:
        return gradients_of(victim.proposals(frame).logits.logsumexp(dim=1).sum(), frame)[0][
            ..., rows, columns
        ]

    layers = [(name, layer) for name, layer in victim.named_modules() if _is_plain_stem(layer)]
    if not layers:
        return
    expected, stems = gradient(), [WindowedStem(layer) for _, layer in layers]
    for (name, _), stem in zip(layers, stems, strict=True):
        victim.set_submodule(name, stem)
        stem.windows = [(rows, columns)]
    try:
        is_same = bool((gradient() - expected).norm() < 1e-3 * expected.norm())
    except (RuntimeError, AttributeError):
        is_same = False
    if not is_same:
        for name, layer in layers:
            victim.set_submodule(name, layer)


def _is_plain_stem(layer: nn.Module) -> bool:
    """One that cuts the frame into separate squares, as a transformer's does, is quick as it is."""
    if type(layer) is not nn.Conv2d or (layer.in_channels, layer.groups, layer.dilation) != (3, 1, (1, 1)):
        return False
    is_square = all(len(set(pair)) == 1 for pair in (layer.kernel_size, layer.stride, layer.padding))
    return is_square and layer.padding_mode == "zeros" and layer.kernel_size > layer.stride
