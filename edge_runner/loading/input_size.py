"""Reads `--size`, and applies it to a model that allows it."""

import re
import unicodedata
from collections.abc import Sequence

from edge_runner.core.errors import InputError
from edge_runner.core.geometry import Size
from edge_runner.models.catalogue import MAX_SIZE, MIN_SIZE, Model, stored_size
from edge_runner.models.spec import describe_size

SizeChoice = int | str | Sequence[int]
"""A square's side, or width and height: 640, "640", "640x384" or (640, 384)."""

_SIDES = re.compile(r"([0-9]{1,9})(?:\s*[xX×]\s*([0-9]{1,9}))?")


def read_size(text: str) -> Size | None:
    sides = _SIDES.fullmatch(unicodedata.normalize("NFKC", text).strip())
    return Size(int(sides[1]), int(sides[2] or sides[1])) if sides else None


def parse_size(given: SizeChoice) -> Size:
    is_pair = isinstance(given, tuple | list) and len(given) == 2
    text = "x".join(map(str, given)) if is_pair else str(given)  # type: ignore[arg-type]
    limits = f"from {MIN_SIZE} to {MAX_SIZE} pixels"
    if (size := read_size(text)) is None:
        remedy = f"Give one side, as in 640, or width and height, as in 640x384, {limits}."
        raise InputError(f"--size {text} is not allowed.", remedy, option="--size")
    if not all(MIN_SIZE <= side <= MAX_SIZE for side in size):
        raise InputError(f"--size {text} is not allowed.", f"Choose {limits}.", option="--size")
    return size


def spell_size(size: Size) -> str:
    """As `--size` takes it."""
    return str(size.width) if size.width == size.height else f"{size.width}x{size.height}"


def at_size(model: Model, size: Size) -> Model:
    if size == model.frame_size:
        return model
    if not model.size_step:
        cause = f"{model.name} has a fixed input of {describe_size(model.frame_size)}."
        raise InputError(cause, "Drop --size.", option="--size")
    if model.kind == "vlm" and size.width != size.height:
        cause = f"{model.name} is a vision-language model, and those are measured on square frames only."
        raise InputError(cause, f"Give --size one number, such as {model.size}.", option="--size")
    if any(side % model.size_step for side in size):
        cause = (
            f"{model.name} needs a --size that is a multiple of {model.size_step}, not {spell_size(size)}."
        )
        raise InputError(cause, option="--size")
    return model.model_copy(update=stored_size(size))
