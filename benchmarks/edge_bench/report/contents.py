"""The report's sections in their order: what decides first, the evidence last."""

from collections.abc import Sequence

from edge_bench.analysis.merged import Merged
from edge_bench.report.sections.answer import answer
from edge_bench.report.sections.attacks import attacks
from edge_bench.report.sections.evidence import evidence
from edge_bench.report.sections.overview import overview
from edge_bench.report.sections.quantization import quantization
from edge_bench.report.sections.sensitivity import sensitivity
from edge_bench.report.sections.thresholds import thresholds
from edge_bench.report.sections.tracks import tracks
from edge_bench.report.sections.trade_offs import trade_offs
from edge_runner.report import Document, Section, Table
from edge_runner.results import ScoredRun

_SECTIONS = (overview, tracks, thresholds, trade_offs, quantization, attacks, sensitivity, evidence)
_MEDIA = {"digital": "applied digitally", "physical": "printed and photographed"}


def compose(runs: Sequence[ScoredRun], title: str, leading: Sequence[Section], photographs: bool) -> Document:
    """`leading` are the caller's own sections, which follow the answer."""
    if not runs:
        return Document(title, leading)
    merged = Merged(runs)
    sections = [
        Section(part.title, [block for block in part.blocks if not isinstance(block, Table) or block.rows])
        for part in (section(merged) for section in _SECTIONS)
    ]
    return Document(title, [answer(merged, photographs), *leading, *sections], _scope(merged))


def _scope(merged: Merged) -> str:
    results = merged.results
    counts = {
        ("run", "runs"): len(merged.runs),
        ("model", "models"): len({result.build.model for result in results}),
        ("build", "builds"): len({build.top.build for build in merged.builds}),
        ("patch", "patches"): len({result.patch for result in results if result.patch}),
        ("dataset", "datasets"): len({result.setting.dataset for result in results}),
    }
    parts = [f"{count} {words[count != 1]}" for words, count in counts.items()]
    used = [words for medium, words in _MEDIA.items() if any(r.setting.medium == medium for r in results)]
    return " · ".join([*parts, f"patches {', or '.join(used)}"])
