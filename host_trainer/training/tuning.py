"""Ways to run a victim more quickly. They change its rounding, and nothing else."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from edge_runner.core import InputError, first_line
from host_trainer.attacks.gradients import is_out_of_memory
from host_trainer.victims.attacked import Attacked
from host_trainer.victims.base import Detector, Proposals
from host_trainer.victims.loading import Victim
from host_trainer.victims.stem import use_windowed_stem

Propose = Callable[[Tensor], Proposals]

_NORM_EPSILON = 1e-5


@dataclass(frozen=True)
class Tuning:
    autocast: bool = False
    compile: bool = False

    def check(self, attacked: Attacked) -> None:
        for flag, is_set in (("--autocast", self.autocast), ("--compile", self.compile)):
            if is_set and attacked.model.kind == "vlm":
                raise InputError(f"{flag} is for detectors, and {attacked.label} is a VLM. Drop it.")
        if self.autocast and attacked.record.build_sha256:
            raise InputError(
                f"--autocast would hide the rounding of {attacked.label} under its own. Drop it."
            )

    def apply(self, victim: Victim, device: torch.device) -> None:
        """Only `proposals` is wrapped, so held-out images are still scored in FP32."""
        if not isinstance(victim, Detector):
            return
        fold_frozen_norms(victim)
        use_channels_last(victim)
        if device.type == "cpu" and not (self.autocast or self.compile):
            use_windowed_stem(victim)
        propose: Propose = victim.proposals
        if self.autocast:
            propose = _in_bf16(propose, device)
        if self.compile:
            propose = _compiled(propose)
        victim.proposals = propose  # type: ignore[method-assign, assignment]


def fold_frozen_norms(victim: nn.Module) -> None:
    """Into the convolution before each, which saves DETR two passes over every feature map."""
    for block in list(victim.modules()):
        for (_, before), (name, norm) in pairwise(list(block.named_children())):
            if isinstance(before, nn.Conv2d) and type(norm).__name__ == "DetrFrozenBatchNorm2d":
                stored = norm.state_dict()
                mean, variance = stored["running_mean"], stored["running_var"]
                before.weight, before.bias = fuse_conv_bn_weights(
                    before.weight,
                    before.bias,
                    mean,
                    variance,
                    _NORM_EPSILON,
                    stored["weight"],
                    stored["bias"],
                )
                block.set_submodule(name, nn.Identity())
    victim.requires_grad_(False)


def use_channels_last(victim: nn.Module) -> None:
    """A convolution's output follows the layout of its weights."""
    for module in victim.modules():
        if isinstance(module, nn.Conv2d):
            module.weight.data = module.weight.data.to(memory_format=torch.channels_last)


def _in_bf16(propose: Propose, device: torch.device) -> Propose:
    """Unlike FP16, it holds small gradients without a loss scale, which the host would have to watch."""
    if device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        raise InputError(f"--autocast needs bf16, which {torch.cuda.get_device_name(device)} lacks. Drop it.")

    def in_bf16(frames: Tensor) -> Proposals:
        with torch.autocast(device.type, torch.bfloat16):
            found = propose(frames)
        rival = None if found.rival_class is None else found.rival_class.float()
        return Proposals(found.logits.float(), found.boxes.float(), rival)

    return in_bf16


def _compiled(propose: Propose) -> Propose:
    quick = torch.compile(propose)

    def compiled(frames: Tensor) -> Proposals:
        try:
            return quick(frames)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            raise InputError(f"torch.compile failed ({first_line(error)}). Drop --compile.") from error

    return compiled
