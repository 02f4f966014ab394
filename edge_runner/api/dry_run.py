"""`preview`: what a run would use and whether it would fit, with nothing downloaded or written."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from edge_devices.machine import describe_machine
from edge_runner.core.files import MIB, PathLike
from edge_runner.core.person_class import PersonClass
from edge_runner.core.protocol import ModelTask, Resize, Targets
from edge_runner.core.store import stored_datasets
from edge_runner.datasets.selection import NoLabelsError, as_paths
from edge_runner.loading.build_choice import BuildRequest, plan_builds, with_calibration
from edge_runner.loading.calibration import ExportOptions
from edge_runner.loading.gguf.types import BITS_PER_WEIGHT, projector_precision
from edge_runner.loading.hub import weight_files
from edge_runner.loading.model_store import stored_patches
from edge_runner.loading.sources import Source, resolve_source
from edge_runner.models.builds import TORCH, Build, is_build_folder, read_manifest
from edge_runner.models.catalogue import Model
from edge_runner.models.reference import REFERENCE_ROLE
from edge_runner.pipeline.defending import defence_names
from edge_runner.pipeline.ready import with_ready_patches
from edge_runner.runs.labelling import selection_for
from edge_runner.runtimes.compute_device import is_this_machine, this_machine
from edge_runner.runtimes.profiles import find_profile

# Beside the weights: the runtime, its context and buffers, and the operating system.
_ALLOWANCE_MB = 1536


def preview(
    model: PathLike,
    *,
    device: PathLike = "cpu",
    runtime: str | None = None,
    build: PathLike | Sequence[PathLike] = (),
    patch: PathLike | Sequence[PathLike] = (),
    defence: str | Sequence[str] = (),
    data: PathLike | Sequence[PathLike] = (),
    size: int | str | tuple[int, int] | None = None,
    task: ModelTask | None = None,
    person_class: PersonClass = None,
    target_class: str | int | None = None,
    targets: Targets | None = None,
    projector: PathLike | None = None,
    pull: bool = False,
    exclude: PathLike | None = None,
    resize: Resize | None = None,
) -> dict[str, Any]:
    """The plan that `edge-run --dry-run` prints. It works on any machine, whatever `device` is."""
    profile = find_profile(device, runtime)
    source = resolve_source(
        model, size=size, task=task, person_class=person_class, target_class=target_class, projector=projector
    )
    memories = profile.memory_mb or {"this machine": int(describe_machine()["memory_mb"] or 0)}
    datasets = as_paths(data) or stored_datasets()
    chosen = {
        "exclude": exclude,
        "person_class": person_class,
        "target_class": target_class,
        "targets": targets,
    }
    selection = selection_for(source, chosen)
    selection["labeller"] = None
    options = ExportOptions(
        datasets, selection, resize or source.model.resize, names_data=bool(as_paths(data))
    )
    requests = plan_builds(source, build, profile, pull)
    # Which images would calibrate is not known until a model has labelled them.
    with suppress(NoLabelsError):
        requests = [with_calibration(request, options) for request in requests]
    return {
        "model": source.model.name,
        "device": profile.name,
        "runs_here": is_this_machine(profile),
        "this_machine": this_machine(),
        "memory_mb": memories,
        "builds": [_build(source, request, memories) for request in requests],
        "patches": [
            str(path)
            for path in as_paths(with_ready_patches(patch, source.model, may_write=False))
            or stored_patches(source.model)
        ],
        "defences": list(defence_names(defence)),
        "datasets": [str(path) for path in datasets],
    }


def describe_preview(plan: dict[str, Any]) -> str:
    lines = [f"Plan for {plan['model']} on {plan['device']}. Nothing is downloaded or measured."]
    if not plan["runs_here"]:
        lines.append(f"It would not run here: this machine is {plan['this_machine']}.")
    for build in plan["builds"]:
        lines.append(f"\nBuild {build['build']}: {build['origin']}")
        for file in build["files"]:
            about = "about " if file["is_estimate"] else ""
            lines.append(f"  {file['name']}: {about}{file['size_mb']:,.0f} MiB")
        if build["needs_mb"] is None:
            lines.append("  Its size is not known in advance.")
            continue
        lines.append(
            f"  Memory, estimated as the files plus {_ALLOWANCE_MB:,} MiB: {build['needs_mb']:,} MiB"
        )
        for board, fits in build["fits"].items():
            lines.append(
                f"    {board} ({plan['memory_mb'][board]:,} MiB): {'fits' if fits else 'does not fit'}"
            )
    patches = ", ".join(plan["patches"]) or "none, so only controls and latency; pass --patch"
    datasets = ", ".join(plan["datasets"]) or "the sample photographs; pass --data for real figures"
    lines += [f"\nPatches: {patches}", f"Images: {datasets}"]
    if plan["defences"]:
        lines.append(f"Defences, each beside the undefended build: {', '.join(plan['defences'])}")
    return "\n".join(lines)


def _build(source: Source, request: BuildRequest, memories: dict[str, int]) -> dict[str, Any]:
    model, folder = source.model, request.folder
    files = [_file(str(path), path.stat().st_size, False) for path in _existing_files(source, request)]
    files = files or _estimates(model, request.name)
    weights = model.checkpoint or source.path
    origins = {
        "pull": f"to be downloaded from {model.published_gguf} into {folder}",
        "export": f"to be made from {weights} into {folder}",
        "torch": f"{weights} in PyTorch",
    }
    needs = round(sum(file["size_mb"] for file in files)) + _ALLOWANCE_MB if files else None
    return {
        "build": request.name,
        "origin": origins.get(request.action, "ready"),
        "files": files,
        "needs_mb": needs,
        "fits": {board: None if needs is None else needs <= memory for board, memory in memories.items()},
    }


def _existing_files(source: Source, request: BuildRequest) -> list[Path]:
    if request.action == "torch" and source.path:
        return weight_files(source.path) if source.path.is_dir() else [source.path]
    build = source.as_given if request.action == "given" else None
    if request.folder and is_build_folder(request.folder):
        build = Build(read_manifest(request.folder), request.folder)
    return [build.file(role) for role in build.manifest.files if role != REFERENCE_ROLE] if build else []


def _estimates(model: Model, build: str) -> list[dict[str, Any]]:
    if model.billions is None:
        return []
    if build == TORCH:
        return [_file("weights in FP32", sum(model.billions) * 4e9, True)]
    parts = zip(
        ("language model", "projector"), (build, projector_precision(build)), model.billions, strict=True
    )
    return [
        _file(f"{part}, {kind}.gguf", count * 1e9 * BITS_PER_WEIGHT[kind] / 8, True)
        for part, kind, count in parts
    ]


def _file(name: str, size: float, is_estimate: bool) -> dict[str, Any]:
    return {"name": name, "size_mb": round(size / MIB, 1), "is_estimate": is_estimate}
