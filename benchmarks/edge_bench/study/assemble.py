"""Writes a measured cell as a run folder, with the study's names and none but the study's patches."""

from pathlib import Path

from edge_bench.study.cells import Result
from edge_bench.study.measuring import Measure
from edge_bench.study.parts import slug
from edge_runner.core import write_atomically
from edge_runner.results import (
    RECORDS,
    Photographs,
    RunPlan,
    ScoredRun,
    read_photographs,
    read_plan,
    read_records,
    save_photographs,
    save_plan,
)

_AROUND_THE_IMAGES = ("caveat", "split", "labelled", "dropped", "target_choice", "every_s", "labelled_by")

Origins = dict[str, tuple[Path, str]]
"""For each patch of the study: its piece, and its label there."""


def run_name(cell: Measure) -> str:
    """Its folder within the study's."""
    names = [cell.subject.name, cell.build, cell.device.name, cell.images.name, *filter(None, [cell.variant])]
    return f"{'sweeps' if cell.variant else 'runs'}/{slug(*names)}"


def assemble(cell: Measure, result: Result, folder: Path, trained_on: dict[str, str]) -> RunPlan:
    """`trained_on` names each patch's model."""
    origins = {label: (Path(piece), stored) for label, (piece, stored) in result["pieces"].items()}
    plans = {piece: read_plan(piece) for piece, _ in origins.values()}
    plan = _plan(cell, origins, plans, trained_on)
    save_plan(folder, plan)
    write_atomically(folder / RECORDS, _records(cell, origins, plans, plan.id))
    save_photographs(folder, plan.id, _photographs(cell, origins, plans))
    ScoredRun(folder, plan, cell.thresholds).save_summary()
    return plan


def _plan(cell: Measure, origins: Origins, plans: dict[Path, RunPlan], trained_on: dict[str, str]) -> RunPlan:
    first = next(iter(plans.values()))
    fields = first.model_dump()
    ((label, build),) = fields["builds"].items()
    build["manifest"]["model"]["name"] = cell.subject.name
    states = [state for plan in plans.values() for state in plan.states.values()]
    state = fields["states"][label] | {
        "sittings": [period for state in states for period in state.sittings],
        "peak_memory_mb": max(filter(None, (state.peak_memory_mb for state in states)), default=None),
    }
    fields |= {"builds": {cell.build: build}, "states": {cell.build: state}, "patches": {}}
    for name, (piece, stored) in origins.items():
        fields["patches"][name] = patch = plans[piece].patches[stored].model_dump()
        if name in trained_on:
            for holder in (patch["provenance"], *patch["provenance"]["victims"]):
                holder["model"]["name"] = trained_on[name]
    # A reused piece has the same images, but the dataset around them may have changed.
    if info := cell.images.info:
        fields["datasets"][0] |= {key: getattr(info, key) for key in _AROUND_THE_IMAGES}
    fields["datasets"][0]["name"] = cell.images.name
    fields["device"] |= cell.device.entry.model_dump(include={"name", "conditions"}, exclude_none=True)
    for skip in fields["skipped"]:
        skip["dataset"] = cell.images.name
    return RunPlan.model_validate(fields)


def _photographs(cell: Measure, origins: Origins, plans: dict[Path, RunPlan]) -> Photographs:
    kept = {piece: read_photographs(piece, plan.id) for piece, plan in plans.items()}
    return {
        ((cell.images.name, image), (condition, patch and name)): url
        for name, (piece, stored) in origins.items()
        for ((_, image), (condition, patch)), url in kept[piece].items()
        if patch in (None, stored)
    }


def _records(cell: Measure, origins: Origins, plans: dict[Path, RunPlan], run: str) -> str:
    # The first piece gives the controls, which have no patch.
    wanted = [(None, (next(iter(plans)), None)), *origins.items()]
    renamed = {"run": run, "build": cell.build, "dataset": cell.images.name}
    return "".join(
        record.model_copy(update={**renamed, "patch": name}).model_dump_json(exclude_none=True) + "\n"
        for piece, plan in plans.items()
        for record in read_records(piece / RECORDS, plan.id)
        for name, origin in wanted
        if origin == (piece, record.patch)
    )
