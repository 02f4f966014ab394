"""Prints an audit: a line for each patch, then its findings."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich import box
from rich.table import Table

from edge_runner.core import plain
from edge_runner.report import print_run
from edge_runner.results import HARMS, HIDDEN, UNALARMED, Metrics, Run, is_presence, patch_of, variant


def print_audit(result: Mapping[str, Any], as_json: bool) -> int:
    """Show what `audit_model` returned, and give the command's exit code."""
    errors = [run["verdict"] for run in result["runs"] if run["status"] != "measured"]
    tables = (
        _table(case, [run for run in result["runs"] if variant(run) == variant(case)])
        for case in result["worst_case"]
        if case["defence"] == result["audit"]["defence"]
    )
    return print_run(result, as_json, result["audit"]["warnings"], errors, tables, _lines(result["audit"]))


def _table(worst: Metrics, runs: list[Run]) -> Table:
    def counts(metrics: Metrics, is_noise: bool = False) -> Iterator[str]:
        for harm in harms:
            rate = (
                None
                if is_noise and harm is UNALARMED
                else (harm.under_noise if is_noise else harm).of(metrics)
            )
            yield f"{rate.count}/{rate.total} {rate.value:4.0%}" if rate else "–"

    harms = [UNALARMED] * UNALARMED.is_measured(worst) + ([HIDDEN] if is_presence(worst) else [*HARMS])
    table = Table(box=box.SIMPLE_HEAD)
    table.add_column(plain(f"{runs[0]['model']} ({variant(runs[0])})"), overflow="fold")
    for harm in harms:
        table.add_column(harm.title, justify="right")
    table.add_row("Worst case", *counts(worst), style="bold")
    for run in runs:
        table.add_row(plain(patch_of(run)["name"]), *counts(run))
    table.add_row("Random noise", *counts(runs[0], is_noise=True))
    return table


def _lines(findings: Mapping[str, Any]) -> Iterator[str]:
    for title, sentences in findings["sections"].items():
        yield from (title, *(f"  {sentence}" for sentence in sentences), "")
