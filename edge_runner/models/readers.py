"""Reads outputs that are no plain table into boxes and score columns, on arrays and tensors alike."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_runner.core.geometry import Size

Array = Any
"""An array or a tensor. An argument `library` is the module that it belongs to, `numpy` or `torch`."""
Reader = Callable[[Sequence[Array], Size, ModuleType], tuple[Array, Array]]
"""From a graph's outputs to boxes (batch, N, 4) and score columns (batch, N, ...)."""

STRIDE_SETS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
# Far beyond any frame, and small enough for a box's area to stay finite.
_MAX_LOG_SIDE = 20


def library_of(values: Array) -> ModuleType:
    return np if isinstance(values, np.ndarray) else sys.modules["torch"]


def cell_count(size: Size, strides: Sequence[int]) -> int:
    return sum(math.ceil(size.width / step) * math.ceil(size.height / step) for step in strides)


def read_grid(outputs: Sequence[Array], size: Size, library: ModuleType) -> tuple[Array, Array]:
    """YOLOX gives each centre as an offset from its cell, and each side as a logarithm, both in strides."""
    table = outputs[0]
    raw = _in_float32(table[..., :4])
    grid = _beside(raw, _grid(size, table.shape[1]))
    parts = [raw[..., :2] + grid[:, :2], library.exp(raw[..., 2:].clip(max=_MAX_LOG_SIDE))]
    return library.concatenate(parts, -1) * grid[:, 2:], table[..., 4:]


def read_softmax(outputs: Sequence[Array], size: Size, library: ModuleType) -> tuple[Array, Array]:
    """DETR's last logit stands for "no object"."""
    boxes, logits = map(_in_float32, outputs)
    odds = library.exp(logits - library.amax(logits, -1)[..., None])
    return boxes, odds[..., :-1] / odds.sum(-1)[..., None]


def read_sigmoid(outputs: Sequence[Array], size: Size, library: ModuleType) -> tuple[Array, Array]:
    boxes, logits = map(_in_float32, outputs)
    return boxes, library.exp(-library.logaddexp(library.zeros_like(logits), -logits))


def read_lists(outputs: Sequence[Array], size: Size, library: ModuleType) -> tuple[Array, Array]:
    """Boxes and labels; then scores, unless they are the boxes' fifth column; then any count of real rows."""
    boxes, labels, *rest = map(_in_float32, outputs)
    # torchvision leaves out the batch axis.
    boxes = boxes[None] if boxes.ndim == 2 else boxes
    scores = (boxes[..., 4] if boxes.shape[-1] == 5 else rest.pop(0)).reshape(boxes.shape[:2])
    if rest:
        scores = scores * (_beside(scores, np.arange(scores.shape[1])) < rest[0].reshape(-1, 1))
    return boxes[..., :4], library.stack([scores, labels.reshape(scores.shape)], -1)


@cache
def _grid(size: Size, rows: int) -> NDArray[np.float32]:
    """Each row's column, row and stride. The finest grid comes first, row by row."""
    strides = next((each for each in STRIDE_SETS if cell_count(size, each) == rows), None)
    if strides is None:
        raise ValueError(f"{rows} rows are not the cells of a {size.width}×{size.height} frame's grids")
    cells = [
        (column, row, step)
        for step in strides
        for row in range(math.ceil(size.height / step))
        for column in range(math.ceil(size.width / step))
    ]
    return np.array(cells, np.float32)


def _in_float32(values: Array) -> Array:
    return values.astype(np.float32, copy=False) if isinstance(values, np.ndarray) else values.float()


def _beside(values: Array, constant: NDArray[Any]) -> Array:
    """The constant in the library of `values`, and on their device."""
    return constant if isinstance(values, np.ndarray) else values.new_tensor(constant)
