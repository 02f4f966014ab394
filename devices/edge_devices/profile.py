"""A profile says where each runtime computes and which build is the default."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Int8Layout = Literal["cpu", "tensorrt"]

_FOLDER = Path(__file__).with_name("profiles")


@dataclass(frozen=True)
class Profile:
    name: str
    description: str
    onnx_provider: str
    torch_device: str
    default_build: dict[str, str]
    gpu_offload: bool = False
    """Whether llama.cpp must run on the GPU."""
    soc: str | None = None
    """What the device tree must name. None for a profile that fits any machine."""
    memory_mb: dict[str, int] = field(default_factory=dict)
    """Of each variant of the board."""
    int8_layout: Int8Layout = "cpu"


def builtin_profiles() -> dict[str, Profile]:
    return {
        path.stem: Profile(name=path.stem, **tomllib.loads(path.read_text(encoding="utf-8")))
        for path in sorted(_FOLDER.glob("*.toml"))
    }
