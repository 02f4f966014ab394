"""How every figure is drawn: its size, its colours and its way to SVG."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib.style
from matplotlib.figure import Figure as Canvas

# From Okabe and Ito's palette. Each series also has its own marker, which survives printing in gray.
SERIES = (("#0072b2", "o"), ("#e69f00", "s"), ("#1b1f24", "^"), ("#56b4e9", "D"), ("#d55e00", "v"))
MODE_COLOURS = {"omission": "#0072b2", "substitution": "#cc79a7", "displacement": "#e69f00"}
INK, SOFT, LINE = "#1b1f24", "#59636e", "#d8dee4"

# Narrow enough for its text to be read on a phone and in one column of a paper.
_WIDTH_INCHES = 4.6
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "edgepatch",
    "text.parse_math": False,
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans", "Arial", "Helvetica"],
    "text.color": INK,
    "axes.edgecolor": SOFT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": LINE,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
}


@contextmanager
def drawing(height_inches: float = 3.2) -> Iterator[Canvas]:
    """An empty figure in the report's style. Call `to_svg` before leaving."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # Text stays text in the SVG, so the reader's own fonts supply what matplotlib's lack.
        warnings.filterwarnings(
            "ignore", message=r"Glyph \d+ .*missing|Matplotlib currently does not support"
        )
        yield Canvas(figsize=(_WIDTH_INCHES, height_inches), layout="constrained")


def to_svg(canvas: Canvas) -> str:
    text = io.StringIO()
    canvas.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = text.getvalue()
    return svg[svg.index("<svg") :]
