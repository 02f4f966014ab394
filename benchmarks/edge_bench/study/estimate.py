"""A dry run: what is finished, and how long the rest would take by a few steps timed on this machine."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from edge_bench.study.cells import Cell, Inputs, Train
from edge_bench.study.isolation import call_isolated
from edge_bench.study.machines import Machine
from edge_bench.study.measuring import Measure
from edge_bench.study.schedule import finished_cells
from edge_runner.core import EdgePatchError, log
from edge_runner.datasets import Sample
from edge_runner.loading import resolve_source
from edge_runner.models import TORCH, load_build
from edge_runner.pipeline import CLEAN, GRAY, NOISE, load_frame
from edge_runner.runtimes import open_runtime, resolve_device
from host_trainer.training import checkpoint_path, load_checkpoint, seconds_per_call, seconds_per_step
from host_trainer.victims import attacked_builds


def plan_work(cells: Sequence[Cell], machines: Sequence[Machine]) -> dict[str, Any]:
    finished = finished_cells(cells, machines)
    estimator = Estimator(cells, finished, machines[0])
    listed = []
    for cell in cells:
        item: dict[str, Any] = {"name": cell.name, "kind": cell.kind, "status": "finished"}
        if cell.name not in finished:
            item |= {"status": "to do", **estimator.estimate(cell)._asdict()}
        if isinstance(cell, Train) and cell.can_do_with(finished) and all(i.info for i in cell.selections):
            path = cell.patch_file(finished)
            item |= {"path": str(path), "checkpoint": str(checkpoint_path(path))}
        listed.append(item)
    seconds = [item["seconds"] for item in listed if item["status"] == "to do"]
    return {"cells": listed, "seconds": sum(filter(None, seconds)), "not_estimated": seconds.count(None)}


class Estimate(NamedTuple):
    seconds: float | None
    basis: str
    """What was timed, or why nothing was."""


class Estimator:
    def __init__(self, cells: Sequence[Cell], finished: Inputs, machine: Machine) -> None:
        self._cells = {cell.name: cell for cell in cells}
        self._finished, self._machine = finished, machine
        self._timed: dict[str, float | EdgePatchError] = {}

    def estimate(self, cell: Cell) -> Estimate:
        if not isinstance(cell, Train | Measure):
            return Estimate(None, "it has no steps to time")
        if cell.board:
            return Estimate(None, "it runs on a board")
        if cell.subject.model.is_function:
            return Estimate(None, "a dry run runs no Python model")
        if not self._has_weights(cell):
            return Estimate(None, "the weights are not downloaded yet")
        if not all(i.info for i in cell.selections):
            return Estimate(None, "a dataset is missing")
        try:
            return self._training(cell) if isinstance(cell, Train) else self._measuring(cell)
        except EdgePatchError as error:
            return Estimate(None, f"timing failed: {error}")

    def _has_weights(self, cell: Cell) -> bool:
        if cell.kind == "download":
            return cell.name in self._finished
        return all(self._has_weights(self._cells[name]) for name in cell.needs)

    def _training(self, cell: Train) -> Estimate:
        images = sum(images.info.selected for images in cell.selections if images.info)
        steps = cell.budget.steps(images, cell.recipe.batch_size)
        is_built = cell.can_do_with(self._finished)
        if is_built and (checkpoint := cell.furthest_checkpoint(self._finished)):
            steps = max(0, steps - load_checkpoint(checkpoint).header.steps)
        given = cell.model_options(self._finished) if is_built else {"model": cell.subject.given}
        each = self._time(cell, cell.name, _time_step, cell, given)
        stand_in = "" if is_built else ", timed in the source model"
        return Estimate(steps * each, f"{steps:,} steps of {each:.2g} s{stand_in}")

    def _measuring(self, cell: Measure) -> Estimate:
        assert cell.images.info
        is_built = all(name in self._finished for name in cell.needs)
        patches = len(cell.patches)
        if is_built:
            untrained = sum(name not in self._finished for name in cell.wants)
            patches = untrained + len(cell.unmeasured(self._finished, self._machine))
        frames = (
            cell.images.info.selected * (len((CLEAN, GRAY, NOISE)) + patches) + cell.images.info.negatives
        )
        folder = cell.exported(self._finished) if is_built else None
        given = cell.subject.source.as_given
        # A build that is still to be made is timed by its source.
        timed = cell.build if is_built else given.manifest.build if given else TORCH
        what = f"{cell.subject.name} {timed} {cell.device.name}"
        each = self._time(cell, what, _time_frame, cell, timed, folder)
        stand_in = "" if is_built else f", timed in the {timed} build"
        return Estimate(frames * each, f"{frames:,} frames of {each:.2g} s{stand_in}")

    def _time(self, cell: Cell, what: str, function: Callable[..., float], *arguments: Any) -> float:
        if what not in self._timed:
            log.info("Timing a few steps: %s", what)
            try:
                self._timed[what] = call_isolated(cell.home, _offline, function, *arguments)
            except EdgePatchError as error:
                self._timed[what] = error
        if isinstance(seconds := self._timed[what], EdgePatchError):
            raise seconds
        return seconds


def _offline(function: Callable[..., float], *arguments: Any) -> float:
    # A model may need more than its weights, such as a text encoder.
    os.environ["HF_HUB_OFFLINE"] = "1"
    log.setLevel(logging.ERROR)
    return function(*arguments)


def _samples(cell: Cell, count: int) -> list[Sample]:
    limits = ((images, min(count, images.options["limit"] or count)) for images in cell.selections)
    return [sample for images, limit in limits for sample in images.read(limit=limit).samples][:count]


def _time_step(cell: Train, given: dict[str, Any]) -> float:
    samples = _samples(cell, cell.recipe.batch_size)
    source = resolve_source(given["model"], **cell.subject.options)
    (attacked,) = attacked_builds([source], given.get("source", ()))
    return seconds_per_step(attacked, samples, cell.recipe, cell.device)


def _time_frame(cell: Measure, name: str, folder: Path | None) -> float:
    source = cell.subject.source
    build = load_build(folder).with_model(source.model) if folder else source.as_given
    if build is None or name == TORCH:
        build = source.torch_build
    frame = load_frame(_samples(cell, 1)[0], source.model.frame_size, cell.staging.resize, source.model.pad)
    entry = cell.device.entry
    target = resolve_device(entry.device, entry.threads, entry.runtime).for_build(build)
    with open_runtime(build, target) as runtime:
        return seconds_per_call(lambda: runtime.predict(frame.pixels))
