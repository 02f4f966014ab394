"""Gets frames ready for a run: each image is decoded once, and never while a frame is being timed."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import psutil

from edge_runner.core.files import MIB
from edge_runner.core.images import UnreadableImageError
from edge_runner.datasets.samples import Sample
from edge_runner.pipeline.scenes import Frames, SceneBuilder

_Attempt = Frames | UnreadableImageError

# A batch is small, so that a GPU's clocks do not fall while it is made.
_BATCH_BYTES = 12 * MIB
_MAX_THREADS = 4
# What is kept must not be the reason that a build does not fit.
_MAX_KEPT_BYTES = 512 * MIB
_KEPT_SHARE_OF_FREE_MEMORY = 0.05


class Shown(NamedTuple):
    sample: Sample
    staged: Frames


class FrameLoader:
    def __init__(self, scene_builder: SceneBuilder, threads: int) -> None:
        self._builder, self._threads = scene_builder, min(threads, _MAX_THREADS)
        self._kept: dict[Sample, _Attempt] = {}

    def keep(self, samples: Sequence[Sample]) -> None:
        """Decode as many as memory allows, for several builds. Call it before any is loaded, so that a
        board's shared memory does not count them as the first build's.
        """
        budget = min(_MAX_KEPT_BYTES, _KEPT_SHARE_OF_FREE_MEMORY * psutil.virtual_memory().available)
        # A video is streamed, so that memory does not grow with its length.
        stills = [sample for sample in samples if sample.time_s is None]
        chosen = stills[: int(budget // self._builder.scene_bytes)]
        self._kept = dict(zip(chosen, self._together(self._load, chosen), strict=True))

    def frames(
        self, samples: Sequence[Sample], skip: Callable[[Sample, UnreadableImageError], None]
    ) -> Iterator[Shown]:
        """Cores make a batch together and then rest, as work beside a timed frame would slow it."""
        count = max(1, _BATCH_BYTES // (self._builder.scene_bytes * len(self._builder.treatments)))
        for start in range(0, len(samples), count):
            batch = samples[start : start + count]
            for sample, staged in zip(batch, self._together(self._stage, batch), strict=True):
                if isinstance(staged, UnreadableImageError):
                    skip(sample, staged)
                else:
                    yield Shown(sample, staged)

    def _load(self, sample: Sample) -> _Attempt:
        try:
            return self._kept.get(sample) or self._builder.load(sample)
        except UnreadableImageError as error:
            # A new one, as the traceback holds the image.
            return UnreadableImageError(str(error))

    def _stage(self, sample: Sample) -> _Attempt:
        loaded = self._load(sample)
        if isinstance(loaded, UnreadableImageError):
            return loaded
        return self._builder.stage(sample, loaded, self._builder.treatments_of(sample))

    def _together(self, work: Callable[[Sample], _Attempt], samples: Sequence[Sample]) -> list[_Attempt]:
        # A video's frames are decoded one from another.
        if self._threads == 1 or any(sample.video_sha256 for sample in samples):
            return list(map(work, samples))
        # Each reader swaps the process's warning filters, and threads would put them back in the wrong order.
        with warnings.catch_warnings(), ThreadPoolExecutor(self._threads) as pool:
            warnings.simplefilter("ignore")
            return list(pool.map(work, samples))
