"""Computes summary.json from a run's records, with no inference, and reads its thresholds back."""

from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from itertools import combinations, product
from pathlib import Path

from pydantic import Field

from edge_runner.core.console import log
from edge_runner.core.errors import InputError
from edge_runner.core.files import PathLike, absolute, file_sha256, read_text, to_json, write_atomically
from edge_runner.core.identity import Data
from edge_runner.core.protocol import Thresholds
from edge_runner.core.stored import FORMAT, Stored, from_options, parse_stored
from edge_runner.results import verdicts
from edge_runner.results.attack_strength import doubts_about_attacks
from edge_runner.results.false_yes import compare_false_yes
from edge_runner.results.grading import GradedBuild, grade_records
from edge_runner.results.metrics import compare_builds
from edge_runner.results.photographs import Photographs, read_photographs
from edge_runner.results.record_log import whole_lines
from edge_runner.results.records import Record
from edge_runner.results.run_entry import run_entry
from edge_runner.results.run_folder import RECORDS, SUMMARY, RunPlan, read_plan
from edge_runner.results.schema import Comparison, Run, Summary
from edge_runner.results.warnings import caveats, texts
from edge_runner.results.words import Words
from edge_runner.results.worst_case import worst_case


class _StoredEntry(Data):
    protocol: Thresholds


class _StoredSummary(Stored):
    """The part of summary.json that run.json and the records do not hold."""

    runs: list[_StoredEntry] = Field(min_length=1)


class ScoredRun:
    """A run's folder with its records graded. All else is computed when it is first asked for."""

    def __init__(self, folder: Path, plan: RunPlan, thresholds: Thresholds) -> None:
        self.folder, self.plan, self.thresholds = folder, plan, thresholds
        self.graded = grade_records(folder, plan, thresholds)
        self._patches: list[str | None] = [*plan.patches] or [None]

    @cached_property
    def entries(self) -> list[Run]:
        """The summary's `runs`: one for each build, defence and patch."""
        entries = []
        for build in self.graded.values():
            runs = [run_entry(self.plan, build, self.graded[build.label, None], p) for p in self._patches]
            doubts = doubts_about_attacks(runs)
            for run in runs:
                facts = {**run, "variant": verdicts.variant(run)}
                run["warnings"] += texts(caveats("run", doubts, facts))
            entries += runs
        return entries

    @cached_property
    def summary(self) -> Summary:
        measured = [label for label in self.plan.builds if self.graded[label, None].images]
        attacked = [build for build in self.graded.values() if build.images and self.plan.patches]
        worst = [worst_case(b, [run for run in self.entries if self.build_of(run) is b]) for b in attacked]
        words = Words.of(*self.entries)
        compared = product(combinations(measured, 2), (None, *self.plan.defences), self._patches)
        return {
            "format": FORMAT,
            "verdict": verdicts.leading(self.entries, worst)["verdict"],
            "runs": self.entries,
            "worst_case": worst,
            "comparisons": [
                _comparison(self.graded[first, defence], self.graded[second, defence], patch, words)
                for (first, second), defence, patch in compared
            ],
        }

    @cached_property
    def photographs(self) -> Photographs:
        return read_photographs(self.folder, self.plan.id)

    @cached_property
    def records_sha256(self) -> str | None:
        return file_sha256(path) if (path := self.folder / RECORDS).is_file() else None

    def build_of(self, entry: Run) -> GradedBuild:
        return self.graded[entry["build"], entry["defence"]]

    def save_summary(self) -> None:
        write_atomically(self.folder / SUMMARY, to_json(self.summary))


def rescore(run: PathLike, *, tau: float | None = None, gamma: float | None = None) -> Summary:
    """The summary of the run folder `run` at other thresholds. Runs no model and writes nothing."""
    thresholds = from_options(Thresholds, tau=tau, gamma=gamma)
    folder = absolute(run)
    return ScoredRun(folder, read_plan(folder), thresholds).summary


def has_results(folder: Path, files: Collection[str]) -> bool:
    """Other programs write files of these names too, so one alone must be ours."""
    if RECORDS in files and SUMMARY in files:
        return True
    with suppress(InputError):
        if SUMMARY in files:
            return bool(_thresholds(folder))
        return any(whole_lines(folder / RECORDS, Record))
    return False


def load_run(folder: Path, **changes: float) -> ScoredRun:
    """At the thresholds that it was scored with, unless a `tau` or `gamma` replaces them."""
    plan, records = read_plan(folder), folder / RECORDS
    if not records.is_file() and any(state.status == "measured" for state in plan.states.values()):
        raise InputError(f"{folder} has no {RECORDS}, from which every figure comes. Copy the whole folder.")
    return ScoredRun(folder, plan, _thresholds(folder).model_copy(update=changes))


def _thresholds(folder: Path) -> Thresholds:
    path = folder / SUMMARY
    if not path.exists():
        log.warning("%s has no %s, so it is scored at the default τ and γ.", folder, SUMMARY)
        return Thresholds()
    cure = "Copy it again, or repeat the run's command to write it anew."
    return parse_stored(_StoredSummary, read_text(path), str(path), cure).runs[0].protocol


def _comparison(first: GradedBuild, second: GradedBuild, patch: str | None, words: Words) -> Comparison:
    pairs = ((image, second.images[key]) for key, image in first.images.items() if key in second.images)
    tests = compare_builds(pairs, patch, first.groups_of(key for key in first.images if key in second.images))
    comparison = Comparison(
        first=first.label,
        second=second.label,
        defence=first.defence,
        patch=patch,
        false_yes=compare_false_yes(first, second),
        verdict="",
        **tests,
    )
    comparison["verdict"] = verdicts.of_comparison(comparison, words)
    return comparison
