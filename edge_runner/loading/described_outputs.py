"""Finds the outputs that a described head reads, and checks that they can be what the description says.

A misread model finds nobody, and so looks like one that no patch can harm. A contradiction is therefore a
refusal.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from edge_runner.core.errors import first_line
from edge_runner.core.geometry import Size
from edge_runner.loading.description import BUILT_IN_HEADS, Description
from edge_runner.loading.yolo_layout import (
    MAX_FRACTION,
    MAX_INVERTED_SHARE,
    are_class_ids,
    are_corners,
    are_undecoded,
)
from edge_runner.models.head_plugins import plugin_layout_name
from edge_runner.models.heads import Floats, candidates
from edge_runner.models.layouts import Head
from edge_runner.models.spec import ModelSpec

NamedOutputs = Mapping[str, Floats]

# The names that exporters give each output, the most telling first. The order is that of the layout's reader.
_QUERY_ROLES = {"boxes": ("pred_boxes", ".*box.*"), "logits": ("logits", ".*logit.*")}
_LIST_ROLES = {
    "boxes": ("detection_boxes", "dets", ".*box.*"),
    "labels": ("detection_classes", ".*(label|class).*"),
    "scores": ("detection_scores", ".*(score|conf).*"),
    "count": ("num_(det|box).*",),
}
_MAX_GRID_OFFSET = 30


class MisfitError(Exception):
    """The message says what in the file contradicts its description, and then the cure."""


def role_names(head: str, names: Sequence[str]) -> dict[str, str]:
    """The outputs whose names say what they are, for a head that reads several."""
    found: dict[str, str] = {}
    for role, patterns in (_LIST_ROLES if head == "boxes-scores-labels" else _QUERY_ROLES).items():
        for pattern in patterns:
            fitting = [name for name in names if re.fullmatch(rf"{pattern}(:0)?", name, re.IGNORECASE)]
            if len(fitting) == 1 and fitting[0] not in found.values():
                found[role] = fitting[0]
                break
    return found


def described_head(description: Description, outputs: NamedOutputs, classes: int) -> Head:
    """`outputs` are the graph's for one frame, and `classes` is how many the description names."""
    names = _output_names(description, outputs)
    first = outputs[names[0]]
    layout = description.head if description.head in BUILT_IN_HEADS else plugin_layout_name(description.head)
    if layout == "yolox" and (description.box_format or description.box_units):
        raise MisfitError("the head yolox fixes the form of its boxes. Remove 'box_format' and 'box_units'.")
    if layout == "rt-detr" and len(names) == 2:
        layout = "rt-detr-logits"
    elif layout == "rt-detr" and not (first.shape[-1] == 6 and are_class_ids(first[..., 5])):
        layout = "rt-detr-scores"
    elif layout == "yolov8" and first.ndim == 3 and _is_by_row(first.shape[1], first.shape[2], 4 + classes):
        layout = "yolov8-transposed"
    return Head(
        layout=layout,
        outputs=names,
        **description.model_dump(include={"box_format", "box_units", "nms_iou"}),
    )


def class_count(head: Head, size: Size, outputs: NamedOutputs) -> int | None:
    """How many class scores a row has. None where it has one score and a class number."""
    spec, chosen = ModelSpec(size, head.find_layout()), [outputs[name] for name in head.outputs]
    try:
        boxes, columns = spec.split(chosen)
        if boxes.shape != (1, columns.shape[1], 4) or columns.ndim != 3 or len(columns) != 1:
            raise ValueError(f"that gives boxes of shape {boxes.shape} and scores of shape {columns.shape}")
        count = candidates(spec, chosen).scores.shape[1]
        if spec.layout.scores == "score and class id" and columns.shape[2] < 2:
            raise ValueError("its rows have no score and class")
        if not count:
            raise ValueError("its rows have no class scores")
    except Exception as error:  # A plug-in's reader can raise anything.
        read = _shapes({name: outputs[name] for name in head.outputs})
        cause = f"{read} cannot be read as {head.layout}: {first_line(error)}."
        raise MisfitError(f"{cause} Correct 'head' or 'outputs'.") from error
    return None if spec.layout.scores == "score and class id" else count


def check_values(head: Head, size: Size, outputs: NamedOutputs, classes: int) -> None:
    """Values that are not finite pass: they are a broken build, which is found later."""
    spec = ModelSpec(size, head.find_layout(), head.classes)
    chosen = [outputs[name] for name in head.outputs]
    boxes, columns = (np.asarray(part[0], np.float32) for part in spec.split(chosen))
    found = candidates(spec, chosen)
    # A little slack, for quantized sigmoids.
    if (found.scores < -0.01).any() or (found.scores > 1.01).any():
        raise MisfitError(
            f"read as {head.layout}, it gives scores outside 0 to 1. Correct 'head' or 'outputs'."
        )
    is_real = np.ones(len(boxes), bool)
    if spec.layout.scores == "score and class id":
        is_real = columns[:, 0] > 0
        _check_labels(columns[is_real, 1], classes)
    if head.layout == "yolox":
        if np.median(np.abs(chosen[0][..., :2])) > min(_MAX_GRID_OFFSET, min(size) / 8):
            raise MisfitError('its boxes are decoded into pixels already. Give head = "yolov5".')
        return
    _check_units(spec, boxes[is_real], len(boxes))
    corners = found.boxes[is_real]
    if spec.layout.rows != "fixed" and (corners[:, 2:] < corners[:, :2]).any(axis=1).sum() > max(
        1, MAX_INVERTED_SHARE * len(corners)
    ):
        raise MisfitError(
            f"read as {spec.layout.box_format}, its boxes end before they start. Correct 'box_format'."
        )


def _check_labels(labels: Floats, classes: int) -> None:
    if not are_class_ids(labels):
        raise MisfitError("its class numbers are not whole. Correct 'head' or 'outputs'.")
    if labels.max(initial=0) >= classes:
        raise MisfitError(
            f"it reports class {labels.max():g}, but 'classes' names only 0 to {classes - 1}. Name every "
            'class, with any background. COCO counted from 1 is "coco91".'
        )


def _check_units(spec: ModelSpec, boxes: Floats, rows: int) -> None:
    if not boxes.any():
        return
    if spec.layout.box_units == "fractions":
        if np.median(np.abs(boxes).max(axis=1)) > MAX_FRACTION:
            raise MisfitError('its boxes are not fractions of the frame. Give box_units = "pixels".')
    elif np.abs(boxes).max() <= MAX_FRACTION:
        raise MisfitError('its boxes are fractions of the frame. Give box_units = "fractions".')
    elif spec.layout.rows == "fixed" and are_undecoded(boxes, spec.size):
        raise MisfitError('its boxes are still to be decoded from a grid. For YOLOX, give head = "yolox".')
    elif spec.layout.box_format == "cxcywh" and len(boxes) == rows and are_corners(boxes, spec.size):
        raise MisfitError('its boxes are corners, not centres and sizes. Give box_format = "xyxy".')


def _is_by_row(rows: int, columns: int, width: int) -> bool:
    """Masks or keypoints may widen a candidate, but candidates still outnumber their channels."""
    return rows != width and (columns == width or rows > columns)


def _output_names(description: Description, outputs: NamedOutputs) -> tuple[str, ...]:
    head, given = description.head, description.outputs
    given = [given] if isinstance(given, str) else given
    for name in given.values() if isinstance(given, dict) else given or ():
        if name not in outputs:
            raise MisfitError(f"it has no output '{name}', only {_shapes(outputs)}. Correct 'outputs'.")
    has_logits = isinstance(given, dict) or (not given and len(role_names(head, list(outputs))) == 2)
    if head in ("detr", "boxes-scores-labels") or (head == "rt-detr" and has_logits):
        return _by_role(head, given or {}, outputs)
    if isinstance(given, dict) or (head in BUILT_IN_HEADS and len(given or ()) > 1):
        form = "one name" if head in BUILT_IN_HEADS else "a list of names"
        raise MisfitError(f"the head {head} takes {form} as 'outputs'. Correct 'outputs'.")
    if given or head not in BUILT_IN_HEADS:
        return tuple(given or outputs)
    tables = [name for name, values in outputs.items() if values.ndim == 3]
    if len(tables) != 1:
        raise MisfitError(
            f"{head} reads one table, and it gives {_shapes(outputs)}. Correct 'head' or 'outputs'."
        )
    return (tables[0],)


def _by_role(head: str, given: list[str] | dict[str, str], outputs: NamedOutputs) -> tuple[str, ...]:
    roles = list(_LIST_ROLES if head == "boxes-scores-labels" else _QUERY_ROLES)
    needed = [role for role in roles if role != "count"]
    cure = f"Give outputs = {{ {', '.join(f'{role} = NAME' for role in needed)} }}."
    if isinstance(given, list) or given.keys() - roles:
        raise MisfitError(f"the head {head} reads outputs for {', '.join(roles)}. {cure}")
    names = role_names(head, [name for name in outputs if name not in given.values()]) | given
    if "labels" in roles and "boxes" in names and outputs[names["boxes"]].shape[-1:] == (5,):
        # MMDeploy's scores are the boxes' fifth column.
        needed.remove("scores")
        names.pop("scores", None)
    if missing := [role for role in needed if role not in names]:
        raise MisfitError(f"nothing says which of {_shapes(outputs)} holds the {missing[0]}. {cure}")
    if head != "boxes-scores-labels" and _are_probabilities(outputs[names["logits"]]):
        raise MisfitError(f"{names['logits']} holds scores from 0 to 1, not logits. Export it without them.")
    return tuple(names[role] for role in roles if role in names)


def _are_probabilities(values: Floats) -> bool:
    return bool(((values >= 0) & (values <= 1)).all())


def _shapes(outputs: NamedOutputs) -> str:
    return ", ".join(f"{name} {values.shape}" for name, values in outputs.items())
