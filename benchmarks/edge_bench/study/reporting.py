"""A study's report: what failed, its own sweeps and the paper's tables, ahead of the usual sections."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from edge_bench.report.build import write_report
from edge_bench.report.document import Block, Bullets, Document, Section, Table, rate_cell
from edge_bench.report.writing import write_document
from edge_bench.study.findings import Findings
from edge_bench.study.paper.sections import paper_sections


def write_study_report(findings: Findings, result: dict[str, Any], folder: Path, overwrite: bool) -> None:
    leading = [Section("The study", [*_overview(result), *_threshold_sweeps(findings)])]
    if findings.study.file.compare_with_paper:
        leading += paper_sections(findings)
    if runs := [run for _, run in findings.measured]:
        write_report(runs, folder, title=result["title"], leading=leading, overwrite=overwrite)
    else:
        write_document(Document(result["title"], leading), folder, overwrite)


def _overview(result: dict[str, Any]) -> Iterator[Block]:
    cells = result["cells"]
    failed = [f"{cell['name']} failed. {cell['reason']}" for cell in cells if cell["status"] == "failed"]
    if failed:
        skipped = sum(cell["status"] == "skipped" for cell in cells)
        lead = f"The study is incomplete: {len(failed)} of {len(cells)} cells failed, {skipped} were skipped."
        yield Bullets([lead, *failed], "warning")
    if result["notes"]:
        yield Bullets(result["notes"], "warning")
    rows = [[cell["name"], cell["status"], cell["seconds"], cell["reason"] or ""] for cell in cells]
    note = "A reused cell was finished earlier, by this study or another."
    yield Table("Cells", ("Cell", "Status", "Seconds", "Reason"), rows, note, folded=True)


def _threshold_sweeps(findings: Findings) -> Iterator[Block]:
    sweeps = findings.study.file.sweeps
    for name, symbol, values in (("tau", "τ", sweeps.tau), ("gamma", "γ", sweeps.gamma)):
        rows = [
            [
                *(cell.subject.name, cell.build, cell.device.name, cell.images.name, patch),
                *(
                    rate_cell(findings.figures([run], patch, **{name: v}), "casr", "misses", "gray_hits")
                    for v in values
                ),
            ]
            for cell, run in findings.measured
            if values and not cell.variant and (name == "tau" or cell.subject.model.kind == "detector")
            for patch in run.plan.patches
        ]
        if rows:
            columns = ["Model", "Build", "Device", "Dataset", "Patch", *(f"{symbol} = {v:g}" for v in values)]
            note = "Scored again from the records. Each threshold has its own gray hits."
            yield Table(
                f"cASR at the study's values of {symbol}", columns, rows, note, f"study-{name}", folded=True
            )
