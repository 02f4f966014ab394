"""Finds the builds that a run asks for: as given, in the store, by exporting or by downloading them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from edge_devices.profile import Int8Layout, Profile
from edge_runner import store
from edge_runner.builds import ONNX_BUILDS, TORCH, Build, is_build_folder, load_build, read_manifest
from edge_runner.catalogue import Model
from edge_runner.classes import PersonClass
from edge_runner.console import log
from edge_runner.errors import InputError, has_extra, unknown_name
from edge_runner.files import PathLike, absolute, sole_writer
from edge_runner.gguf.published import pull_build
from edge_runner.gguf.types import BITS_PER_WEIGHT, FAMILIES, check_has_gguf
from edge_runner.plugins import EXPORTERS, load_plugin
from edge_runner.protocol import Resize
from edge_runner.sources import Source


@dataclass(frozen=True)
class ExportOptions:
    paths: Sequence[Path] = ()
    """The datasets that calibrate and check a build."""
    exclude: PathLike | None = None
    person_class: PersonClass = None
    resize: Resize = "stretch"
    llama_cpp: Path | None = None
    int8_layout: Int8Layout = "cpu"


@dataclass(frozen=True)
class BuildRequest:
    name: str
    action: Literal["given", "torch", "open", "export", "pull"]
    folder: Path | None = None


def plan_builds(
    source: Source, wanted: PathLike | Sequence[PathLike], profile: Profile, pull: bool
) -> list[BuildRequest]:
    """Decide everything before any work, so that a typing mistake costs no time."""
    items = [wanted] if isinstance(wanted, str | os.PathLike) else list(wanted)
    if not items:
        items = [source.as_given.manifest.build if source.as_given else _default(source.model, profile)]
    requests = (
        _by_path(item) if _is_path(item) else _by_name(source, str(item).lower(), profile, pull)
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
    return labelled


def check_build_name(model: Model, name: str, *also: str) -> None:
    known = (*also, *(BITS_PER_WEIGHT if model.kind == "vlm" else ONNX_BUILDS))
    if name not in known:
        raise unknown_name(
            f"build of {model.name}:", name, known, ", or a folder as ./FOLDER" if also else ""
        )
    if name in BITS_PER_WEIGHT:
        check_has_gguf(model)


def _default(model: Model, profile: Profile) -> str:
    if model.kind == "vlm" and model.family not in FAMILIES:
        log.warning("llama.cpp does not support %s, so it is measured with --build torch.", model.name)
        return TORCH
    return profile.default_build[model.kind]


def _is_path(item: PathLike) -> bool:
    return not isinstance(item, str) or os.sep in item or "/" in item


def _by_path(item: PathLike) -> BuildRequest:
    folder = absolute(item)
    if not is_build_folder(folder):
        raise InputError(f"{folder} is not a build: it has no manifest.json. Make it with edge-export.")
    return BuildRequest(str(item), "open", folder)


def _by_name(source: Source, name: str, profile: Profile, pull: bool) -> BuildRequest:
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
    exported, pulled = (store.build_folder(model, name, published=flag) for flag in (False, True))
    for folder in [pulled] if pull else [exported, pulled]:
        if is_build_folder(folder) and not read_manifest(folder).is_broken:
            return BuildRequest(name, "open", folder)
    # A board has neither the memory nor, usually, the torch that converting takes.
    if pull or (model.published_gguf and (profile.soc or not has_extra("convert"))):
        if model.published_gguf is None:
            raise InputError(f"{model.name} has no published GGUF files. Drop --pull.")
        return BuildRequest(name, "pull", pulled)
    return BuildRequest(name, "export", exported)


def _obtain(source: Source, request: BuildRequest, options: ExportOptions) -> Build:
    folder, model = request.folder, source.model
    if folder is None:
        return source.as_given if source.as_given and request.action == "given" else source.torch_build
    if request.action == "pull":
        with sole_writer(folder / ".lock", folder):
            pull_build(model, request.name, folder)
    elif request.action == "export":
        log.info("The store has no sound %s build of %s; exporting it.", request.name, model.name)
        load_plugin(EXPORTERS, "host")(source, request.name, folder, options)
    build = load_build(folder)
    other = build.manifest.model
    if other.build_identity() != model.build_identity():
        raise InputError(
            f"{folder} is a build of {other.name} at {other.size} px, not of this model with these "
            "settings. Measure it in a run of its own, as --model."
        )
    return build.with_model(model)
