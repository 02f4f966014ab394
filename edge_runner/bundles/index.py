"""bundle.json: a job, with each of its files named by a relative path and a checksum."""

import re
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, Field, model_validator

from edge_devices.profile import Profile
from edge_runner.core.files import fingerprint
from edge_runner.core.geometry import Box
from edge_runner.core.identity import Data, Settings
from edge_runner.core.stored import Since, Stored
from edge_runner.datasets.pairs import Partner
from edge_runner.datasets.samples import Dataset, DatasetInfo, Sample, Skipped
from edge_runner.datasets.targets import Target, lone_person
from edge_runner.models.builds import Build, Manifest
from edge_runner.pipeline.patches import load_patch
from edge_runner.pipeline.run_spec import RunSpec
from edge_runner.runs.execution import Job
from edge_runner.runs.job import PatchJob
from edge_runner.runtimes.profiles import AUTO

INDEX = "bundle.json"
SHA256_PATTERN = r"^[0-9a-f]{64}$"
_AS_IN_A_SAMPLE = ("name", "group", "bystanders", "time_s", "duration_s")


def stays_inside(path: str) -> bool:
    """On any system: no root, drive, backslash, or step upwards."""
    return not re.search(r"^[A-Za-z]:|[\\\0]", path) and not {"", ".", ".."} & set(path.split("/"))


def _checked(path: str) -> str:
    if not stays_inside(path):
        raise ValueError(f"the path {path!r} leaves the bundle's folder")
    return path


InnerPath = Annotated[str, AfterValidator(_checked)]


class PackedFile(Data):
    sha256: str = Field(pattern=SHA256_PATTERN)
    size: int = Field(ge=0)


class PackedBuild(Data):
    folder: InnerPath
    manifest: Manifest


class PackedImage(Settings):
    frozen_keys = ("name", "file", "truth", "group")
    name: str
    file: InnerPath
    truth: Box | None
    """Holds a lone person, and `targets` any others."""
    group: str | None = None
    targets: Annotated[tuple[Target, ...], Since(3)] = ()
    bystanders: Annotated[tuple[Box, ...], Since(3)] = ()
    time_s: Annotated[float | None, Since(3)] = None
    duration_s: Annotated[float | None, Since(3)] = None
    frame_sha256: Annotated[str | None, Since(3)] = None
    """Set where `file` is a video."""

    @classmethod
    def of(cls, sample: Sample, file: str) -> "PackedImage":
        truth = lone_person(sample.targets)
        return cls(
            file=file,
            truth=truth,
            targets=() if truth else sample.targets,
            frame_sha256=sample.video_sha256 and sample.sha256,
            **{key: getattr(sample, key) for key in _AS_IN_A_SAMPLE},
        )

    def sample(self, dataset: str, folder: Path, file_sha256: str) -> Sample:
        return Sample(
            dataset=dataset,
            path=folder / self.file,
            sha256=self.frame_sha256 or file_sha256,
            targets=(Target(self.truth),) if self.truth else self.targets,
            video_sha256=self.frame_sha256 and file_sha256,
            **{key: getattr(self, key) for key in _AS_IN_A_SAMPLE},
        )


def _with_a_target(image: PackedImage) -> PackedImage:
    if not (image.truth or image.targets):
        raise ValueError("an image needs a truth or targets")
    return image


ImageOfTargets = Annotated[PackedImage, AfterValidator(_with_a_target)]


class PackedDataset(Settings):
    frozen_keys = ("info", "images", "skipped")
    info: DatasetInfo
    images: list[ImageOfTargets] = Field(min_length=1)
    skipped: list[Skipped]
    negatives: Annotated[tuple[PackedImage, ...], Since(6)] = ()


class PackedPartner(Data):
    image: ImageOfTargets
    sheet: Box | None


class FileIndex(Stored):
    """What every kind of bundle has."""

    files: dict[InnerPath, PackedFile]
    device: str | Profile = AUTO
    guards: Annotated[tuple[InnerPath, ...], Since(5)] = ()

    @abstractmethod
    def named_files(self) -> Iterator[tuple[str, str | None]]:
        """Each path that the rest of the index names, with its checksum where it gives one."""

    @abstractmethod
    def job(self, folder: Path) -> Job[Any]:
        """The job, where its files lie in `folder`."""

    @model_validator(mode="after")
    def _names_only_its_own_files(self) -> "FileIndex":
        for path, sha256 in (*self.named_files(), *((path, None) for path in self.guards)):
            if path not in self.files or sha256 not in (None, self.files[path].sha256):
                raise ValueError(f"{path!r} is not among its files, or has two checksums")
        folders = {str(parent) for path in self.files for parent in PurePosixPath(path).parents}
        if clashes := sorted(folders & self.files.keys()):
            raise ValueError(f"{clashes[0]!r} is both a file and a folder")
        return self

    @property
    def files_id(self) -> str:
        return fingerprint({path: file.sha256 for path, file in self.files.items()})[:16]


IndexT = TypeVar("IndexT", bound=FileIndex)


class BundleIndex(FileIndex, RunSpec):
    builds: dict[str, PackedBuild] = Field(min_length=1)
    patches: dict[str, InnerPath]
    datasets: list[PackedDataset] = Field(min_length=1)
    partners: dict[str, PackedPartner] = {}
    runtime: str | None = None

    @model_validator(mode="after")
    def _builds_have_models(self) -> "BundleIndex":
        if not all("model" in build.manifest.files for build in self.builds.values()):
            raise ValueError("a build has no model file")
        return self

    def named_files(self) -> Iterator[tuple[str, str | None]]:
        for build in self.builds.values():
            for file in build.manifest.files.values():
                yield f"{build.folder}/{file.name}", file.sha256
        images = [image for dataset in self.datasets for image in (*dataset.images, *dataset.negatives)]
        images += [partner.image for partner in self.partners.values()]
        yield from ((path, None) for path in [*self.patches.values(), *(image.file for image in images)])

    def job(self, folder: Path) -> PatchJob:
        def sample(dataset: str, image: PackedImage) -> Sample:
            return image.sample(dataset, folder, self.files[image.file].sha256)

        def dataset(item: PackedDataset) -> Dataset:
            samples, negatives = (
                [sample(item.info.name, i) for i in part] for part in (item.images, item.negatives)
            )
            return Dataset(item.info, samples, item.skipped, negatives=negatives)

        patch_files = {label: folder / path for label, path in self.patches.items()}
        paired = self.datasets[0].info.name
        return PatchJob(
            builds={label: Build(item.manifest, folder / item.folder) for label, item in self.builds.items()},
            patches={label: load_patch(path) for label, path in patch_files.items()},
            patch_files=patch_files,
            datasets=list(map(dataset, self.datasets)),
            spec=RunSpec(**dict(self)),
            partners={key: Partner(sample(paired, p.image), p.sheet) for key, p in self.partners.items()},
        )
