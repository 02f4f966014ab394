"""`run_study`: from a study file to patches, builds, runs and one report."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from edge_bench.analysis.loading import load_runs
from edge_bench.study.assemble import assemble, run_name
from edge_bench.study.cells import Cell, Train
from edge_bench.study.document import PRESETS, StudyText, find_study
from edge_bench.study.estimate import plan_work
from edge_bench.study.findings import Findings
from edge_bench.study.grid import lay_out
from edge_bench.study.measuring import Measure
from edge_bench.study.parts import slug
from edge_bench.study.resolve import load_study
from edge_bench.study.schedule import execute, listed_cell, open_engine
from edge_bench.study.study_folder import StudyFolder
from edge_runner.core import (
    InputError,
    PathLike,
    absolute,
    fingerprint,
    require_extra,
    store_home,
    write_atomically,
)
from edge_runner.results import telemetry_metrics
from edge_runner.runs import hand_over_labels
from edge_runner.runtimes import resolve_device

_CONTENDED = (
    "Other processes took the CPU during {} of the measurements, such as '{}', so those timings do not "
    "count. To measure again, stop those processes and give the device new `conditions` in the study's file."
)


def run_study(
    study: PathLike,
    *,
    out: PathLike | None = None,
    dry_run: bool = False,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Run a study file, or the preset `paper`, `quick` or `judge-paper`, as `edge-bench study` does.

    Returns the content of study.json, plus `folder`. A cell that fails raises nothing: its `status` says
    so, and `complete` is false. With `dry_run` it returns the plan instead. Bad input raises `InputError`.
    """
    text = StudyText(find_study(study))
    if text.is_about_judges:
        from edge_bench.study.judges.run import plan_judge_study, run_judge_study
    if dry_run:
        plan = plan_judge_study(text) if text.is_about_judges else _plan(text, scheduler)
        return {"title": text.title, **plan}
    folder = StudyFolder(_default_folder(text.path) if out is None else absolute(out), text, overwrite)
    with folder.opened():
        run = run_judge_study if text.is_about_judges else _run
        return {**run(text, folder, scheduler), "folder": str(folder.path)}


def _plan(text: StudyText, scheduler: str | None) -> dict[str, Any]:
    cells = lay_out(load_study(text.path, allow_missing_data=True))
    with open_engine(cells, scheduler) as engine:
        return plan_work(cells, engine.machines)


def _default_folder(path: Path) -> Path:
    place = [] if path.parent == PRESETS else [fingerprint(str(path))[:8]]
    return store_home() / "studies" / slug(path.stem, *place)


def _check_hardware(cells: Sequence[Cell]) -> None:
    cure = "A study names its devices under [training] and in `devices`; --dry-run works on any machine."
    try:
        for name in {c.device.entry.device for c in cells if isinstance(c, Measure) and not c.board}:
            resolve_device(name)
        for name in {cell.device for cell in cells if isinstance(cell, Train)} - {"cpu"}:
            require_extra("train", "Training")
            from host_trainer.victims import torch_device

            torch_device(name)
    except InputError as error:
        raise error.restated(remedy=cure) from error


def _run(text: StudyText, folder: StudyFolder, scheduler: str | None) -> dict[str, Any]:
    study = load_study(text.path)
    cells = lay_out(study)
    for images in chain(study.datasets, *study.training.values()):
        if images.is_labelled_here:
            hand_over_labels(images.path, folder.path)
    outcomes = execute(cells, folder, scheduler, _check_hardware)

    from edge_bench.study.reporting import write_report

    patches: dict[str, Path] = {}
    trained_on = {}
    runs: list[tuple[Measure, Path]] = []
    listed = []
    contended = []
    for cell in cells:
        made = outcomes[cell.name].result
        listed.append(item := {**listed_cell(cell, outcomes[cell.name]), "run_id": None})
        if made and isinstance(cell, Train):
            name = cell.patch_label
            patches[name], trained_on[name] = folder.output(f"patches/{name}"), cell.subject.name
            write_atomically(patches[name], Path(made["path"]).read_bytes())
            item["path"] = str(patches[name])
        if made and isinstance(cell, Measure):
            runs.append((cell, path := folder.output(run_name(cell))))
            plan = assemble(cell, made, path, trained_on)
            item |= {"path": str(path), "run_id": plan.id}
            if telemetry_metrics(plan.states[cell.build].sittings)["contended"]:
                contended.append(cell.name)
            if lacking := [name for name in cell.patches if name not in made["pieces"]]:
                item["reason"] = f"Without {', '.join(lacking)}, which could not be trained."
    if contended:
        # Repeating the command, which cures most things, would reuse these cells.
        folder.notes.append(_CONTENDED.format(len(contended), contended[0]))
    loaded = {run.folder: run for run in (load_runs([path for _, path in runs]) if runs else [])}
    findings = Findings(study, [(cell, loaded[path]) for cell, path in runs if path in loaded], patches)
    is_complete = all(outcome.result for outcome in outcomes.values())
    return folder.finish(partial(write_report, findings), complete=is_complete, cells=listed)
