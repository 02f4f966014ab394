"""The frames of a set of samples, decoded once and kept as bytes."""

import math
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from itertools import compress
from pathlib import Path
from typing import IO

import numpy as np

from edge_runner.core import LETTERBOX_PAD, MIB, Pixels, Resize, Size
from edge_runner.datasets import Sample, read_samples
from edge_runner.pipeline import Frame, Scene, load_frame

DEFAULT_FRAME_MEMORY_MIB = 4096

_SHARE_OF_FREE_DISK = 0.5


class FrameStorage:
    """Holds frames in memory up to a budget, and further ones in a nameless file in `folder`."""

    def __init__(self, memory_mib: int = DEFAULT_FRAME_MEMORY_MIB, folder: Path | None = None) -> None:
        self._memory_left = memory_mib * MIB
        self._folder = folder
        self._disk_left = int(_SHARE_OF_FREE_DISK * shutil.disk_usage(folder).free) if folder else 0
        self._file: IO[bytes] | None = None
        self._written = 0

    def keep(self, pixels: Pixels) -> Callable[[], Pixels] | None:
        """What gives the pixels back, or None if there is no room."""
        if pixels.nbytes <= self._memory_left:
            self._memory_left -= pixels.nbytes
            return lambda: pixels
        if self._written + pixels.nbytes > self._disk_left:
            return None
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.seek(self._written)
            is_whole = self._file.write(pixels.tobytes()) == pixels.nbytes
        except OSError:
            is_whole = False
        if not is_whole:
            self._disk_left = 0
            return None
        self._written += pixels.nbytes
        return partial(self._read, self._written - pixels.nbytes, pixels.shape)

    def _read(self, offset: int, shape: tuple[int, ...]) -> Pixels:
        assert self._file
        self._file.seek(offset)
        return np.frombuffer(self._file.read(math.prod(shape)), np.uint8).reshape(shape)


class FrameBank:
    """A frame that its storage has no room for is decoded again each time."""

    def __init__(
        self,
        samples: Sequence[Sample],
        size: Size,
        resize: Resize,
        storage: FrameStorage | None = None,
        pad: int = LETTERBOX_PAD,
    ) -> None:
        load, storage = partial(load_frame, size=size, resize=resize, pad=pad), storage or FrameStorage()

        def keep(sample: Sample) -> tuple[Scene, Callable[[], Pixels]]:
            frame = load(sample)
            return frame.scene, storage.keep(frame.pixels) or (lambda: load(sample).pixels)

        kept, self.skipped = read_samples(samples, keep)
        self.samples = [sample for sample, _ in kept]
        """Those that can be read."""
        self.scenes = [scene for _, (scene, _) in kept]
        self._readers = [reader for _, (_, reader) in kept]

    def only(self, is_wanted: Callable[[Sample], bool]) -> "FrameBank":
        part, kept = copy(self), list(map(is_wanted, self.samples))
        part.samples, part.scenes = [*compress(self.samples, kept)], [*compress(self.scenes, kept)]
        part._readers = [*compress(self._readers, kept)]
        return part

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Frame:
        return Frame(self._readers[index](), self.scenes[index])
