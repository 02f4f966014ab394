"""`export_build`: from a user's options to a checked build folder."""

import os
import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, get_args

from edge_runner.core import (
    BrokenBuildError,
    InputError,
    OtherResultsError,
    PathLike,
    PersonClass,
    Resize,
    Targets,
    absolute,
    require_extra,
    sole_writer,
    unknown_name,
)
from edge_runner.datasets import as_paths
from edge_runner.loading import (
    ExportOptions,
    Source,
    build_folder,
    build_lock,
    check_build_name,
    pull_build,
    resolve_source,
)
from edge_runner.models import (
    MANIFEST,
    REFERENCE_FILE,
    Manifest,
    describe_size,
    is_build_folder,
    read_manifest,
    write_manifest,
)
from edge_runner.runs import selection_for
from edge_runner.runtimes import find_profile

_WORKSPACE = ".exporting"
_BUILD_FILES = ("model.onnx", "model.gguf", "mmproj.gguf", REFERENCE_FILE)
_CURE = "Choose another --out, or pass --overwrite to replace it."


def export_build(
    model: PathLike,
    build: str,
    *,
    data: PathLike | Sequence[PathLike] = (),
    out: PathLike | None = None,
    device: str = "cpu",
    size: int | str | tuple[int, int] | None = None,
    prompt: str | None = None,
    system_prompt: str | None = None,
    resize: Resize | None = None,
    exclude: PathLike | None = None,
    person_class: PersonClass = None,
    target_class: str | int | None = None,
    targets: Targets | None = None,
    every: float | None = None,
    labels_from: PathLike | None = None,
    pull: bool = False,
    llama_cpp: PathLike | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Make a build and check it, as `edge-export` does with the flags of the same names.

    Returns the manifest, plus `folder`. A build that fails its check is kept, marked broken, and raises
    `BrokenBuildError`. Bad input raises `InputError`.
    """
    given = dict(locals())
    if resize not in (None, *get_args(Resize)):
        raise unknown_name("resize", str(resize), get_args(Resize))
    layout = find_profile(device).int8_layout
    source = resolve_source(
        model,
        size=size,
        prompt=prompt,
        system_prompt=system_prompt,
        person_class=person_class,
        target_class=target_class,
    )
    precision = build.lower()
    check_build_name(source.model, precision)
    if source.is_only_a_build:
        raise InputError(f"{source.path} is a build already. Export from the model that it was made from.")
    stored = build_folder(source.model, precision, published=pull, int8_layout=layout)
    folder = stored if out is None else absolute(out)
    written = (folder, *(folder / name for name in _BUILD_FILES))
    if source.path and any(path.exists() and path.samefile(source.path) for path in written):
        raise InputError(f"A build in {folder} would replace its own source. Choose another --out.")
    converter = None if llama_cpp is None else absolute(llama_cpp)
    options = ExportOptions(
        as_paths(data),
        selection_for(source, given),
        resize or source.model.resize,
        source.model.pad,
        converter,
        layout,
    )
    with build_lock(source.model, precision) if folder == stored else nullcontext():
        if not overwrite:
            _check_nothing_is_lost(source, precision, folder, options, pull)
        if pull:
            manifest = pull_build(source.model, precision, folder)
        else:
            manifest = export_missing(source, precision, folder, options)
    if manifest.parity and manifest.is_broken:
        raise BrokenBuildError(
            f"The {precision} build of {source.model.name} is broken: {manifest.parity.reason}. It is marked "
            f"so in {folder / MANIFEST}, and edge-run will not measure it. Check the source model with "
            "--build torch."
        )
    return {**manifest.model_dump(mode="json"), "folder": str(folder)}


def export_missing(source: Source, precision: str, folder: Path, options: ExportOptions) -> Manifest:
    """The entry point through which `edge-run` gets a build that the store lacks."""
    purpose = f"Making the {precision} build of {source.model.name}"
    if source.model.kind == "vlm":
        require_extra("convert", purpose)
        from edge_export.gguf.build import export_vlm as make
    else:
        require_extra("export", purpose)
        from edge_export.onnx.detectors import export_detector as make

    workspace = folder / _WORKSPACE
    is_new = not folder.exists()
    try:
        with sole_writer(folder / ".lock", folder):
            shutil.rmtree(workspace, ignore_errors=True)
            workspace.mkdir()
            try:
                manifest = make(source, precision, workspace, options)
                _publish(manifest, workspace, folder)
            finally:
                shutil.rmtree(workspace, ignore_errors=True)
    finally:
        if is_new and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
    return manifest


def _publish(manifest: Manifest, workspace: Path, folder: Path) -> None:
    """The manifest comes last; until then the old one's checksums give a half-replaced build away."""
    for file in manifest.files.values():
        with (workspace / file.name).open("rb+") as written:
            os.fsync(written.fileno())
        (workspace / file.name).replace(folder / file.name)
    write_manifest(folder, manifest)


def _check_nothing_is_lost(
    source: Source, precision: str, folder: Path, options: ExportOptions, pull: bool
) -> None:
    """Making the same build again is fine; replacing anything else has to be asked for."""
    if not is_build_folder(folder):
        if clashes := [folder / name for name in _BUILD_FILES if (folder / name).exists()]:
            raise OtherResultsError(f"{clashes[0]} exists and is not part of a build.", _CURE)
        return
    earlier = read_manifest(folder)
    found = []
    if earlier.model.build_identity() != source.model.build_identity():
        found.append(f"{earlier.model.name} at {describe_size(earlier.model.frame_size)}")
    if earlier.build != precision:
        found.append(earlier.build)
    if bool(earlier.tools) == pull:
        found.append("converted here" if earlier.tools else "downloaded")
    if made := earlier.calibration:
        if (made.datasets, made.resize) != ([path.name for path in options.paths], options.resize):
            found.append("calibrated on other images")
        if precision == "int8" and made.layout != options.int8_layout:
            found.append(f"laid out for {made.layout}")
    if found:
        raise OtherResultsError(f"{folder} holds another build ({', '.join(found)}).", _CURE)
