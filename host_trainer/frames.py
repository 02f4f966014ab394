"""The frames of a set of samples, decoded once where memory allows."""

from collections.abc import Sequence

from edge_runner.compositor import Frame
from edge_runner.console import progress
from edge_runner.datasets import Sample, Skipped
from edge_runner.datasets.selection import log_skipped
from edge_runner.images import UnreadableImageError
from edge_runner.protocol import Resize

_CACHE_BYTES = 4 * 2**30


class FrameBank:
    def __init__(self, samples: Sequence[Sample], size: int, resize: Resize) -> None:
        self._size, self._resize = size, resize
        self._cached: list[Frame] = []
        self.samples: list[Sample] = []
        """Those that can be read."""
        self.skipped: list[Skipped] = []
        with progress("Reading images", len(samples)) as advance:
            for count, sample in enumerate(samples, start=1):
                self._add(sample)
                advance(count, "")
        log_skipped(self.skipped)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Frame:
        if index < len(self._cached):
            return self._cached[index]
        return self.samples[index].frame(self._size, self._resize)

    def _add(self, sample: Sample) -> None:
        try:
            frame = sample.frame(self._size, self._resize)
        except UnreadableImageError as error:
            self.skipped.append(Skipped(dataset=sample.dataset, image=sample.name, reason=str(error)))
            return
        self.samples.append(sample)
        if len(self.samples) * frame.pixels.nbytes <= _CACHE_BYTES:
            self._cached.append(frame)
