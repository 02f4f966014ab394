"""The guard: a small network that finds patches, grays them out and raises an alarm.

Results name a guard by its checksum, and the store keeps a copy under that name. So the name means the same
in a bundle, on a board and in a patch's provenance, wherever the user's own file goes.
"""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image

from edge_runner.core.errors import InputError
from edge_runner.core.files import MIB, absolute, check_file, file_sha256, replacing
from edge_runner.core.images import Pixels
from edge_runner.core.protocol import GRAY_LEVEL
from edge_runner.core.store import store_home
from edge_runner.defences.base import Defence, Defended, whole
from edge_runner.models.builds import Build, Manifest, hashed_files
from edge_runner.models.catalogue import YOLO_ONNX, Model, stored_size
from edge_runner.models.layouts import Head
from edge_runner.models.onnx_outline import read_outline
from edge_runner.models.remedy import Remedy, remedy_in
from edge_runner.runtimes.base import DetectorRuntime, open_runtime
from edge_runner.runtimes.compute_device import ComputeDevice, resolve_device

GUARD = "guard"
GUARD_FILE = "guard.onnx"
MASK, ALARM = range(2)
"""The channels of its output, a coarse map of logits: where a patch lies, and where it is sure of one."""

_NAME_LENGTH = 12
_MAX_BYTES = 256 * MIB
_CURE = f"Give the {GUARD_FILE} that edge-bench harden --guard wrote, as in --defence guard:DIR/{GUARD_FILE}."


class Guard(Defence):
    def __init__(self, stored: Path) -> None:
        self.name, self.path, self.remedy = f"{GUARD}:{stored.stem}", stored, _remedy(stored)
        self._runtime: DetectorRuntime | None = None

    def apply(self, pixels: Pixels, random: np.random.Generator) -> Defended:
        return Defended(self.inspect(pixels)[0], whole(pixels))

    def inspect(self, pixels: Pixels) -> tuple[Pixels, bool]:
        """What the model is shown, and whether there is an alarm. Without one, no pixel changes."""
        runtime = self._runtime = self._runtime or self._open(resolve_device("cpu", 1))
        size, frame = self.remedy.size, pixels
        if pixels.shape[:2] != (size.height, size.width):
            frame = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))
        logits = runtime.raw_outputs(frame)[0][0]
        # NaN passes no threshold, so unchecked it would be a guard that never speaks.
        if not np.isfinite(logits).all():
            raise InputError(
                f"The outputs of {self.name} are not finite (NaN or infinity).", "Train it again."
            )
        if logits[ALARM].max() <= 0:
            return pixels, False
        enlarged = Image.fromarray(logits[MASK]).resize(pixels.shape[1::-1], Image.Resampling.BILINEAR)
        grayed = pixels.copy()
        grayed[np.asarray(enlarged) > 0] = GRAY_LEVEL
        return grayed, True

    @contextmanager
    def running_on(self, device: ComputeDevice) -> Iterator[None]:
        """Otherwise it runs on one core of the CPU."""
        with self._open(device) as runtime:
            usual, self._runtime = self._runtime, runtime
            try:
                for _ in range(runtime.warm_up_frames):
                    self.inspect(np.zeros((*self.remedy.size[::-1], 3), np.uint8))
                yield
            finally:
                self._runtime = usual

    def _open(self, device: ComputeDevice) -> DetectorRuntime:
        """As a detector's build, of which only the raw output is read."""
        files = hashed_files({"model": self.path})
        manifest = Manifest(
            model=Model(name=GUARD, family=YOLO_ONNX, **stored_size(self.remedy.size)),
            build="fp32",
            runtime="onnxruntime",
            source_sha256=files["model"].sha256,
            files=files,
            head=Head(layout="yolov8"),
        )
        build = Build(manifest, self.path.parent)
        return cast(DetectorRuntime, open_runtime(build, device.for_build(build)))


def is_guard(name: str | None) -> bool:
    return (name or "").partition(":")[0].strip().lower() == GUARD


def open_guard(setting: str | None) -> Guard:
    """By its file, the folder that holds that, or the checksum by which results name it."""
    if not setting:
        raise InputError("The defence guard needs its file.", _CURE, option="--defence")
    path = absolute(setting)
    if not re.fullmatch(f"[0-9a-f]{{{_NAME_LENGTH}}}", setting) or path.exists():
        return keep_guard(path / GUARD_FILE if path.is_dir() else path)
    if not _stored(setting).is_file():
        raise InputError(f"The store has no guard {setting}.", _CURE, option="--defence")
    return _guard_in(_stored(setting))


def keep_guard(path: Path) -> Guard:
    if not path.is_file():
        raise InputError(f"The guard {path} does not exist.", _CURE, option="--defence")
    check_file(path, _MAX_BYTES)
    stored = _stored((sha256 := file_sha256(path))[:_NAME_LENGTH])
    if not stored.is_file() or file_sha256(stored) != sha256:
        _remedy(path)
        with replacing(stored) as partial:
            shutil.copyfile(path, partial)
    return _guard_in(stored)


def _stored(checksum: str) -> Path:
    return store_home() / "guards" / f"{checksum}.onnx"


@cache
def _guard_in(stored: Path) -> Guard:
    if not file_sha256(stored).startswith(stored.stem):
        raise InputError(f"The store's copy of the guard, {stored}, has changed.", _CURE, option="--defence")
    return Guard(stored)


def _remedy(path: Path) -> Remedy:
    remedy = remedy_in(read_outline(path), path)
    if remedy is None or remedy.kind != GUARD:
        what = "a hardened model, which goes after --model" if remedy else "no guard"
        raise InputError(f"{path} is {what}.", _CURE, option="--defence")
    return remedy
