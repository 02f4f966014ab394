"""What a hardened model or a guard says of itself, in its ONNX file's metadata."""

from pathlib import Path
from typing import Any, Literal

from edge_runner.core.geometry import Size
from edge_runner.core.stored import Stored, parse_stored
from edge_runner.models.onnx_outline import Outline

REMEDY_KEY = "edgepatch"

RemedyKind = Literal["model", "guard"]


class Remedy(Stored):
    kind: RemedyKind
    model: str
    source_sha256: str
    """Both are of the model that it was made for."""
    size: Size
    """Of the file's own input."""
    recipe: dict[str, Any]
    datasets: list[str]
    training_images: int
    image_passes: int
    tools: dict[str, str]
    marks: list[str]
    """Of the images that shaped it. See `Sample.marks`."""


def remedy_in(outline: Outline, path: Path) -> Remedy | None:
    if (text := outline.metadata.get(REMEDY_KEY)) is None:
        return None
    return parse_stored(Remedy, text, f"The metadata of {path}", "Make it again with edge-bench harden.")
