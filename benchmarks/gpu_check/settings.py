"""What every part is told."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

Findings = dict[str, Any]

PARTS = (
    *("machine", "training", "against-bare-network", "torch", "tests"),
    *("onnxruntime", "against-art", "tensorrt", "onnxruntime-tensorrt"),
)
"""In the order of running. Engines take minutes to build, so they come last."""


class UnavailableError(Exception):
    """The machine lacks what a part checks, which is no failure."""


@dataclass(frozen=True)
class Settings:
    device: str
    model: str
    data: str
    work: str
    passes: int
    images: int
    rounds: int
    batch_sizes: list[int]

    @property
    def patch(self) -> Path:
        return Path(self.work, "patch.png")
