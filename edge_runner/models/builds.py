"""A build is files plus a manifest that says what they are and how they were checked."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import Field

from edge_devices.profile import Int8Layout
from edge_runner.core.errors import InputError
from edge_runner.core.files import file_sha256, read_text, write_atomically
from edge_runner.core.identity import Data
from edge_runner.core.protocol import Resize
from edge_runner.core.stored import Stored, parse_stored
from edge_runner.models.catalogue import Model
from edge_runner.models.layouts import Head
from edge_runner.models.tasks import asked_about

MANIFEST = "manifest.json"
TORCH = "torch"
ONNX_BUILDS = ("fp32", "fp16", "int8")

Verdict = Literal["equal", "drift", "broken", "not checked"]


class BuildFile(Data):
    name: str = Field(pattern=r"^[^/\\]+$")
    sha256: str


class Kernels(Data):
    """How the exporting host's ONNX Runtime runs a quantized graph, read from its optimised form."""

    integer_layers: int
    float_layers: list[str]
    """Those that were quantized and run in float all the same."""
    integer_operators: dict[str, int]


class Calibration(Data):
    method: str
    datasets: list[str]
    resize: Resize
    images: list[str]
    marks: list[str]
    """See `Sample.marks`."""
    on_sample_scenes: bool
    quantized_weight_share: float
    layout: Int8Layout = "cpu"
    kernels: Kernels | None = None
    """None for TensorRT, which chooses its kernels on the device."""


class Parity(Data):
    verdict: Verdict
    reason: str
    images: int = 0
    figures: dict[str, float | None] = {}


class Manifest(Stored):
    model: Model
    build: str
    runtime: str
    source_sha256: str
    """Of the weights that the build was made from."""
    files: dict[str, BuildFile] = {}
    """By role; `model` is the one that a runtime opens."""
    head: Head | None = None
    calibration: Calibration | None = None
    tools: dict[str, str] = {}
    parity: Parity | None = None
    """None where the build is the source itself."""

    @property
    def is_broken(self) -> bool:
        return self.parity is not None and self.parity.verdict == "broken"


@dataclass(frozen=True)
class Build:
    manifest: Manifest
    location: Path
    """The folder of its files; for a `torch` build, the checkpoint."""
    projector: Path | None = None
    """Set where a user's own projector lies in another folder."""
    graph: "Build | None" = None
    """Set for a user's own engine, where the ONNX file that it was built from is known."""

    def file(self, role: str = "model") -> Path:
        if role == "projector" and self.projector:
            return self.projector
        return self.location / self.manifest.files[role].name

    @property
    def head(self) -> Head:
        if self.manifest.head is None:
            raise InputError(f"The manifest in {self.location} has no 'head'. Export the build again.")
        return self.manifest.head

    def with_model(self, model: Model) -> "Build":
        """The same files under a run's prompt and token limits."""
        return replace(self, manifest=self.manifest.model_copy(update={"model": model}))


def hashed_files(paths_by_role: Mapping[str, Path]) -> dict[str, BuildFile]:
    return {role: BuildFile(name=path.name, sha256=file_sha256(path)) for role, path in paths_by_role.items()}


def is_build_folder(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    return parse_stored(Manifest, read_text(path), str(path), "Make the build again with edge-export.")


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Without the task of the run that happened to make it, as one build serves all."""
    if (model := manifest.model).is_presence:
        manifest = manifest.model_copy(update={"model": asked_about(model, "boxes", model.class_name)})
    write_atomically(folder / MANIFEST, manifest.model_dump_json(indent=2) + "\n")


def load_build(folder: Path) -> Build:
    """Open a build folder, and make sure that its files are the ones that were checked."""
    build = Build(read_manifest(folder), folder)
    for role in ("model", "projector") if build.manifest.model.kind == "vlm" else ("model",):
        if role not in build.manifest.files:
            raise InputError(f"{folder / MANIFEST} names no {role}. Make the build again with edge-export.")
    for role, expected in build.manifest.files.items():
        path = build.file(role)
        if not path.is_file() or file_sha256(path) != expected.sha256:
            changed = f"cut off or changed: by its checksum it is not this build's {role}"
            state = changed if path.is_file() else "missing"
            raise InputError(f"{path} is {state}. Copy the build again, or make it again with edge-export.")
    return build
