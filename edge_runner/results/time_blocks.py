"""Cuts a video into blocks of time that may count as independent."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from edge_runner.results.outcomes import Tracks

SHORTEST_BLOCK_S = 10.0
_STAYS_PER_BLOCK = 2


def time_blocks(
    times: Sequence[float], tracks: Sequence[Tracks], stretches: Sequence[Hashable]
) -> Iterator[int]:
    """The block of each frame, for frames in time order.

    What a patch does to someone lasts as long as they stay, so a block outlasts the typical stay. One person
    who stays throughout is thus one block, however long the video. No block spans two stretches.
    """
    length = max(SHORTEST_BLOCK_S, _STAYS_PER_BLOCK * _typical_stay(times, tracks))
    ends = dict(zip(stretches, times, strict=True))
    block, start, current = -1, 0.0, object()
    for time, stretch in zip(times, stretches, strict=True):
        # What is left of a stretch joins its last block unless it fills one.
        if stretch != current or min(time - start, ends[stretch] - time) >= length:
            block, start, current = block + 1, time, stretch
        yield block


def _typical_stay(times: Sequence[float], tracks: Sequence[Tracks]) -> float:
    """The median over all appearances, so that many brief tracks do not outvote a long one."""
    spans: dict[str | None, tuple[float, float]] = {}
    appearances: Counter[str | None] = Counter()
    for time, shown in zip(times, tracks, strict=True):
        for track in shown or (None,):
            spans[track] = spans.get(track, (time,))[0], time
            appearances[track] += 1
    remaining = appearances.total() / 2
    for stay, count in sorted((last - first, appearances[track]) for track, (first, last) in spans.items()):
        if (remaining := remaining - count) < 0:
            return stay
    return 0
