"""`build_report`: from run folders to a page, tables and figures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edge_bench.report.document import Document, Section, Table, rate_cell
from edge_bench.report.loading import LoadedRun, Runs, load_runs
from edge_bench.report.writing import PAGE, write_document
from edge_runner import store
from edge_runner.errors import require_extra
from edge_runner.files import PathLike, absolute, fingerprint

TITLE = "EdgePatch report"


def build_report(runs: Runs, *, out: PathLike | None = None, overwrite: bool = False) -> dict[str, Any]:
    """Merge runs into one report, as `edge-bench report` does. Runs no model and needs no image."""
    require_extra("report", "A report")
    loaded = load_runs(runs)
    name = fingerprint(sorted(str(run.folder) for run in loaded))[:16]
    return write_report(
        loaded, store.home() / "reports" / name if out is None else absolute(out), overwrite=overwrite
    )


def write_report(
    runs: Sequence[LoadedRun],
    folder: Path,
    *,
    title: str = TITLE,
    leading: Sequence[Section] = (),
    overwrite: bool = False,
) -> dict[str, Any]:
    """`build_report` for runs that are loaded already, with a caller's own sections first."""
    require_extra("report", "A report")
    rows = [
        [
            e["model"],
            e["build"],
            e["patch"] and e["patch"]["name"],
            rate_cell(e, "casr", "misses", "gray_hits"),
        ]
        for run in runs
        for e in run.summary["runs"]
    ]
    results = Section("Results", [Table("Every result", ("Model", "Build", "Patch", "cASR"), rows)])
    files = write_document(Document(title, [*leading, results]), folder, overwrite)
    return {"folder": str(folder), "page": str(folder / PAGE), "files": files}
