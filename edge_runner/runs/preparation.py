"""From a user's options to a job, for `measure` and `pack_bundle` alike."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edge_devices.profile import Profile
from edge_runner.core.classes import PERSON
from edge_runner.core.console import log
from edge_runner.core.errors import InputError
from edge_runner.core.store import stored_datasets
from edge_runner.datasets.pairs import Partner, load_pairs
from edge_runner.datasets.photographs import sample_photographs
from edge_runner.datasets.samples import Dataset
from edge_runner.datasets.selection import as_paths, load_datasets
from edge_runner.loading.build_choice import obtain_builds, plan_builds
from edge_runner.loading.calibration import ExportOptions
from edge_runner.loading.model_store import stored_patches, why_no_patch
from edge_runner.loading.sources import Source, resolve_source
from edge_runner.models.catalogue import Model
from edge_runner.pipeline.patches import load_patches
from edge_runner.pipeline.ready import with_ready_patches
from edge_runner.pipeline.run_spec import RunSpec
from edge_runner.runs.job import PatchJob, check_thresholds
from edge_runner.runs.labelling import check_all_are_used, selection_for

_OF_THE_MODEL = (
    *("size", "task", "prompt", "system_prompt", "person_class", "target_class"),
    *("projector", "max_tokens", "context"),
)


def source_of(given: Mapping[str, Any]) -> Source:
    """`edge-bench harden` has no `task`."""
    settings = {"task": None, **given}
    return resolve_source(given["model"], **{name: settings[name] for name in _OF_THE_MODEL})


def prepare_job(
    given: Mapping[str, Any],
    profile: Profile,
    *,
    is_for_here: bool,
    source: Source | None = None,
    datasets: list[Dataset] | None = None,
) -> PatchJob:
    """`given` holds the arguments of `measure` by name. All is checked before a build is made or fetched.

    A caller that has loaded the `source` or the `datasets` already hands them over.
    """
    source = source or source_of(given)
    spec = RunSpec.of({**given, "resize": given["resize"] or source.model.resize})
    check_thresholds(source.model, spec.thresholds, source.as_given)
    planned = plan_builds(source, given["build"], profile, given["pull"], is_for_here)
    pairs, named_data = given["pairs"], as_paths(given["data"])
    data_paths = named_data or stored_datasets()
    selection, limit = selection_for(source, given, profile if is_for_here else None), given["limit"]
    partners: dict[str, Partner] = {}
    patch_files = as_paths(with_ready_patches(given["patch"], source.model)) or (
        [] if pairs else _stored_patches(source.model)
    )
    patches = load_patches(patch_files)
    if pairs:
        if len(patch_files) > 1 or spec.staging.eot:
            raise InputError(
                "--pairs scores photographs of one printed patch. Drop --eot and any second --patch."
            )
        if source.model.is_presence:
            raise InputError(
                "--pairs has no photographs without the class, to check a Yes by.", "Drop --task."
            )
        if spec.staging.camera != "none":
            raise InputError("--pairs scores photographs that a real camera took.", "Drop --camera.")
        if given["targets"] not in (None, "single"):
            raise InputError("--pairs scores photographs of one object each.", "Drop --targets.")
        dataset, partners = load_pairs(
            pairs, limit=limit, exclude=given["exclude"], choice=selection["choice"]
        )
        datasets = [dataset]
        if named_data:
            log.warning("With --pairs, --data serves only to calibrate and check builds that are missing.")
    elif data_paths:
        datasets = datasets or load_datasets(data_paths, given["split"], limit=limit, **selection)
    elif (name := source.model.class_name) != PERSON:
        raise InputError(f"The sample photographs show no {name}.", "Pass --data.", option="--data")
    else:
        log.warning("No dataset was given, so the sample photographs stand in. Pass --data for real figures.")
        datasets = [sample_photographs(limit, source.model.is_presence)]
    check_all_are_used(given, datasets)
    options = ExportOptions(
        data_paths,
        selection,
        spec.staging.resize,
        source.model.pad,
        int8_layout=profile.int8_layout,
        names_data=bool(named_data),
    )
    builds = obtain_builds(source, planned, options)
    files = dict(zip(patches, patch_files, strict=True))
    return PatchJob(builds, patches, files, datasets, spec, partners)


def _stored_patches(model: Model) -> list[Path]:
    paths = stored_patches(model)
    for path in paths:
        log.info("Patch: %s", path)
    if not paths:
        log.warning(
            "The store has no patch for %s, so only the controls and latency are measured. %s",
            model.name,
            why_no_patch(model),
        )
    return paths
