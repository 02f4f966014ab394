"""Prints a summary."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, cast

from rich import box
from rich.console import Console
from rich.table import Table

from edge_runner.core.console import log, plain
from edge_runner.core.files import to_json
from edge_runner.report.document import Cell, Noted
from edge_runner.report.opening import leading_runs, opening_of_run
from edge_runner.report.table import (
    Row,
    condition_cells,
    lost_time_cells,
    milliseconds,
    people_cells,
    result_rows,
    top_box_cells,
)
from edge_runner.results.run_folder import REPORT
from edge_runner.results.schema import Latency, Summary
from edge_runner.results.statistics import Rate
from edge_runner.results.verdicts import interval, percent, telling_worst_cases, variant

_RESULTS_SIDE_BY_SIDE = 2
_HEADLINES = ("Hidden", "Lost", "Longest lost")
_STEPS = ("image_encoding", "prompt", "first_token", "decode")


def print_summary(result: Mapping[str, Any], as_json: bool) -> int:
    """Show what `measure` returned, and give the command's exit code."""
    summary = cast(Summary, result)
    warnings = [text for run in summary["runs"] for text in run["warnings"]]
    errors = [run["verdict"] for run in summary["runs"] if run["status"] != "measured"]
    rows = list(result_rows(summary))
    tables = (
        _table(rows[start:][:_RESULTS_SIDE_BY_SIDE]) for start in range(0, len(rows), _RESULTS_SIDE_BY_SIDE)
    )
    return print_run(result, as_json, warnings, errors, tables, _findings(summary))


def print_run(
    result: Mapping[str, Any],
    as_json: bool,
    warnings: Sequence[str],
    errors: Sequence[str],
    tables: Iterable[Table],
    findings: Iterable[str],
) -> int:
    """For patch runs and judge runs alike. `errors` say what was not measured."""
    report = f"Report: {Path(result['folder']) / REPORT}"
    for warning in dict.fromkeys(warnings):
        log.warning("%s", warning)
    for error in dict.fromkeys(errors):
        log.error("%s", error)
    if as_json:
        print(to_json({key: value for key, value in result.items() if key != "folder"}), end="")
        log.info("%s", report)
    else:
        console = Console()
        for table in tables:
            console.print(table)
        for line in (*findings, report):
            console.print(plain(line), soft_wrap=True)
    return 1 if errors else 0


def _findings(summary: Summary) -> Iterator[str]:
    """The answer comes last, where the eye rests when the command ends."""
    lead, _ = leading_runs(summary)
    others = [case for case in telling_worst_cases(summary["worst_case"]) if case is not lead]
    yield from (f"{comparison['verdict']}\n" for comparison in summary["comparisons"])
    yield from (f"{case['verdict']}\n" for case in others)
    opening = opening_of_run(summary)
    yield opening.answer
    yield from (f"  {fact}" for fact in opening.facts)
    yield from ("", "What to do next:", *(f"  - {step}" for step in opening.steps), "")


def _table(rows: list[Row]) -> Table:
    """Results run down the columns, which fits 80 characters."""
    table = Table(box=box.SIMPLE_HEAD)
    table.add_column(plain("{model}\n{protocol[medium]}".format_map(rows[0].run)), overflow="fold")
    for row in rows:
        table.add_column(
            plain(f"{variant(row.run)}\n{row.patch}\n{row.dataset}"), justify="right", overflow="fold"
        )
    for columns in zip(*map(_sections, rows), strict=True):
        for name in dict.fromkeys(chain(*columns)):
            if any(texts := [column.get(name, "") for column in columns]):
                table.add_row(name, *map(plain, texts), style="bold" if name in _HEADLINES else None)
        table.add_section()
    return table


def _sections(row: Row) -> list[dict[str, str]]:
    """One column, by the names of its lines."""
    people, top_box = (
        {name: _text(cell) if row.metrics["images"] else row.run["status"] for name, cell in cells.items()}
        for cells in (
            people_cells(row.metrics) | lost_time_cells(row.metrics),
            {} if row.metrics["single_images"] == 0 else top_box_cells(row.metrics),
        )
    )
    return [{"Attack": row.attack.replace(", ", ",\n", 1), **people}, top_box, _costs(row)]


def _costs(row: Row) -> dict[str, str]:
    """Only a whole run has them, not one of its datasets or a worst case."""
    run, latency = row.run, row.run["latency_ms"]
    if row.metrics is not run:
        return {}
    percentiles = _slashed(latency["p50"], latency["p90"], latency["p99"])
    texts = {"p50 / p90 / p99 ms": f"{percentiles} (n={latency['samples']})"}
    texts |= {name: text if run["images"] else "" for name, text in condition_cells(run).items()}
    defence = latency["stages"].get("defence")
    texts["Defence, p50 ms"] = milliseconds(defence["p50"]) if defence else ""
    for condition in ("clean", "patch"):
        steps, speed = _generation(latency["by_condition"].get(condition))
        texts[f"{condition}: image / prompt / first token / decode ms"] = steps
        texts[f"{condition}: tokens/s"] = speed
    return texts | {"Peak memory, MiB": f"{run['peak_memory_mb'] or '–'}"}


def _generation(latency: Latency | None) -> tuple[str, str]:
    """The medians of a VLM's steps, and its tokens a second."""
    if not latency or "first_token" not in latency:
        return "", ""
    steps = {**latency["stages"], "first_token": latency["first_token"]}
    medians = (steps[name]["p50"] if name in steps else None for name in _STEPS)
    return _slashed(*medians), f"{latency['tokens_per_second'] or '–'}"


def _slashed(*times: float | None) -> str:
    return " / ".join(map(milliseconds, times))


def _text(cell: Cell) -> str:
    if isinstance(cell, Rate):
        return f"{cell.count}/{cell.total} {percent(cell.value):>6} {f'[{interval(cell.bounds)}]':>9}"
    if isinstance(cell, Noted):
        return cell.note if cell.value is None else f"{cell.value} ({cell.note})"
    return "–" if cell is None else str(cell)
