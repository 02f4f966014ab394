"""A guard as an attacker trains through it: the same pixels, and a loss for raising its alarm."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_runner.core import GRAY_LEVEL, Size
from edge_runner.defences import ALARM, MASK, Guard

# Rounding to bytes and other images must not undo the silence.
_QUIET_MARGIN = 2.0
_QUIET_WEIGHT = 1.0


def guard_network(guard: Guard, device: torch.device) -> nn.Module:
    # Only this needs onnx and onnx2torch.
    from host_trainer.victims.onnx_conversion import convert
    from host_trainer.victims.onnx_graph import load_with_plain_weights

    return convert(load_with_plain_weights(guard.path)).requires_grad_(False).to(device)


def at_size(images: Tensor, size: Size) -> Tensor:
    if images.shape[-2:] == size[::-1]:
        return images
    return functional.interpolate(images, size[::-1], mode="bilinear", antialias=True)


def through_guard(network: nn.Module, size: Size, images: Tensor) -> tuple[Tensor, Tensor]:
    """What the model is shown of `images`, and for each a loss that is near 0 while the guard is quiet.

    Gray pixels have no gradient, so they pass on the model's as if they were the patch's own.
    """
    logits = network(at_size(images, size))
    alarms = logits[:, ALARM].flatten(1)
    enlarged = functional.interpolate(logits[:, [MASK]].detach(), images.shape[-2:], mode="bilinear")
    is_grayed = (enlarged > 0) & (alarms.amax(dim=1) > 0)[:, None, None, None]
    shown = images + is_grayed * (GRAY_LEVEL / 255 - images).detach()
    return shown, _QUIET_WEIGHT * functional.softplus(alarms.logsumexp(dim=1) + _QUIET_MARGIN)
