"""A build's graded images. Memory holds what became of each, and their boxes wait in a temporary file."""

import math
import sys
from array import array
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from edge_runner.pipeline.scenes import Treatment
from edge_runner.results.columns import Graded
from edge_runner.results.outcomes import Outcome, Reading, Tracks
from edge_runner.results.records import Record
from edge_runner.results.spool import Spool
from edge_runner.results.statistics import group_key
from edge_runner.results.time_blocks import time_blocks

ImageKey = tuple[str, str]
"""Dataset and image."""


class Moment(NamedTuple):
    """A frame of a video."""

    key: ImageKey
    time_s: float
    duration_s: float
    tracks: Tracks
    image: Graded


class ImageIndex:
    """What all builds of a run share about its images, as lists with a row for each."""

    def __init__(self) -> None:
        self.rows: dict[str, dict[str, int]] = {}
        self.datasets: list[str] = []
        self.names: list[str] = []
        self.groups: list[str | None] = []
        self.tracks: list[Tracks] = []
        self.times, self.durations = array("d"), array("d")

    def row_of(self, record: Record) -> int:
        rows = self.rows.setdefault(record.dataset, {})
        if (row := rows.setdefault(record.image, len(self.names))) < len(self.names):
            return row
        dataset = sys.intern(record.dataset)
        self.datasets.append(dataset)
        self.names.append(record.image)
        self.groups.append(group_key(dataset, record.group))
        tracks = tuple(target.track and group_key(dataset, target.track) for target in record.targets or ())
        is_as_before = self.tracks and self.tracks[-1] == tracks
        self.tracks.append(self.tracks[-1] if is_as_before else tracks if any(tracks) else ())
        self.times.append(math.nan if record.time_s is None else record.time_s)
        self.durations.append(record.duration_s or 0)
        return row

    def in_time_order(self, dataset: str) -> list[int]:
        """The rows of its frames. Photographs have none."""
        rows = (row for row in self.rows.get(dataset, {}).values() if not math.isnan(self.times[row]))
        return sorted(rows, key=self.times.__getitem__)

    def cut_videos_into_blocks(self) -> None:
        """A video is often a single group, which would leave figures per image without an interval."""
        for dataset in self.rows:
            rows = self.in_time_order(dataset)
            times = array("d", map(self.times.__getitem__, rows))
            blocks = time_blocks(
                times, [self.tracks[row] for row in rows], [self.groups[row] for row in rows]
            )
            for row, block in zip(rows, blocks, strict=True):
                self.groups[row] = sys.intern(f"{dataset}\0block {block}")


class ImageGroups(Mapping[ImageKey, str | None]):
    """Each image's group, if it has one. Two datasets never share a group."""

    def __init__(self, index: ImageIndex) -> None:
        self._index = index

    def __getitem__(self, key: ImageKey) -> str | None:
        return self._index.groups[self._index.rows[key[0]][key[1]]]

    def __iter__(self) -> Iterator[ImageKey]:
        return zip(self._index.datasets, self._index.names, strict=True)

    def __len__(self) -> int:
        return len(self._index.names)


class _Spooled(NamedTuple):
    spool: Spool
    position: int

    def load(self) -> Reading:
        return Reading.unpacked(self.spool.read(self.position))


class GradedImages(Mapping[ImageKey, Graded]):
    """Those that `keep` has chosen, in the order of their records."""

    def __init__(self, index: ImageIndex, treatments: Iterable[Treatment]) -> None:
        self.index, self._spool = index, Spool.shared()
        self.outcomes: dict[Treatment, list[Outcome | None]] = {shown: [] for shown in treatments}
        self._positions = {shown: array("q") for shown in self.outcomes}
        self._kept = b""

    def add(self, row: int, shown: Treatment, outcome: Outcome) -> None:
        outcomes, positions = self.outcomes[shown], self._positions[shown]
        while len(outcomes) <= row:
            outcomes.append(None)
            positions.append(0)
        outcomes[row], positions[row] = outcome.bare, self._spool.write(outcome.reading.packed())

    def outcome(self, row: int, shown: Treatment) -> Outcome | None:
        outcomes = self.outcomes[shown]
        if row >= len(outcomes) or (bare := outcomes[row]) is None:
            return None
        return bare.of_frame(self.index.tracks[row], (_Spooled(self._spool, self._positions[shown][row]),))

    def is_whole(self, row: int) -> bool:
        return all(row < len(outcomes) and outcomes[row] for outcomes in self.outcomes.values())

    def keep(self, flags: bytes) -> None:
        """One flag for each row of the index."""
        self._kept = flags

    def of_dataset(self, dataset: str | None) -> Iterator[tuple[ImageKey, Graded]]:
        """Of all for None."""
        for row, key in enumerate(zip(self.index.datasets, self.index.names, strict=True)):
            if self._kept[row] and dataset in (None, key[0]):
                yield key, _Image(self, row)

    def moments(self, dataset: str) -> Iterator[Moment]:
        """In time order. Photographs have none."""
        index = self.index
        for row in filter(self._kept.__getitem__, index.in_time_order(dataset)):
            when = index.times[row], index.durations[row]
            yield Moment((dataset, index.names[row]), *when, index.tracks[row], _Image(self, row))

    def __getitem__(self, key: ImageKey) -> Graded:
        if not self._kept[row := self.index.rows[key[0]][key[1]]]:
            raise KeyError(key)
        return _Image(self, row)

    def __iter__(self) -> Iterator[ImageKey]:
        return (key for key, _ in self.of_dataset(None))

    def __len__(self) -> int:
        return self._kept.count(1)


class _Image(Mapping[Treatment, Outcome]):
    __slots__ = ("_images", "_row")

    def __init__(self, images: GradedImages, row: int) -> None:
        self._images, self._row = images, row

    def __getitem__(self, shown: Treatment) -> Outcome:
        outcome = self._images.outcome(self._row, shown)
        assert outcome
        return outcome

    def __contains__(self, shown: object) -> bool:
        return shown in self._images.outcomes

    def __iter__(self) -> Iterator[Treatment]:
        return iter(self._images.outcomes)

    def __len__(self) -> int:
        return len(self._images.outcomes)
