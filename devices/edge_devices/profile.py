"""A profile says where each runtime computes and which build is the default."""

import sys
from dataclasses import dataclass
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_FOLDER = Path(__file__).with_name("profiles")


@dataclass(frozen=True)
class Profile:
    name: str
    description: str
    onnx_provider: str
    torch_device: str
    default_build: dict[str, str]


def builtin_profiles() -> dict[str, Profile]:
    return {
        path.stem: Profile(name=path.stem, **tomllib.loads(path.read_text(encoding="utf-8")))
        for path in sorted(_FOLDER.glob("*.toml"))
    }
