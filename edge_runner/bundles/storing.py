"""Puts what a job brought into the store, so that `edge-run --model M` finds it from then on.

A later job replaces what an earlier one brought. What the user made or put there is never touched.
"""

import csv
import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from edge_runner.bundles.objects import link
from edge_runner.core.console import log
from edge_runner.core.files import file_sha256, fingerprint, make_folder, write_atomically
from edge_runner.core.store import slug, store_home
from edge_runner.datasets.photographs import SAMPLE_PHOTOGRAPHS
from edge_runner.datasets.samples import Dataset
from edge_runner.datasets.selection import CAVEAT_FILE
from edge_runner.datasets.split import is_in_split
from edge_runner.datasets.targets import lone_person
from edge_runner.loading.model_store import build_folder, patches_folder
from edge_runner.models.builds import Build, write_manifest
from edge_runner.pipeline.patches import save_patch
from edge_runner.runs.job import PatchJob

_MARK = ".from-a-bundle"
# So that a part of a dataset is not taken for the whole.
_PART = "-bundled"


def add_to_store(job: PatchJob) -> None:
    make_folder(store_home())
    with FileLock(store_home() / ".stocking.lock"):
        for build in job.builds.values():
            _store_build(build)
        if not job.partners:
            _store_patches(job)
            for dataset in job.datasets:
                _store_dataset(dataset)


def _store_build(build: Build) -> None:
    manifest = build.manifest
    layout = manifest.calibration.layout if manifest.calibration else "cpu"
    with _replacing(build_folder(manifest.model, slug(manifest.build), int8_layout=layout)) as folder:
        for role, file in manifest.files.items():
            link(build.file(role), folder / file.name)
        write_manifest(folder, manifest)


def _store_patches(job: PatchJob) -> None:
    folder = patches_folder(job.model)
    for label, patch in job.patches.items():
        path = folder / f"{slug(label.removesuffix('.png'))}.png"
        mark = path.with_name(f".{path.name}{_MARK}")
        if not path.exists() or (mark.is_file() and mark.read_text() == file_sha256(path)):
            save_patch(path, patch)
            write_atomically(mark, file_sha256(path))


def _store_dataset(dataset: Dataset) -> None:
    """Only held-out images of one person, since those are what a run without --data scores."""
    samples = [sample for sample in dataset.samples if is_in_split(sample.path, "val", sample.group)]
    if dataset.info.added_settings() or not all(lone_person(sample.targets) for sample in samples):
        return
    own = store_home() / "data" / slug(dataset.info.name.removesuffix(_PART))
    if not samples or own.name == SAMPLE_PHOTOGRAPHS or own.exists():
        return
    with _replacing(own.with_name(own.name + _PART)) as folder:
        table = io.StringIO()
        rows = csv.writer(table)
        rows.writerow(["image", "x1", "y1", "x2", "y2", "split_group"])
        for sample in samples:
            name = f"{sample.sha256[:12]}/{sample.path.name}"
            link(sample.path, folder / name)
            rows.writerow([name, *(f"{value:.2f}" for value in sample.truth), sample.group or ""])
        write_atomically(folder / "boxes.csv", table.getvalue())
        if dataset.info.caveat:
            write_atomically(folder / CAVEAT_FILE, dataset.info.caveat)


@contextmanager
def _replacing(destination: Path) -> Iterator[Path]:
    """A folder to fill, which then takes the place of `destination` unless that is the user's own."""
    make_folder(destination.parent)
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".arriving-") as workspace:
        folder = Path(workspace, "new")
        yield folder
        if destination.is_symlink() or (destination.exists() and not _is_as_we_left_it(destination)):
            log.info("The store keeps its own %s.", destination)
            return
        write_atomically(folder / _MARK, _listing(folder))
        shutil.rmtree(destination, ignore_errors=True)
        folder.rename(destination)


def _is_as_we_left_it(folder: Path) -> bool:
    return (folder / _MARK).is_file() and (folder / _MARK).read_text() == _listing(folder)


def _listing(folder: Path) -> str:
    files = (path for path in sorted(folder.rglob("[!.]*")) if path.is_file())
    return fingerprint([(str(p.relative_to(folder)), p.stat().st_size, p.stat().st_mtime_ns) for p in files])
