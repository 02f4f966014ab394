"""Models as data."""

import sys
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import Field

from edge_runner.stored import Data

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

YOLO_ONNX = "yolo-onnx"
MIN_SIZE = 32
MAX_SIZE = 4096


class Model(Data):
    name: str
    kind: Literal["detector", "vlm"] = "detector"
    family: str
    """`yolo-onnx`, or the `model_type` of a transformers checkpoint."""
    checkpoint: str | None = None
    """A Hugging Face id. None for a user's own file or folder."""
    own_sha256: str | None = None
    """Stands in for the id of a user's own file or folder."""
    size: int = Field(ge=MIN_SIZE, le=MAX_SIZE)
    size_step: int = 1
    threshold: float | None = None
    """γ."""
    prompt: str | None = None
    person_class: int = Field(0, ge=0)

    def identity(self) -> dict[str, object]:
        """All that tells this model from another, wherever its files lie."""
        return {
            "weights": self.checkpoint or self.own_sha256,
            "size": self.size,
            "prompt": self.prompt,
            "person_class": self.person_class,
        }


@cache
def catalogue() -> dict[str, Model]:
    entries = tomllib.loads(Path(__file__).with_name("catalogue.toml").read_text(encoding="utf-8"))
    return {name: Model(name=name, **entry) for name, entry in entries.items()}
