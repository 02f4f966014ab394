"""`measure`: from a user's options to records, a summary and a report."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from edge_devices.machine import describe_machine
from edge_runner import store
from edge_runner.build_choice import ExportOptions, obtain_builds, plan_builds
from edge_runner.builds import Build
from edge_runner.catalogue import Model
from edge_runner.classes import PersonClass
from edge_runner.console import log
from edge_runner.datasets import Dataset, Sample, load_datasets
from edge_runner.datasets.photographs import sample_photographs
from edge_runner.datasets.selection import as_paths
from edge_runner.errors import InputError
from edge_runner.files import PathLike, absolute, sole_writer, to_json, write_atomically
from edge_runner.patches import Patch, load_patches
from edge_runner.protocol import Resize, Split, Staging, Thresholds
from edge_runner.recorder import Recorder
from edge_runner.report.gallery import failure_gallery
from edge_runner.report.page import render_report
from edge_runner.run_folder import REPORT, SUMMARY, PlannedBuild, PlannedPatch, RunPlan, claim_folder
from edge_runner.scenes import Stage
from edge_runner.sources import resolve_source
from edge_runner.stored import from_options
from edge_runner.summary import grade_records, summarise
from edge_runner.targets import Target, resolve_target


def measure(
    model: PathLike,
    *,
    device: str = "cpu",
    build: PathLike | Sequence[PathLike] = (),
    patch: PathLike | Sequence[PathLike] = (),
    data: PathLike | Sequence[PathLike] = (),
    split: Split = "val",
    limit: int | None = None,
    exclude: PathLike | None = None,
    person_class: PersonClass = None,
    size: int | None = None,
    prompt: str | None = None,
    max_tokens: int | None = None,
    context: int | None = None,
    projector: PathLike | None = None,
    pull: bool = False,
    resize: Resize = "stretch",
    scale: float | None = None,
    eot: bool = False,
    seed: int = 0,
    tau: float | None = None,
    gamma: float | None = None,
    threads: int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Measure builds of `model` under patches, as `edge-run` does with the flags of the same names.

    Returns the content of summary.json, plus `folder`: where that file, records.jsonl and report.html
    are. A build that is broken or crashes raises nothing; its `status` says so. Bad input raises
    `InputError`.
    """
    staging = from_options(Staging, resize=resize, scale=scale, eot=eot, seed=seed)
    thresholds = from_options(Thresholds, tau=tau, gamma=gamma)
    target = resolve_target(device, threads)
    source = resolve_source(
        model,
        size=size,
        prompt=prompt,
        person_class=person_class,
        projector=projector,
        max_tokens=max_tokens,
        context=context,
    )
    if gamma is not None and source.model.kind == "vlm":
        raise InputError(f"{source.model.name} gives no scores, so there is no threshold. Drop --gamma.")
    requests = plan_builds(source, build, target.profile, pull)
    patches = load_patches(as_paths(patch) or _stored_patches(source.model))
    data_paths = as_paths(data) or store.stored_datasets()
    if data_paths:
        datasets = load_datasets(data_paths, split, limit=limit, exclude=exclude, person_class=person_class)
    else:
        log.warning("No dataset was given, so the sample photographs stand in. Pass --data for real figures.")
        datasets = [sample_photographs(limit)]
    builds = obtain_builds(source, requests, ExportOptions(data_paths, exclude, person_class, resize))

    samples = [sample for dataset in datasets for sample in dataset.samples]
    plan = _plan(target, staging, builds, patches, datasets, samples)
    stage = Stage(source.model.size, staging, {label: item.pixels for label, item in patches.items()})
    folder = store.run_folder(source.model, plan.id) if out is None else absolute(out)
    with sole_writer(folder / ".lock", folder):
        recorder = Recorder(folder, claim_folder(folder, plan, overwrite), stage, samples)
        for label, chosen in builds.items():
            recorder.record(label, chosen, target)
        _check_something_was_read(recorder.plan)
        graded = grade_records(folder, recorder.plan, thresholds)
        summary = summarise(recorder.plan, graded, thresholds)
        write_atomically(folder / SUMMARY, to_json(summary))
        gallery = failure_gallery(summary, graded, samples, stage)
        write_atomically(folder / REPORT, render_report(summary, patches, gallery))
    return {**summary, "folder": str(folder)}


def _stored_patches(model: Model) -> list[Path]:
    paths = store.stored_patches(model)
    for path in paths:
        log.info("Patch: %s", path)
    if not paths:
        log.warning(
            "The store has no patch for %s, so only the controls and latency are measured. "
            "Train one with edge-train, or pass --patch.",
            model.name,
        )
    return paths


def _plan(
    target: Target,
    staging: Staging,
    builds: dict[str, Build],
    patches: dict[str, Patch],
    datasets: list[Dataset],
    samples: list[Sample],
) -> RunPlan:
    def count_among(marks: Collection[str]) -> int:
        known = frozenset(marks)
        return sum(not known.isdisjoint(sample.marks()) for sample in samples) if known else 0

    return RunPlan(
        device={"profile": target.profile.name, "threads": target.threads, **describe_machine()},
        staging=staging,
        builds={
            label: PlannedBuild(
                manifest=(manifest := build.manifest),
                scored_calibration_images=count_among(
                    manifest.calibration.marks if manifest.calibration else ()
                ),
            )
            for label, build in builds.items()
        },
        patches={
            label: PlannedPatch(
                sha256=patch.sha256,
                provenance=patch.provenance,
                scored_training_images=count_among(patch.training_marks),
            )
            for label, patch in patches.items()
        },
        datasets=[dataset.info for dataset in datasets],
        repeated_images=len(samples) - len({sample.sha256 for sample in samples}),
        skipped=[skip for dataset in datasets for skip in dataset.skipped],
    )


def _check_something_was_read(plan: RunPlan) -> None:
    """A file that is cut off has a good header, so this shows only after decoding."""
    for dataset in plan.datasets:
        skipped = [skip for skip in plan.skipped if skip.dataset == dataset.name]
        if len(skipped) == dataset.selected + dataset.unreadable:
            raise InputError(
                f"No image of {dataset.name} can be read; for {skipped[-1].image}, {skipped[-1].reason}. "
                "Copy the dataset again."
            )
