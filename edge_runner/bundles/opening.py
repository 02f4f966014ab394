"""Checks a bundle whole, and only then takes its files in."""

import os
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from edge_runner.bundles import objects
from edge_runner.bundles.index import INDEX, BundleIndex, FileIndex, IndexT, stays_inside
from edge_runner.core.arguments import spread
from edge_runner.core.console import progress
from edge_runner.core.errors import InputError, first_line, unknown_name
from edge_runner.core.files import MIB, check_file, fingerprint
from edge_runner.core.identity import Data
from edge_runner.core.stored import DataT, parse_stored
from edge_runner.datasets.samples import Dataset, content_sha256, cut_short
from edge_runner.datasets.selection import check_limit
from edge_runner.loading.gguf.published import warn_of_other_weights
from edge_runner.loading.rereading import reread
from edge_runner.models.builds import Build
from edge_runner.pipeline.run_spec import RunSpec
from edge_runner.runs.job import PatchJob, check_thresholds

_MAX_INDEX_BYTES = 512 * MIB
_MAX_BUNDLE_BYTES = 2**40
_ZIP_HEADER_BYTES = 30
_CURE = "Copy it again, or make it again with edge-bench pack."


class _Kind(Data):
    kind: str = "patch"


def open_bundle(path: Path) -> tuple[PatchJob, BundleIndex]:
    index, folder = unpack(path, BundleIndex)
    job = index.job(folder)
    for label, build in job.builds.items():
        warn_of_other_weights(label, build.manifest)
    return replace(job, builds={label: reread(build) for label, build in job.builds.items()}), index


def bundle_kind(path: Path) -> str:
    """Which track it is for, without taking its files in."""
    with _archive(path) as archive:
        return _read_index(archive, path, _Kind).kind


def unpack(path: Path, kind: type[IndexT]) -> tuple[IndexT, Path]:
    """Its index, and the folder of the store that now holds its files."""
    with _archive(path) as archive:
        index = _read_index(archive, path, kind)
        _take_files(archive, index, path)
    return index, objects.link_files(index)


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    check_file(path, _MAX_BUNDLE_BYTES)
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    # Zip's reader raises the last three for flags and names that damage has made senseless.
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError) as error:
        raise _unreadable(path, first_line(error)) from error


def chosen_builds(builds: Mapping[str, Build], names: Sequence[str]) -> dict[str, Build]:
    for name in names:
        if name not in builds and name.lower() not in builds:
            raise unknown_name("build of this bundle:", name, builds)
    labels = [name if name in builds else name.lower() for name in names]
    return {label: builds[label] for label in labels or builds}


def narrowed(job: PatchJob, names: Sequence[str], limit: int | None, spec: RunSpec) -> PatchJob:
    """Some of a bundle's builds or images, under other thresholds or defences."""
    builds = chosen_builds(job.builds, names)
    check_limit(limit)
    for build in builds.values():
        check_thresholds(job.model, spec.thresholds, build)
    datasets = [_first(dataset, limit, bool(job.partners)) for dataset in job.datasets]
    return replace(job, builds=builds, datasets=datasets, spec=spec)


def _first(dataset: Dataset, limit: int | None, is_paired: bool) -> Dataset:
    if limit is None or limit >= len(dataset.samples):
        return dataset
    samples, negatives = dataset.samples[:limit], spread(dataset.negatives, limit)
    sha256 = (
        fingerprint([dataset.info.sha256, limit]) if is_paired else content_sha256([*samples, *negatives])
    )
    info = dataset.info.model_copy(update={"selected": limit, "sha256": sha256, "negatives": len(negatives)})
    if info.is_video:
        info = cut_short(info, len(dataset.samples) + info.unreadable)
    return replace(dataset, info=info, samples=samples, negatives=negatives)


def _read_index(archive: zipfile.ZipFile, path: Path, kind: type[DataT]) -> DataT:
    for entry in archive.infolist():
        if not stays_inside(entry.orig_filename.removesuffix("/")) or stat.S_ISLNK(entry.external_attr >> 16):
            raise InputError(
                f"The bundle {path} has an entry that leaves its folder, {entry.orig_filename!r}, so "
                "edge-bench pack did not make it. Do not use it."
            )
    if INDEX not in archive.namelist() or archive.getinfo(INDEX).file_size > _MAX_INDEX_BYTES:
        raise _unreadable(path, f"it has no usable {INDEX}")
    return parse_stored(kind, archive.read(INDEX), f"The bundle {path}", _CURE)


def _unreadable(path: Path, cause: str) -> InputError:
    """A bundle begins with its index, so its first bytes tell it from other files however it ends."""
    with path.open("rb") as file:
        start = file.read(_ZIP_HEADER_BYTES + len(INDEX))
    if start.endswith(INDEX.encode()) or not start:
        return InputError(f"The bundle {path} is cut off or damaged ({cause}). {_CURE}")
    return InputError(f"{path} is not a bundle. Make one with edge-bench pack; a model goes after --model.")


def _take_files(archive: zipfile.ZipFile, index: FileIndex, path: Path) -> None:
    sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
    for name, file in index.files.items():
        if sizes.get(name) != file.size:
            raise InputError(f"In the bundle {path}, {name} is missing or fails its checksum. {_CURE}")
    missing = {file.sha256: file.size for file in index.files.values() if not objects.is_whole(file.sha256)}
    objects.check_room(missing)
    with (
        tempfile.TemporaryDirectory(dir=objects.objects_folder(), prefix=".arriving-") as arriving,
        progress("Checking the bundle", len(index.files)) as advance,
    ):
        for count, (name, file) in enumerate(index.files.items(), start=1):
            keep_as = Path(arriving, file.sha256) if file.sha256 in missing else Path(os.devnull)
            with archive.open(name) as content, keep_as.open("wb") as kept:
                sha256 = objects.copy_and_hash(content, kept)
            if sha256 != file.sha256:
                raise InputError(f"In the bundle {path}, {name} fails its checksum. {_CURE}")
            advance(count, "")
        for sha256 in missing:
            Path(arriving, sha256).replace(objects.object_path(sha256))
