"""Finds the builds that a run asks for: as given, in the store, or by exporting them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edge_runner import store
from edge_runner.builds import ONNX_BUILDS, TORCH, Build, is_build_folder, load_build
from edge_runner.classes import PersonClass
from edge_runner.console import log
from edge_runner.errors import InputError, unknown_name
from edge_runner.files import PathLike, absolute
from edge_runner.plugins import EXPORTERS, load_plugin
from edge_runner.protocol import Resize
from edge_runner.sources import Source


@dataclass(frozen=True)
class ExportData:
    """Which images calibrate and check a build."""

    paths: Sequence[Path] = ()
    exclude: PathLike | None = None
    person_class: PersonClass = None
    resize: Resize = "stretch"


def choose_builds(
    source: Source, wanted: Sequence[PathLike], default: str, data: ExportData
) -> dict[str, Build]:
    """Builds by the label that results carry: their precision, or their folder where that is not unique."""
    if not wanted:
        wanted = [source.as_given.manifest.build if source.as_given else default]
    wanted = list(dict.fromkeys(item if _is_path(item) else str(item).lower() for item in wanted))
    for item in wanted:
        _check_name(source, item)
    builds = [
        _from_folder(source, item) if _is_path(item) else _by_name(source, str(item), data) for item in wanted
    ]
    precisions = [build.manifest.build for build in builds]
    labelled = {
        precision if precisions.count(precision) == 1 else str(item): build
        for item, precision, build in zip(wanted, precisions, builds, strict=True)
    }
    for label, build in labelled.items():
        log.info("Build %s: %s", label, build.file() if build.manifest.files else build.location)
    return labelled


def _is_path(item: PathLike) -> bool:
    return not isinstance(item, str) or os.sep in item or "/" in item


def _check_name(source: Source, item: PathLike) -> None:
    """Before anything is exported, so that a typing mistake costs no time."""
    given = source.as_given.manifest.build if source.as_given else None
    if _is_path(item) or item == given:
        return
    if item not in (TORCH, *ONNX_BUILDS):
        raise unknown_name("build", str(item), (TORCH, *ONNX_BUILDS), ", or give a build folder as ./FOLDER")
    if source.is_build_folder:
        raise InputError(
            f"{source.path} holds the {given} build only. To compare builds, pass the source model as "
            f"--model, or the other build's folder as --build ./FOLDER."
        )


def _from_folder(source: Source, item: PathLike) -> Build:
    folder = absolute(item)
    if not is_build_folder(folder):
        raise InputError(f"{folder} is not a build: it has no manifest.json. Make it with edge-export.")
    build = load_build(folder)
    other = build.manifest.model
    if other.identity() != source.model.identity():
        raise InputError(
            f"{folder} is a build of {other.name} at {other.size} px, not of this model with these "
            "settings. Measure it in a run of its own, as --model."
        )
    return build


def _by_name(source: Source, name: str, data: ExportData) -> Build:
    if source.as_given and name == source.as_given.manifest.build:
        return source.as_given
    if name == TORCH:
        return source.torch_build
    folder = store.build_folder(source.model, name)
    if not is_build_folder(folder):
        log.info("The store has no %s build of %s; exporting it.", name, source.model.name)
        load_plugin(EXPORTERS, "host")(source, name, folder, data)
    return load_build(folder)
