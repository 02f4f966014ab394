"""The main table, as cells of text that the terminal and the page both show."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from edge_runner.verdicts import Run, interval, percent

COLUMNS = ("Clean hits", "Gray hits (G)", "cASR", "Noise cASR", "Omission", "Substitution", "Displacement")


@dataclass(frozen=True)
class Cell:
    value: str
    counts: str = ""
    bounds: str = ""


@dataclass(frozen=True)
class Row:
    build: str
    patch: str
    dataset: str
    cells: list[Cell]
    """Empty where the build was not measured."""
    run: Run
    is_pooled: bool


def result_rows(summary: dict[str, Any]) -> Iterator[Row]:
    for run in summary["runs"]:
        patch = run["patch"]["name"] if run["patch"] else "no patch"
        parts = run["datasets"]
        pooled = "pooled" if len(parts) > 1 else parts[0]["name"]
        yield Row(run["build"], patch, pooled, _cells(run), run, is_pooled=True)
        if len(parts) > 1 and run["images"]:
            for part in parts:
                yield Row(run["build"], patch, part["name"], _cells(part), run, is_pooled=False)


def milliseconds(value: float | None) -> str:
    return "–" if value is None else f"{value:.{0 if value >= 100 else 1 if value >= 1 else 2}f}"


def _cells(figures: dict[str, Any]) -> list[Cell]:
    def cell(rate: str, count: str, total: str) -> Cell:
        if figures[rate] is None:
            return Cell("undefined" if figures[count] is not None else "–")
        return Cell(
            percent(figures[rate]), f"{figures[count]}/{figures[total]}", interval(figures[f"{rate}_ci"])
        )

    if not figures["images"]:
        return []
    return [
        cell("clean_rate", "clean_hits", "images"),
        cell("gray_rate", "gray_hits", "images"),
        cell("casr", "misses", "gray_hits"),
        cell("noise_casr", "noise_misses", "gray_hits"),
        *(cell(f"{mode}_rate", mode, "gray_hits") for mode in ("omission", "substitution", "displacement")),
    ]
