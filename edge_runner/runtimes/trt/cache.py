"""Engines are built at first use, and kept by graph, GPU and TensorRT version."""

import hashlib
import sys
from pathlib import Path

from filelock import FileLock

from edge_runner.core.errors import InputError, RuntimeFailedError
from edge_runner.core.files import fingerprint, make_folder, write_atomically
from edge_runner.core.geometry import Size
from edge_runner.core.store import engines_folder
from edge_runner.models.builds import Build
from edge_runner.models.layouts import Axes
from edge_runner.models.reference import REFERENCE_ROLE
from edge_runner.models.spec import input_shape
from edge_runner.runtimes.trt.builder import build_plan
from edge_runner.runtimes.trt.cuda import first_gpu
from edge_runner.runtimes.trt.engine import Engine, RefusedPlanError, split_prefix
from edge_runner.runtimes.trt.library import tensorrt

# Raise it whenever the builder's settings change.
_SETTINGS_VERSION = 1


def cached_engine(build: Build, axes: Axes) -> tuple[Engine, Path, bool]:
    """The engine, its file, and whether it had to be built."""
    manifest, size = build.manifest, build.manifest.model.frame_size
    version, gpu = tensorrt().__version__, first_gpu()
    folder = engines_folder(f"{gpu.name}-sm{gpu.capability}x{gpu.multiprocessors}-tensorrt{version}")
    hashes = sorted(file.sha256 for role, file in manifest.files.items() if role != REFERENCE_ROLE)
    # A square's one side keeps the engines of earlier releases in use.
    sides = size.width if size.width == size.height else size
    key = fingerprint([hashes, sides, _SETTINGS_VERSION])[:16]
    path = folder / f"{key}-{manifest.build}.engine"
    checksum = path.with_suffix(".sha256")
    make_folder(folder)
    with FileLock(folder / ".lock"):
        if path.is_file():
            plan = path.read_bytes()
            try:
                # TensorRT does not notice every change to the weights in a plan.
                if not checksum.is_file() or checksum.read_bytes() != _sha256(plan):
                    raise RefusedPlanError("it is cut off or changed")
                return Engine(plan, size, str(build.file()), axes), path, False
            except RefusedPlanError as error:
                print(f"The cached engine {path} cannot be used: {error}.", file=sys.stderr)
        print(
            f"Building the {manifest.build} engine for this GPU, once. It can take minutes.", file=sys.stderr
        )
        plan = build_plan(build.file(), manifest.build, input_shape(size, axes=axes), folder / "timing.cache")
        write_atomically(path, plan)
        write_atomically(checksum, _sha256(plan))
    try:
        return Engine(plan, size, str(build.file()), axes), path, True
    except RefusedPlanError as error:
        raise RuntimeFailedError(f"TensorRT cannot load the engine that it built ({error})") from error


def own_engine(path: Path, size: Size, axes: Axes = "nchw") -> Engine:
    """A user's engine has no graph behind it, so it cannot be built again."""
    version, gpu = tensorrt().__version__, first_gpu()
    content = path.read_bytes()
    try:
        return Engine(content[split_prefix(content)[1] :], size, str(path), axes)
    except RefusedPlanError as error:
        raise InputError(
            f"TensorRT {version} on {gpu.name} (compute capability {gpu.capability}) refuses {path}: "
            f"{error}. An engine runs only whole, and on the GPU and TensorRT version that built it. Build "
            "it again here, or give its ONNX file as --model."
        ) from error


def _sha256(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
