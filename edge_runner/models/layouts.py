"""The table of output layouts. Decoding, training, parity and export know a layout only by its entry here."""

import re
import sys
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from edge_runner.core.identity import Settings
from edge_runner.core.protocol import SCORE_FLOOR
from edge_runner.core.stored import Since
from edge_runner.models.head_plugins import PLUGIN_LAYOUT, plugin_layout_names, plugin_reader
from edge_runner.models.readers import Reader, read_grid, read_lists, read_sigmoid, read_softmax

BoxFormat = Literal["xyxy", "yxyx", "xywh", "cxcywh"]
BoxUnits = Literal["pixels", "fractions"]
Axes = Literal["nchw", "nhwc", "chw", "hwc"]
Triple = tuple[float, float, float]

_PLUGIN_NMS_IOU = 0.45


@dataclass(frozen=True)
class Layout:
    """A detector's first output is (1, N, 4 + ...): a row for each candidate, which starts with its box."""

    box_format: BoxFormat
    scores: Literal["classes", "objectness and classes", "score and class id", "second output"]
    """What follows the box. A second output is (1, N, classes)."""
    box_units: BoxUnits = "pixels"
    """Of the frame."""
    is_transposed: bool = False
    """Whether candidates are columns."""
    reader: Reader | None = None
    """For outputs that are no such table. The other fields describe what it returns."""
    nms_iou: float | None = None
    """The default of the model's own library. None suppresses nothing."""
    best_pairs: int | None = None
    """Detections are this many pairs of a row and a class, N at most. None counts a row's best class only."""
    rows: Literal["fixed", "detections", "queries"] = "fixed"
    """A row is always the same place, or one of the graph's own detections, or a query that it picks."""
    was_misread: bool = False
    """Whether the first release took such files for another layout."""

    @property
    def output_names(self) -> list[str]:
        """In the graphs that we export from PyTorch."""
        return ["boxes", "scores"] if self.scores == "second output" else ["output0"]


LAYOUTS = {
    "yolov5": Layout("cxcywh", "objectness and classes", nms_iou=0.45),
    "yolov8": Layout("cxcywh", "classes", is_transposed=True, nms_iou=0.7),
    "yolov8-transposed": Layout("cxcywh", "classes", nms_iou=0.7, was_misread=True),
    "yolox": Layout("cxcywh", "objectness and classes", reader=read_grid, nms_iou=0.45),
    "end-to-end": Layout("xyxy", "score and class id", rows="detections"),
    "boxes-scores-labels": Layout("xyxy", "score and class id", reader=read_lists, rows="detections"),
    "detr": Layout("cxcywh", "second output", "fractions", reader=read_softmax),
    "rt-detr": Layout("cxcywh", "score and class id", "fractions", rows="queries", was_misread=True),
    "rt-detr-scores": Layout("cxcywh", "classes", "fractions", rows="queries", was_misread=True),
    "rt-detr-logits": Layout(
        "cxcywh", "second output", "fractions", reader=read_sigmoid, best_pairs=sys.maxsize, rows="queries"
    ),
    "boxes-scores": Layout("xyxy", "second output"),
    "one-to-one": Layout("xyxy", "second output", best_pairs=300),
    "queries": Layout("xyxy", "second output", best_pairs=sys.maxsize, rows="queries"),
}


def layout_names() -> list[str]:
    """All that this machine can read."""
    return [*LAYOUTS, *plugin_layout_names()]


def _known(name: str) -> str:
    """A stored run opens without the plug-in that it was measured with."""
    if name not in LAYOUTS and not re.fullmatch(PLUGIN_LAYOUT, name):
        raise ValueError(f"'{name}' is none of {', '.join(LAYOUTS)}")
    return name


LayoutName = Annotated[str, AfterValidator(_known)]


class GraphInput(Settings):
    """What a described graph takes: (pixel - mean) / std, on pixels from 0 to 255 in the order of `color`."""

    frozen_keys = ("color", "mean", "std", "axes", "is_uint8")
    color: Literal["rgb", "bgr"]
    mean: Triple
    std: Triple
    axes: Axes
    is_uint8: bool


class Head(Settings):
    """What a manifest says of a detector's outputs, and of its input where a description gave that."""

    frozen_keys = ("layout", "classes")
    layout: LayoutName
    classes: int | None = None
    """Channels after the classes, such as masks or keypoints, are ignored."""
    score_floor: Annotated[float, Since(1)] = Field(default=SCORE_FLOOR, ge=SCORE_FLOOR, le=1)
    """The lowest score that the model can report. A graph with NMS in it drops the weaker boxes."""

    input: Annotated[GraphInput | None, Since(3)] = None
    """None stands for RGB from 0 to 1, channels first."""
    outputs: Annotated[tuple[str, ...], Since(3)] = ()
    """The names of those that are read, in the layout's order. Without names they are the graph's first."""
    names: Annotated[dict[int, str] | None, Since(3)] = None
    """Of the classes, by their numbers."""
    box_format: Annotated[BoxFormat | None, Since(3)] = None
    box_units: Annotated[BoxUnits | None, Since(3)] = None
    nms_iou: Annotated[float | None, Since(3)] = Field(default=None, gt=0, le=1)

    @property
    def is_described(self) -> bool:
        """Such a head is hashed into its model's `own_sha256`, and is never guessed afresh from the file."""
        return self.input is not None

    def find_layout(self) -> Layout:
        """Its entry, with what a description changed."""
        if plugin := re.fullmatch(PLUGIN_LAYOUT, self.layout):
            entry = Layout("xyxy", "classes", reader=plugin_reader(*plugin.groups()), nms_iou=_PLUGIN_NMS_IOU)
        else:
            entry = LAYOUTS[self.layout]
        changes = self.model_dump(include={"box_format", "box_units", "nms_iou"}, exclude_none=True)
        return replace(entry, **changes)

    def identity(self) -> dict[str, str]:
        """What keeps results apart from those of an earlier release that read the same file another way."""
        was_misread = not self.is_described and self.layout in LAYOUTS and LAYOUTS[self.layout].was_misread
        return {"output layout": self.layout} if was_misread else {}
