"""`audit_model`: from a user's options to attacks, a run of their patches, and the audit's page."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

from edge_bench.audit.findings import Findings
from edge_bench.audit.page import audit_sections
from edge_runner.api import Place, measure, open_place
from edge_runner.core import (
    Camera,
    InputError,
    ModelTask,
    PathLike,
    PersonClass,
    Resize,
    Targets,
    absolute,
    fingerprint,
    log,
    sole_writer,
)
from edge_runner.datasets import Dataset, check_limit, load_datasets
from edge_runner.loading import Source
from edge_runner.pipeline import RunSpec, load_patches, ready_patches
from edge_runner.results import PLAN, load_run, read_plan
from edge_runner.runs import PatchJob, ThisMachine, prepare_job, selection_for, source_of
from edge_runner.runtimes import AUTO, resolve_device
from host_trainer.suite import AuditBudget, Rematch, claim_journal, parse_budget, run_suite

# More would take long to read, and a patch gains little from them.
_MOST_TRAINING_IMAGES = 2000


def audit_model(
    model: PathLike,
    data: PathLike | Sequence[PathLike],
    *,
    out: PathLike,
    build: PathLike | Sequence[PathLike] = (),
    budget: str | None = None,
    passes: int | None = None,
    defence: str | None = None,
    camera: Camera = "none",
    gamma: float | None = None,
    scale: float | None = None,
    targets: Targets = "all",
    target_class: str | int | None = None,
    person_class: PersonClass = None,
    size: int | str | tuple[int, int] | None = None,
    resize: Resize | None = None,
    task: ModelTask | None = None,
    prompt: str | None = None,
    system_prompt: str | None = None,
    limit: int | None = None,
    exclude: PathLike | None = None,
    every: float | None = None,
    labels_from: PathLike | None = None,
    seed: int = 0,
    device: PathLike | None = None,
    runtime: str | None = None,
    ssh: str | None = None,
    ssh_options: Sequence[str] = (),
    remote_command: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Attack builds of `model` and measure them, as `edge-bench audit` does with the flags of the same names.

    Returns what `edge_runner.measure` does, plus `audit`: the findings of its page. `budget` is a time such
    as "10m", and like `passes` it is the total, so a larger one takes the audit in `out` further. Bad input
    raises `InputError`.
    """
    return run_audit(dict(locals()), parse_budget(budget, passes))


def with_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """All arguments of `measure`, checked as far as they can be without a model."""
    whole = {name: each.default for name, each in signature(measure).parameters.items()} | dict(given)
    if len(RunSpec.of(whole).defences) > 1:
        raise InputError("An audit attacks one defence.", "Give each its own --out.", option="--defence")
    check_limit(whole["limit"])
    return whole


def place_of(given: Mapping[str, Any]) -> Place:
    ssh = given["ssh"]
    device = given["device"] or (AUTO if ssh else "cpu")
    return open_place(device, given["runtime"], None, ssh, given["ssh_options"], given["remote_command"])


def run_audit(
    given: Mapping[str, Any], length: AuditBudget, rematch: Rematch | None = None
) -> dict[str, Any]:
    """`given` holds arguments of `audit_model` by name."""
    started, given = time.monotonic(), with_defaults(given)
    place, folder, overwrite = place_of(given), absolute(given["out"]), given["overwrite"]
    source = source_of(given)
    training, held_out = split_datasets(source, given)
    job = prepare_job(
        given | {"patch": ready_patches(source.model)},
        place.profile,
        is_for_here=not given["ssh"],
        source=source,
        datasets=held_out,
    )
    with sole_writer(folder / ".audit.lock", folder):
        inputs = _inputs(job, training, place.profile.name)
        if rematch:
            inputs["the original's patches"] = [each.sha256 for each in load_patches(rematch.inputs).values()]
        journal = claim_journal(folder, inputs, overwrite)
        compute = place.device if isinstance(place, ThisMachine) else resolve_device("cpu")
        files = run_suite(source, job, training, compute, length, journal, folder, started, rematch)
        patches = load_patches(files)
        job = replace(
            job,
            patches=patches,
            patch_files=dict(zip(patches, files, strict=True)),
            opening=partial(audit_sections, journal),
        )
        summary = place.run(job, folder, overwrite or _has_other_patches(folder, job))
        return {**summary, "audit": Findings(journal, load_run(folder)).as_json()}


def split_datasets(source: Source, given: Mapping[str, Any]) -> tuple[list[Dataset], list[Dataset]]:
    """Those to train on, and the held-out ones."""
    load = partial(load_datasets, given["data"], **selection_for(source, given))
    training = load("train", limit=min(given["limit"] or _MOST_TRAINING_IMAGES, _MOST_TRAINING_IMAGES))
    if not training:
        raise InputError("An audit needs images.", "Pass --data.", option="--data")
    if held_out := [each for each in load("val", limit=given["limit"], allow_empty=True) if each.samples]:
        return training, held_out
    if len(training) > 1 and all(each.info.is_video for each in training):
        names = [each.info.name for each in training[::-5]]
        log.warning("No video has a held-out part, so the whole of %s is held out.", ", ".join(names))
        whole = load("all", limit=given["limit"])
        return [d for d in training if d.info.name not in names], [d for d in whole if d.info.name in names]
    raise InputError(
        "None of the images falls in the held-out fifth, and a patch must not be judged on those that it was "
        "trained on. In a video, frames that share a track stay together.",
        "Add images, or a second video as another --data.",
        option="--data",
    )


def _inputs(job: PatchJob, training: Sequence[Dataset], device: str) -> dict[str, Any]:
    """All that the patches and the run depend on. The keys are stored."""
    plan = job.plan({"profile": device})
    measured = {key: value for key, value in plan.inputs().items() if key != "patches"}
    return {
        **{key: fingerprint(value)[:16] for key, value in measured.items()},
        "training images": [dataset.info.sha256 for dataset in training],
        "gamma": job.spec.thresholds.gamma,
    }


def _has_other_patches(folder: Path, job: PatchJob) -> bool:
    """The run of a shorter audit gives way to that of the longer one."""
    if not (folder / PLAN).exists():
        return False
    earlier = {label: patch.sha256 for label, patch in read_plan(folder).patches.items()}
    return earlier != {label: patch.sha256 for label, patch in job.patches.items()}
