"""Finds the builds that a run asks for: as given, in the store, by exporting or by downloading them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from edge_devices.profile import Int8Layout, Profile
from edge_runner.core.arguments import as_list
from edge_runner.core.console import log
from edge_runner.core.errors import InputError, has_extra, unknown_name
from edge_runner.core.files import PathLike, absolute
from edge_runner.core.plugins import EXPORTERS, load_plugin
from edge_runner.loading.calibration import ExportOptions, describe_calibration, folder_for_calibration
from edge_runner.loading.engine_file import ENGINE_SUFFIXES, engine_of
from edge_runner.loading.function_source import no_builds
from edge_runner.loading.gguf.published import pull_build, warn_of_other_weights
from edge_runner.loading.gguf.types import BITS_PER_WEIGHT, FAMILIES, check_has_gguf
from edge_runner.loading.model_store import build_folder, build_lock, why_no_build
from edge_runner.loading.rereading import reread
from edge_runner.loading.sources import Source
from edge_runner.models.builds import ONNX_BUILDS, TORCH, Build, is_build_folder, load_build, read_manifest
from edge_runner.models.catalogue import Model
from edge_runner.models.spec import describe_size
from edge_runner.runtimes.function import PYTHON

_PRECISIONS = {"vlm": tuple(BITS_PER_WEIGHT), "detector": ONNX_BUILDS}


@dataclass(frozen=True)
class BuildRequest:
    name: str
    action: Literal["given", "torch", "open", "engine", "export", "pull"]
    folder: Path | None = None
    """For an engine, its file."""
    is_for_store: bool = False
    """Whether it was asked for by name, so that `folder` is our choice and not the user's."""


def plan_builds(
    source: Source,
    wanted: PathLike | Sequence[PathLike],
    profile: Profile,
    pull: bool,
    is_for_here: bool = True,
) -> list[BuildRequest]:
    """Decide everything before any work, so that a typing mistake costs no time."""
    is_on_board = is_for_here and profile.soc is not None
    items = as_list(wanted)
    if source.model.is_function and (pull or any(item != PYTHON for item in items)):
        raise no_builds(source.model)
    if not items and source.as_given:
        items = [source.as_given.manifest.build]
    items = items or [*_defaults(source.model, profile, is_on_board and not pull)]
    requests = (
        _by_path(item) if _is_path(item) else _by_name(source, str(item).lower(), profile, pull, is_on_board)
        for item in items
    )
    return list(dict.fromkeys(requests))


def obtain_builds(source: Source, requests: list[BuildRequest], options: ExportOptions) -> dict[str, Build]:
    """Builds by the label that results carry: their precision, or their folder where that is not unique."""
    builds = [_obtain(source, request, options) for request in requests]
    precisions = [build.manifest.build for build in builds]
    labelled = {
        precision if precisions.count(precision) == 1 else request.name: build
        for request, precision, build in zip(requests, precisions, builds, strict=True)
    }
    for label, build in labelled.items():
        log.info("Build %s: %s", label, build.file() if build.manifest.files else build.location)
        warn_of_other_weights(label, build.manifest)
        if build.manifest.model.one_off:
            log.warning(
                "%s does not list the files that it loads, so its weights could change unseen and no later "
                'command can resume this run. To allow that, list them there: DEPENDS_ON = ["weights.bin"].',
                source.path,
            )
        if (made := build.manifest.calibration) and made.layout == "cpu" and made.kernels is None:
            log.warning("An earlier release made %s, which may be slow. Export it again.", build.location)
    return labelled


def with_calibration(request: BuildRequest, options: ExportOptions) -> BuildRequest:
    """A stored INT8 build serves only the calibration that it has. Another gets a folder beside it."""
    usual = request.folder
    if not usual or not request.is_for_store or request.action != "open":
        return request
    made = read_manifest(usual).calibration
    if made is None or (folder := folder_for_calibration(usual, made, options)) == usual:
        return request
    mismatch = f"{usual} was calibrated on {describe_calibration(made)}, but this run asks for other frames"
    if folder is None or not (_is_sound(folder) or has_extra("export")):
        obstacle = "this machine lacks the export extra" if folder else "a dataset has no train images"
        log.warning("%s. It is measured all the same, since %s to make another.", mismatch, obstacle)
        return request
    log.warning("%s, so it gets a build of its own. To measure the other, pass it as --build.", mismatch)
    return replace(request, action="open" if _is_sound(folder) else "export", folder=folder)


def check_build_name(model: Model, name: str, *also: str) -> None:
    if model.is_function:
        raise no_builds(model)
    if name not in (known := (*also, *_PRECISIONS[model.kind])):
        otherwise = ", or a folder as ./FOLDER" if also else ""
        raise unknown_name(f"build of {model.name}:", name, known, otherwise)
    if name in BITS_PER_WEIGHT:
        check_has_gguf(model)


def _defaults(model: Model, profile: Profile, prefers_stored: bool) -> list[str]:
    if model.kind == "vlm" and model.family not in FAMILIES:
        log.warning("llama.cpp does not support %s, so it is measured with --build torch.", model.name)
        return [TORCH]
    default = profile.default_build[model.kind]
    # A board makes no builds, so it measures what it was sent.
    names = _PRECISIONS[model.kind] if prefers_stored else ()
    stored = [name for name in names if _in_store(model, name, profile, is_on_board=True)]
    return stored if stored and default not in stored else [default]


def _in_store(model: Model, name: str, profile: Profile, is_on_board: bool) -> Path | None:
    layouts: list[Int8Layout] = [profile.int8_layout]
    if is_on_board and not has_extra("export"):
        layouts.append("cpu")
    folders = [build_folder(model, name, int8_layout=layout) for layout in layouts]
    if model.kind == "vlm":
        folders.append(build_folder(model, name, published=True))
    return next(filter(_is_sound, folders), None)


def _is_sound(folder: Path) -> bool:
    return is_build_folder(folder) and not read_manifest(folder).is_broken


def _is_path(item: PathLike) -> bool:
    return (
        not isinstance(item, str) or os.sep in item or "/" in item or item.lower().endswith(ENGINE_SUFFIXES)
    )


def _by_path(item: PathLike) -> BuildRequest:
    folder = absolute(item)
    if folder.suffix.lower() in ENGINE_SUFFIXES and not folder.is_dir():
        return BuildRequest(str(item), "engine", folder)
    if not is_build_folder(folder):
        raise InputError(f"{folder} is not a build: it has no manifest.json. Make it with edge-export.")
    return BuildRequest(str(item), "open", folder)


def _by_name(source: Source, name: str, profile: Profile, pull: bool, is_on_board: bool) -> BuildRequest:
    model = source.model
    given = source.as_given.manifest.build if source.as_given else None
    if name == given:
        return BuildRequest(name, "given")
    check_build_name(model, name, TORCH)
    if source.is_only_a_build:
        raise InputError(
            f"{source.path} holds the {given} build only. To compare builds, pass the source model as "
            f"--model, or the other build's folder as --build ./FOLDER."
        )
    if name == TORCH:
        return BuildRequest(name, "torch")
    if name == "fp32" and given:
        raise InputError(f"{source.path} is {given} already. For an fp32 build, give the FP32 model.")
    pulled = build_folder(model, name, published=True)
    stored = (pulled if _is_sound(pulled) else None) if pull else _in_store(model, name, profile, is_on_board)
    if stored:
        return BuildRequest(name, "open", stored, is_for_store=True)
    # A board has neither the memory nor, usually, the torch that converting takes.
    if pull or (model.published_gguf and (is_on_board or not has_extra("convert"))):
        if model.published_gguf is None:
            raise InputError(f"{model.name} has no published GGUF files. Drop --pull.")
        return BuildRequest(name, "pull", pulled, is_for_store=True)
    folder = build_folder(model, name, int8_layout=profile.int8_layout)
    return BuildRequest(name, "export", folder, is_for_store=True)


def _obtain(source: Source, request: BuildRequest, options: ExportOptions) -> Build:
    folder, model = request.folder, source.model
    if folder is None:
        return source.as_given if source.as_given and request.action == "given" else source.torch_build
    if request.action == "engine":
        return engine_of(source.as_given, folder)
    if request.is_for_store:
        folder = _from_store(source, request, options)
    build = load_build(folder)
    other = build.manifest.model
    if not model.fits_build_of(other):
        raise InputError(
            f"{folder} is a build of {other.name} at {describe_size(other.frame_size)}, not of this model "
            "with these settings. Measure it in a run of its own, as --model."
        )
    return reread(build.with_model(model), source.as_given)


def _from_store(source: Source, planned: BuildRequest, options: ExportOptions) -> Path:
    model, request = source.model, with_calibration(planned, options)
    if request.action != "open":
        with build_lock(model, request.name):
            # The command that held the lock before may have made this build, or another in its place.
            if planned.folder and planned.action != "open" and _is_sound(planned.folder):
                request = with_calibration(replace(planned, action="open"), options)
            if request.folder and not _is_sound(request.folder):
                _make(source, request, request.folder, options)
    assert request.folder
    return request.folder


def _make(source: Source, request: BuildRequest, folder: Path, options: ExportOptions) -> None:
    model, name = source.model, request.name
    if request.action == "pull":
        pull_build(model, name, folder)
        return
    cause = why_no_build(model, name, folder, options.int8_layout)
    if folder != build_folder(model, name, int8_layout=options.int8_layout):
        cause = " with this calibration"
    log.info("The store has no sound %s build of %s%s; exporting it.", name, model.name, cause)
    load_plugin(EXPORTERS, "host")(source, name, folder, options)
