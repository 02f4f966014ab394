"""A study's report: what failed, its own sweeps and the paper's tables, ahead of the usual sections."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from edge_bench.report.contents import compose
from edge_bench.report.writing import write_document
from edge_bench.study.findings import Findings
from edge_bench.study.paper.sections import paper_sections
from edge_runner.models import Model
from edge_runner.report import Block, Bullets, Cell, Noted, Section, Table, rate_cell, table_name
from edge_runner.results import HARMS, Harm, ScoredRun


def write_report(findings: Findings, result: dict[str, Any], folder: Path, overwrite: bool) -> None:
    leading = [Section("The study", [*_overview(result), *_threshold_sweeps(findings)])]
    if findings.study.file.compare_with_paper:
        leading += paper_sections(findings)
    runs = [run for _, run in findings.measured]
    write_document(compose(runs, result["title"], leading, photographs=True), folder, overwrite)


def _overview(result: dict[str, Any]) -> Iterator[Block]:
    cells = result["cells"]
    failed = [f"{cell['name']} failed. {cell['reason']}" for cell in cells if cell["status"] == "failed"]
    if failed:
        skipped = sum(cell["status"] == "skipped" for cell in cells)
        lead = f"The study is incomplete: {len(failed)} of {len(cells)} cells failed, {skipped} were skipped."
        yield Bullets([lead, *failed], "warning")
    if result["notes"]:
        yield Bullets(result["notes"], "warning")
    yield cells_table(result)


def cells_table(result: dict[str, Any]) -> Table:
    rows = [[cell["name"], cell["status"], cell["seconds"], cell["reason"] or ""] for cell in result["cells"]]
    note = "A reused cell was finished earlier, by this study or another."
    return Table("Cells", ("Cell", "Status", "Seconds", "Reason"), rows, note, folded=True)


def _threshold_sweeps(findings: Findings) -> Iterator[Block]:
    sweeps = findings.study.file.sweeps
    thresholds = ("tau", "τ", sweeps.tau), ("gamma", "γ", sweeps.gamma)
    for (name, symbol, values), harm in product(thresholds, HARMS):
        rows = [
            [
                *(cell.subject.name, cell.build, cell.device.name, cell.images.name, patch),
                *(_swept(findings, run, patch, harm, {name: value}) for value in values),
            ]
            for cell, run in findings.measured
            if values and not cell.variant and _has_threshold(cell.subject.model, name)
            for patch in run.plan.patches
        ]
        if rows:
            columns = ["Model", "Build", "Device", "Dataset", "Patch", *(f"{symbol} = {v:g}" for v in values)]
            note = "Scored again from the records. Each threshold finds its own people under gray."
            title = f"{harm.title} at the study's values of {symbol}"
            yield Table(title, columns, rows, note, table_name(f"study-{name}", harm), folded=True)


def _swept(findings: Findings, run: ScoredRun, patch: str, harm: Harm, change: dict[str, float]) -> Cell:
    if any(change.get("gamma", 1) < build.score_floor for build in run.graded.values()):
        return Noted(None, "below the build's lowest score")
    return rate_cell(findings.metrics([run], patch, **change), harm)


def _has_threshold(model: Model, name: str) -> bool:
    return not (model.is_presence if name == "tau" else model.writes_boxes)
