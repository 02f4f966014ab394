"""The TOML file in which a user says what an ONNX detector takes and gives."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from edge_runner.core.errors import InputError, unknown_name
from edge_runner.core.geometry import Size
from edge_runner.core.identity import Data
from edge_runner.core.plugins import HEADS, plugin_names
from edge_runner.core.protocol import LETTERBOX_PAD, SCORE_FLOOR, Resize
from edge_runner.core.toml_files import read_toml
from edge_runner.loading.input_size import read_size
from edge_runner.models.catalogue import CLOSED_SET_THRESHOLD
from edge_runner.models.layouts import BoxFormat, BoxUnits

BUILT_IN_HEADS = ("yolov5", "yolov8", "end-to-end", "rt-detr", "detr", "yolox", "boxes-scores-labels")

_GUIDE = "docs/own-model.md lists a description's keys."
_WORDS = ("color", "layout", "resize", "box_format", "box_units")


def _for_each_channel(given: object) -> object:
    values = given if isinstance(given, list) else [given] * 3
    if len(values) != 3 or not all(type(value) in (int, float) for value in values):
        raise ValueError("give one number, or a list of three")
    return values


def _width_by_height(given: object) -> Size:
    """Libraries disagree on the order of a pair, so a list is refused."""
    if (size := read_size(str(given))) is None:
        raise ValueError('give one side, as in 640, or the width and the height, as in "640x384"')
    return size


Channels = Annotated[tuple[float, float, float], BeforeValidator(_for_each_channel)]


class Description(Data):
    """None leaves a key to the file or to the head."""

    model_config = ConfigDict(extra="forbid")

    file: str = Field(min_length=1)
    head: str
    classes: str | list[str] | None = None
    color: Literal["rgb", "bgr"] = "rgb"
    mean: Channels = (0.0, 0.0, 0.0)
    std: Channels | None = None
    size: Annotated[Size, BeforeValidator(_width_by_height)] | None = None
    layout: Literal["nchw", "nhwc"] | None = None
    resize: Resize = "stretch"
    pad: int = Field(LETTERBOX_PAD, ge=0, le=255, strict=True)
    nms_iou: float | None = Field(None, gt=0, le=1, strict=True)
    threshold: float = Field(CLOSED_SET_THRESHOLD, ge=SCORE_FLOOR, le=1, strict=True)
    outputs: str | list[str] | dict[str, str] | None = None
    box_format: BoxFormat | None = None
    box_units: BoxUnits | None = None

    @field_validator(*_WORDS, mode="before")
    @classmethod
    def _in_any_case(cls, given: object) -> object:
        return _plain_word(given) if isinstance(given, str) else given

    @field_validator("std")
    @classmethod
    def _divides(cls, std: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if std and min(std) <= 0:
            raise ValueError("pixels are divided by it, so it must be above 0")
        return std


def read_description(path: Path) -> Description:
    entries = read_toml(path, f"In a path, write / for \\. {_GUIDE}")
    if not entries.keys() & Description.model_fields.keys():
        raise InputError(f"{path} is no description of a model: it has no 'file' and no 'head'.", _GUIDE)
    for key in sorted(entries.keys() - Description.model_fields.keys()):
        raise unknown_name("key", key, Description.model_fields, where=f" in {path}")
    if isinstance(head := entries.get("head"), str):
        entries["head"] = _known_head(head, path)
    try:
        return Description(**entries)
    except ValidationError as error:
        raise _invalid(path, entries, error) from error


def file_beside(description: Path, name: str) -> Path:
    """A description that was written on Windows still finds its files."""
    return description.parent / Path(name.strip().replace("\\", "/")).expanduser()


def _plain_word(word: str) -> str:
    return word.strip().lower().replace("_", "-")


def _known_head(head: str, path: Path) -> str:
    if _plain_word(head) in BUILT_IN_HEADS:
        return _plain_word(head)
    if head in (plugins := plugin_names(HEADS)):
        return head
    otherwise = ", or install the plug-in that adds it"
    raise unknown_name("head", head, [*BUILT_IN_HEADS, *plugins], otherwise, f" in {path}")


def _invalid(path: Path, entries: dict[str, Any], error: ValidationError) -> InputError:
    problem = error.errors()[0]
    key = str(problem["loc"][0])
    if key not in entries:
        return InputError(f"{path} has no '{key}'.", f"Add it. {_GUIDE}")
    forms = {
        "classes": 'give "coco", "coco91", a file, or a list of names in quotes',
        "outputs": "give a name, a list of names, or a table of them",
    }
    reason = forms.get(key) or problem["msg"].removeprefix("Value error, ").replace("Input", "it", 1)
    return InputError(f"In {path}, {key} = {entries[key]!r} is not allowed: {reason}.")
