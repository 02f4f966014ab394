"""A study's cells that left no run. Unmentioned, their builds would seem to have passed."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from edge_bench.gate.verdicts import Check
from edge_bench.report.loading import LoadedRun
from edge_bench.study.study_folder import RESULT
from edge_runner.files import read_text
from edge_runner.stored import Data, Stored, parse_stored


class _Cell(Data):
    name: str
    status: str
    reason: str | None = None


class _Study(Stored):
    cells: list[_Cell]


def study_gaps(given: Sequence[Path], runs: Sequence[LoadedRun]) -> Iterator[tuple[Path, list[Check]]]:
    """For each study that was given whole, rather than by some of its runs."""
    whole = (run.folder.parent for run in runs if any(path in run.folder.parents for path in given))
    for folder in dict.fromkeys(parent.parent for parent in whole if parent.name == "runs"):
        if (path := folder / RESULT).is_file():
            study = parse_stored(_Study, read_text(path), str(path), "Repeat the study's command.")
            checks = [
                Check(cell.name, "undecided", f"'{cell.name}' {cell.status}: {cell.reason}")
                for cell in study.cells
                if cell.status in ("failed", "skipped")
            ]
            if checks:
                yield folder, checks
