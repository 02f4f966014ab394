"""Tells the layout of a YOLO file's output from its shape, its values and its metadata, or refuses.

A misread model finds nobody, and so looks like one that no patch can harm. Doubt is therefore a refusal.
"""

from pathlib import Path

import numpy as np

from edge_runner.core.errors import InputError
from edge_runner.core.geometry import Size
from edge_runner.loading.yolo_metadata import Metadata
from edge_runner.models.heads import Floats, candidates
from edge_runner.models.layouts import LAYOUTS, Head
from edge_runner.models.readers import STRIDE_SETS, cell_count
from edge_runner.models.spec import ModelSpec

V5_ANCHORS = 3
MAX_FRACTION = 2
# Offsets from a cell and logarithms of a size are a few units, whatever the size of the frame.
_UNDECODED_SHARE_OF_FRAME = 1 / 16
# Beside an objectness, class scores add up to about 1 even on the background. Without one they vanish there.
_LEAST_USUAL_CLASS_SUM = 0.01
_LEAST_BEST_CLASS_SUM = 0.5
MAX_INVERTED_SHARE = 0.1

_EXPECTED = (
    "Without a description it must be (1, N, 5 + classes) as in YOLOv5, (1, 4 + classes, N) as in YOLOv8 and "
    "11, or (1, K, 6) as in end-to-end models, with boxes in pixels and scores from 0 to 1, or Ultralytics' "
    "RT-DETR with its metadata."
)


class UnrecognisedError(InputError):
    """The file alone does not say how to read it, though a description might."""


class _UnreadableError(Exception):
    """The message goes on from the file's name."""


def recognise_head(path: Path, output: Floats, size: Size, metadata: Metadata, has_nms: bool = False) -> Head:
    """`output` is the model's first, for one frame of `size`."""
    try:
        if output.ndim != 3 or len(output) != 1:
            raise _unknown_shape(output.shape)
        table = np.asarray(output[0], np.float32)
        head = _head_of(table, size, metadata, has_nms)
        _check_values(head, table, size, metadata)
    except _UnreadableError as error:
        raise UnrecognisedError(f"{path} {error}") from None
    return head


def _head_of(table: Floats, size: Size, metadata: Metadata, has_nms: bool) -> Head:
    rows, columns = table.shape
    classes, cells = len(metadata.names), cell_counts(size)
    anchors = {V5_ANCHORS * count for count in cells}
    if metadata.is_rt_detr:
        if columns == 6 and are_class_ids(table[:, 5]):
            return Head(layout="rt-detr")
        if columns > 4 and classes in (0, columns - 4):
            return Head(layout="rt-detr-scores", classes=columns - 4)
        raise _unknown_shape((1, rows, columns))
    if metadata.is_ranked or has_nms:
        has_room = columns == 6 or (columns > 6 and metadata.is_ranked and metadata.task != "detect")
        if has_room and are_class_ids(table[:, 5]):
            return Head(layout="end-to-end")
        raise _UnreadableError(
            f"has NMS or an end-to-end head, but its output of shape {(1, rows, columns)} is not rows of "
            "x1, y1, x2, y2, score and class."
        )
    # A table of candidates may have six columns too, and rounding can make its last one whole.
    is_dense = rows in anchors or (rows in cells and bool((np.diff(table[:, 4:5], axis=0) > 0).any()))
    if columns == 6 and not is_dense and are_class_ids(table[:, 5]):
        return Head(layout="end-to-end")
    if columns in cells:
        is_by_column = True
    elif classes:
        is_by_column = rows not in cells and columns != 5 + classes and 4 + classes <= rows < columns
    else:
        is_by_column = rows < columns and rows not in cells.keys() | anchors
    if is_by_column:
        _check_is_decoded(table[:4], size)
        return _by_column(table, classes, metadata, columns in anchors)
    if columns > 4:
        _check_is_decoded(table[:, :4], size)
    return _by_row(table, classes, metadata, rows in cells, rows in anchors)


def _by_column(table: Floats, classes: int, metadata: Metadata, has_anchors: bool) -> Head:
    extras = len(table) - 4 - classes
    if len(table) <= 4:
        raise _unknown_shape((1, *table.shape))
    if classes:
        has_objectness = extras == 1
    else:
        has_objectness = _is_certain(table[4]) or (has_anchors and _has_objectness(table.T))
    if has_objectness:
        raise _UnreadableError(
            f"has an output of shape {(1, *table.shape)} with one row more than boxes and classes, as a "
            "transposed YOLOv5 or rotated boxes have."
        )
    if classes:
        _check_extras(extras, (1, *table.shape), classes, metadata)
    return Head(layout="yolov8", classes=classes or extras)


def _by_row(table: Floats, classes: int, metadata: Metadata, has_cells: bool, has_anchors: bool) -> Head:
    shape, columns = (1, *table.shape), table.shape[1]
    if columns < 5 or not len(table):
        raise _unknown_shape(shape)
    if not has_anchors:
        # Only Ultralytics states a task, and none of its heads has an objectness.
        if classes and (columns == 4 + classes or (metadata.task and columns != 5 + classes)):
            _check_extras(columns - 4 - classes, shape, classes, metadata)
            return Head(layout="yolov8-transposed", classes=classes)
        if columns == 6 and not has_cells and are_class_ids(table[:, 4]):
            raise _UnreadableError(f"seems to give each box's class ahead of its score. {_EXPECTED}")
    if columns < 5 + max(1, classes):
        raise _unknown_shape(shape)
    # YOLOX has one row a cell, and takes other pixels. So has YOLOv6, which fills the objectness with ones.
    may_be_yolox = has_cells and not _is_certain(table[:, 4])
    if classes and (has_anchors or (columns == 5 + classes and not may_be_yolox)):
        return Head(layout="yolov5", classes=classes)
    if columns == 5 + classes and may_be_yolox:
        raise _UnreadableError(
            f"has an output of shape {shape} with an objectness and one row a cell, as YOLOX has, and "
            "nothing says which pixels it takes."
        )
    if not classes and (_is_certain(table[:, 4]) or (not has_cells and _has_objectness(table))):
        return Head(layout="yolov5", classes=columns - 5)
    raise _UnreadableError(
        f"has an output of shape {shape} that is not YOLOv5's, and nothing says whether its fifth column is "
        "a class, as in a transposed YOLOv8, or an objectness, as in YOLOX. Export a YOLOv8, 11 or 26 with "
        "Ultralytics' defaults, or keep the class names in its metadata."
    )


def _check_extras(extras: int, shape: tuple[int, ...], classes: int, metadata: Metadata) -> None:
    """Masks and keypoints follow the classes."""
    if extras < 0 or (extras and metadata.task == "detect"):
        raise _UnreadableError(
            f"names {classes} classes, which does not fit its output of shape {shape}. Export it again, or "
            "correct 'names' in its metadata."
        )


def _check_values(head: Head, table: Floats, size: Size, metadata: Metadata) -> None:
    """Values that are not finite pass: they are a broken build, which is found later."""
    spec = ModelSpec(size, LAYOUTS[head.layout], head.classes)
    scores = candidates(spec, [table[None]]).scores
    # A little slack, for quantized sigmoids.
    if (scores < -0.01).any() or (scores > 1.01).any():
        raise _UnreadableError(f"gives scores outside 0 to 1 when read as {head.layout}. {_EXPECTED}")
    boxes = spec.split([table[None]])[0][0]
    if spec.layout.box_units == "fractions":
        if np.abs(boxes).max(initial=0) > MAX_FRACTION:
            raise _UnreadableError(
                "says that it is Ultralytics' RT-DETR, but its boxes are not fractions of the image. Export "
                "it again, and leave its graph as it is."
            )
    elif spec.layout.box_format == "xyxy":
        boxes = boxes[table[:, 4] > 0]
        _check_is_in_pixels(boxes)
        inverted = (boxes[:, 2:] < boxes[:, :2]).any(axis=1).sum()
        if not metadata.is_ranked and inverted > MAX_INVERTED_SHARE * len(boxes):
            raise _UnreadableError(
                f"gives boxes that end before they start, so they are not x1, y1, x2, y2. {_EXPECTED}"
            )
    elif are_corners(boxes, size):
        raise _UnreadableError(
            f"gives boxes as corners, where {head.layout} has a centre and a size. {_EXPECTED}"
        )


def _check_is_in_pixels(boxes: Floats) -> None:
    if 0 < np.abs(boxes).max(initial=0) <= MAX_FRACTION:
        raise _UnreadableError(f"gives boxes as fractions of the image. {_EXPECTED}")


def _check_is_decoded(boxes: Floats, size: Size) -> None:
    _check_is_in_pixels(boxes)
    if are_undecoded(boxes, size):
        raise _UnreadableError(
            "gives boxes that are still to be decoded from its grid into pixels, as YOLOX does."
        )


def are_undecoded(boxes: Floats, size: Size) -> bool:
    return bool(0 < np.abs(boxes).max(initial=0) <= _UNDECODED_SHARE_OF_FRAME * max(size))


def are_corners(boxes: Floats, size: Size) -> bool:
    """Far corners move along with the cells of the finest grid, which come first. Sizes do not."""
    cells = cell_counts(size)
    stride = cells.get(len(boxes)) or cells.get(len(boxes) // V5_ANCHORS)
    if not stride or min(size) // stride < 4:
        return False
    columns, rows = (side // stride for side in size)
    grid = boxes[: rows * columns].reshape(rows, columns, 4)
    steps = np.diff(grid[..., 2], axis=1), np.diff(grid[..., 3], axis=0)
    return all(np.median(step) > stride / 2 for step in steps)


def cell_counts(size: Size) -> dict[int, int]:
    """Each with the finest stride of its grids."""
    return {cell_count(size, strides): strides[0] for strides in STRIDE_SETS}


def are_class_ids(column: Floats) -> bool:
    return bool((column[np.isfinite(column)] % 1 == 0).all())


def _is_certain(column: Floats) -> bool:
    return bool((column == 1).all())


def _has_objectness(table: Floats) -> bool:
    sums = table[:, 5:].sum(axis=1)
    return bool(
        np.median(sums) >= _LEAST_USUAL_CLASS_SUM or sums[table[:, 4].argmax()] >= _LEAST_BEST_CLASS_SUM
    )


def _unknown_shape(shape: tuple[int, ...]) -> _UnreadableError:
    return _UnreadableError(f"has an output of shape {shape}. {_EXPECTED}")
