"""Cuts a square into equal, overlapping tiles that fit a page. Lengths are millimetres from the top left."""

import math
from dataclasses import dataclass

PAPERS = {"a4": (210.0, 297.0), "letter": (215.9, 279.4), "a3": (297.0, 420.0)}
OVERLAP = 10.0
# The margins hold the marks and the text, and leave the outer 7 mm, which printers cannot reach, blank.
MARGIN_SIDE, MARGIN_TOP, MARGIN_BOTTOM = 13.0, 24.0, 40.0


@dataclass(frozen=True)
class Span:
    """A tile's extent along one axis of the square."""

    index: int
    count: int
    start: float
    length: float

    @property
    def has_next(self) -> bool:
        return self.index + 1 < self.count


@dataclass(frozen=True)
class Tile:
    row: Span
    column: Span


def cut_into_tiles(side: float, paper: tuple[float, float]) -> list[Tile]:
    rows = _spans(side, paper[1] - MARGIN_TOP - MARGIN_BOTTOM)
    columns = _spans(side, paper[0] - 2 * MARGIN_SIDE)
    return [Tile(row, column) for row in rows for column in columns]


def _spans(side: float, room: float) -> list[Span]:
    count = max(1, math.ceil((side - OVERLAP) / (room - OVERLAP)))
    step = (side - OVERLAP) / count
    return [Span(index, count, index * step, step + OVERLAP) for index in range(count)]
