"""From a job to an index with its files, and from those to one archive."""

import hashlib
import re
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic

from edge_devices.profile import Profile
from edge_runner.bundles.index import (
    INDEX,
    BundleIndex,
    IndexT,
    PackedBuild,
    PackedDataset,
    PackedFile,
    PackedImage,
    PackedPartner,
)
from edge_runner.bundles.objects import copy_and_hash
from edge_runner.core.console import progress
from edge_runner.core.errors import BrokenBuildError, InputError
from edge_runner.core.files import MIB, PathLike, absolute, atomic_file, file_sha256, fingerprint, sole_writer
from edge_runner.core.store import store_home
from edge_runner.datasets.samples import Sample
from edge_runner.defences.registry import guards_among
from edge_runner.models.builds import TORCH, Build, BuildFile
from edge_runner.models.reference import REFERENCE_FILE, REFERENCE_ROLE, save_reference
from edge_runner.runs.device_parity import compute_reference, lacks_reference
from edge_runner.runs.job import PatchJob
from edge_runner.runtimes.function import PYTHON
from edge_runner.runtimes.onnx_session import available_providers
from edge_runner.runtimes.profiles import AUTO


@dataclass(frozen=True)
class Shipment(Generic[IndexT]):
    index: IndexT
    sources: dict[str, Path]
    """Where each of the index's files lies on this machine."""


class Contents:
    """Gathers the files of a shipment, by their paths within it."""

    def __init__(self) -> None:
        self.files: dict[str, PackedFile] = {}
        self.sources: dict[str, Path] = {}

    def add(self, path: str, source: Path, sha256: str | None = None) -> str:
        self.files[path] = PackedFile(sha256=sha256 or file_sha256(source), size=source.stat().st_size)
        self.sources[path] = source
        return path

    def add_guards(self, defences: Iterable[str]) -> tuple[str, ...]:
        return tuple(self.add(f"guards/{guard.path.name}", guard.path) for guard in guards_among(defences))

    def add_build(self, folder: str, label: str, build: Build) -> None:
        if build.manifest.runtime == TORCH:
            raise InputError(
                f"The torch build of {build.manifest.model.name} cannot go to a board, whose runner has no "
                "PyTorch. Choose an exported --build, or measure it on this machine."
            )
        if build.manifest.runtime == PYTHON:
            raise InputError(
                f"{build.manifest.model.name} is a Python function, and a bundle or a board never runs code "
                "that it was sent.",
                "Copy the file to the board, and give it to edge-run there as --model.",
            )
        if (parity := build.manifest.parity) and build.manifest.is_broken:
            cause = f"The build {label} is broken: {parity.reason}."
            raise BrokenBuildError(cause, "Export it again, or leave it out.")
        for role, file in build.manifest.files.items():
            self.add(f"{folder}/{file.name}", build.file(role), file.sha256)


def shipment_of(
    job: PatchJob, device: str | Profile = AUTO, runtime: str | None = None
) -> Shipment[BundleIndex]:
    def image(sample: Sample) -> PackedImage:
        # The file keeps its name, which the split and --eot go by.
        sha256 = sample.video_sha256 or sample.sha256
        path = contents.add(f"images/{sha256[:12]}/{_name(sample.path)}", sample.path, sha256)
        return PackedImage.of(sample, path)

    contents, builds = Contents(), {}
    for number, (label, build) in enumerate(job.builds.items(), start=1):
        folder, listed = f"builds/{number}-{build.manifest.build}", dict(build.manifest.files)
        contents.add_build(folder, label, build)
        if reference := _missing_reference(build, job):
            listed[REFERENCE_ROLE] = BuildFile(name=REFERENCE_FILE, sha256=file_sha256(reference))
            contents.add(f"{folder}/{REFERENCE_FILE}", reference)
        manifest = build.manifest.model_copy(update={"files": listed})
        builds[label] = PackedBuild(folder=folder, manifest=manifest)
    patches = {
        label: contents.add(f"patches/{number}/{_name(path)}", path)
        for number, (label, path) in enumerate(job.patch_files.items(), start=1)
    }
    datasets = [
        PackedDataset(
            info=item.info,
            images=list(map(image, item.samples)),
            skipped=item.skipped,
            negatives=tuple(map(image, item.negatives)),
        )
        for item in job.datasets
    ]
    partners = {key: PackedPartner(image=image(p.sample), sheet=p.sheet) for key, p in job.partners.items()}
    index = BundleIndex(
        guards=contents.add_guards(job.spec.defences),
        files=contents.files,
        builds=builds,
        patches=patches,
        datasets=datasets,
        partners=partners,
        device=device,
        runtime=runtime,
        **dict(job.spec),
    )
    return Shipment(index, contents.sources)


def bundle_path(given: PathLike, overwrite: bool, flag: str) -> Path:
    path = absolute(given)
    if path.is_dir() or (path.exists() and not overwrite):
        remedy = f"Name a new file with {flag}, or pass --overwrite to replace a file."
        raise InputError(f"{path} exists.", remedy, option=(flag, "--overwrite"))
    return path


def write_bundle(shipment: Shipment[IndexT], path: Path) -> dict[str, Any]:
    """A plain zip archive, whose bytes depend on its content alone. Weights and photographs hardly shrink."""
    if path.exists() and any(map(path.samefile, shipment.sources.values())):
        raise InputError(f"{path} is one of the files to pack.", "Give the bundle another name.")
    with (
        sole_writer(path.with_name(f".{path.name}.lock"), path),
        atomic_file(path) as file,
        zipfile.ZipFile(file, "w") as archive,
        progress("Packing", len(shipment.sources)) as advance,
    ):
        archive.writestr(zipfile.ZipInfo(INDEX), shipment.index.model_dump_json(indent=1))
        for count, (name, source) in enumerate(shipment.sources.items(), start=1):
            entry, expected = zipfile.ZipInfo(name), shipment.index.files[name]
            entry.file_size = expected.size
            with source.open("rb") as content, archive.open(entry, "w") as packed:
                if copy_and_hash(content, packed) != expected.sha256:
                    raise InputError(f"{source} changed while it was being packed.", "Repeat the command.")
            advance(count, "")
    return {"path": str(path), "size_mb": round(path.stat().st_size / MIB, 1)}


def _name(file: Path) -> str:
    """Without what an archive or another system cannot hold."""
    return re.sub(r"[\\\ud800-\udfff]", "_", file.name)


def _missing_reference(build: Build, job: PatchJob) -> Path | None:
    """It is kept, so that a repeated command ships the very same files and the board can resume."""
    if not lacks_reference(build) or not available_providers() or not (frames := job.first_frames()):
        return None
    inputs = [file.sha256 for file in build.manifest.files.values()]
    inputs += [hashlib.sha256(frame.tobytes()).hexdigest() for frame in frames]
    path = store_home() / "references" / f"{fingerprint(inputs)[:16]}.npz"
    if not path.is_file():
        save_reference(path, compute_reference(build, frames))
    return path
