"""Prints a remedy and its comparison."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from rich import box
from rich.table import Table

from edge_bench.harden.audited import unnoticed
from edge_runner.core import log, plain, print_result
from edge_runner.report import milliseconds, print_run
from edge_runner.results import FOUND, Rate

_COLUMNS = (
    "Hidden:\nattacker\nwith it",
    "Hidden:\nattacker\nwithout",
    "Found\nclean",
    "False\nboxes",
    "p50\nms",
)


def print_hardening(result: Mapping[str, Any], as_json: bool) -> int:
    """Show what `harden_model` returned, and give the command's exit code."""
    remedy, comparison, path = result["remedy"], result["comparison"], result["path"]
    made = f"After {remedy['image_passes']:,} image passes on {remedy['training_images']} images: {path}"
    if comparison is None:
        log.warning("It has met no fresh attack, so nothing shows that it helps. Drop --no-audit for that.")
        flag = (
            f"--defence {shlex.quote(f'guard:{path}')}"
            if remedy["kind"] == "guard"
            else f"--model {shlex.quote(path)}"
        )
        print_result(result, as_json, f"{made}\nUse it as {flag}")
        return 0
    failed = [each for each in comparison["options"] if each["status"] != "measured"]
    errors = [f"In {each['audit']}, the build {each['build']} is {each['status']}." for each in failed]
    objections = (f"  - {text}" for texts in comparison["objections"].values() for text in texts)
    lines = (*comparison["answer"], *objections, "", made)
    return print_run(result, as_json, comparison["warnings"], errors, [_table(comparison)], lines)


def _table(comparison: Mapping[str, Any]) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    table.add_column("Remedy", overflow="fold")
    for column in _COLUMNS:
        table.add_column(column, justify="right")
    for option in comparison["options"]:
        table.add_row(plain(f"{option['remedy']} ({option['build']})"), *_cells(option))
    return table


def _cells(option: Mapping[str, Any]) -> Iterator[str]:
    def counts(rate: Rate | None) -> str:
        return f"{rate.count}/{rate.total} {rate.value:4.0%}" if rate else "–"

    if metrics := option["attacker_with_remedy"]:
        yield from map(counts, (unnoticed(metrics), unnoticed(option["attacker_without_remedy"])))
        ghosts = "–" if metrics["clean_ghosts"] is None else str(metrics["clean_ghosts"])
        yield from (counts(FOUND[0].of(metrics)), ghosts, milliseconds(option["latency_ms"]["p50"]))
