"""Picks the victim class of a model's family."""

from importlib import import_module

import torch

from edge_runner.builds import Build
from edge_runner.catalogue import YOLO_ONNX
from edge_runner.errors import InputError, first_line
from host_trainer.victims.base import Detector

# Imported on demand: each family needs another extra.
_CLASS_OF_FAMILY = {
    YOLO_ONNX: ("yolo_onnx", "YoloOnnx"),
    "detr": ("detr", "Detr"),
    "owlvit": ("owl_vit", "OwlVit"),
}


def load_victim(build: Build, device: torch.device) -> Detector:
    """Frozen and in evaluation mode."""
    module, name = _CLASS_OF_FAMILY[build.manifest.model.family]
    victim: Detector = getattr(import_module(f"{__package__}.{module}"), name)(build)
    return victim.requires_grad_(False).eval().to(device)


def torch_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"Unknown device '{name}'. Use cpu, cuda or cuda:N.") from error
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"PyTorch sees {torch.cuda.device_count()} CUDA device(s) here, so it cannot use '{name}'. "
            "Check the driver and that PyTorch is a CUDA build, or pass --device cpu."
        )
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"PyTorch cannot use '{name}' ({first_line(error)}). Pass --device cpu.") from error
    return device
