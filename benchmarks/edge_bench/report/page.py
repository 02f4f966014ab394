"""A document as one HTML file, with no script and no outside request."""

import base64
from importlib.metadata import version
from itertools import groupby
from pathlib import Path

from edge_bench.report.document import (
    MAX_SHOWN_ROWS,
    Cell,
    Document,
    Rate,
    Section,
    cell_text,
    numeric_columns,
    value_of,
)
from edge_runner.templating import html_environment


def to_html(document: Document) -> str:
    environment = html_environment(Path(__file__).with_name("templates"))
    environment.filters |= {
        "cell_text": cell_text,
        "numeric_columns": numeric_columns,
        "shade": _shade,
        "data_url": _data_url,
        "by_kind": _by_kind,
    }
    return environment.get_template("page.html").render(
        document=document, max_rows=MAX_SHOWN_ROWS, version=version("edgepatch")
    )


def _by_kind(section: Section) -> list[tuple[str, list[object]]]:
    """Figures that follow one another share a grid."""
    return [(kind, list(blocks)) for kind, blocks in groupby(section.blocks, lambda b: type(b).__name__)]


def _shade(cell: Cell) -> float:
    value = value_of(cell)
    return round(value.value, 2) if isinstance(value, Rate) else 0


def _data_url(svg: str) -> str:
    """As an image, a figure can run no script, and its ids cannot clash with another's."""
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
