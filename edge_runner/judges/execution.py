"""Scores a folder of saved images on this machine: records, then the summary and the report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edge_runner import store
from edge_runner.builds import Build
from edge_runner.files import PathLike, absolute, fingerprint, to_json, write_atomically
from edge_runner.judges.evaluators import Evaluator
from edge_runner.judges.page import render_report
from edge_runner.judges.plan import JudgePlan
from edge_runner.judges.scoring import Scorer
from edge_runner.judges.summary import grade, summarise
from edge_runner.run_folder import REPORT, SUMMARY
from edge_runner.targets import Target


def results_folder(plan: JudgePlan, out: PathLike | None) -> Path:
    if out is not None:
        return absolute(out)
    inputs = [plan.image_inputs(), *map(plan.judge_inputs, plan.judges)]
    return store.home() / "runs" / f"judge-{fingerprint(inputs)[:16]}"


def score_folder(
    folder: Path, plan: JudgePlan, judges: Mapping[str, Build | Evaluator], target: Target
) -> dict[str, Any]:
    scorer = Scorer(folder, plan, target)
    for label in plan.judges:
        scorer.score(label, judges.get(label))
    grades = grade(folder, scorer.plan)
    summary = summarise(scorer.plan, grades)
    write_atomically(folder / SUMMARY, to_json(summary))
    write_atomically(folder / REPORT, render_report(folder, scorer.plan, summary, grades))
    return {**summary, "folder": str(folder)}
