"""The frames of a video in time: which are looked at, how long each stands for, and which belong together."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

from edge_runner.datasets.labels import LabelledImage

# Times are stored to a microsecond, and containers count in milliseconds.
_SLACK_S = 1e-3


def thinning(every_s: float | None) -> Callable[[float], bool]:
    """Tells, of times in their order, whether each is the first at or after a multiple of `every_s`."""
    due = 0.0

    def is_kept(time_s: float) -> bool:
        nonlocal due
        if every_s and time_s + _SLACK_S >= due:
            due = (math.floor((time_s + _SLACK_S) / every_s) + 1) * every_s
            return True
        return not every_s

    return is_kept


def timed_frames(frames: Sequence[LabelledImage], every_s: float | None) -> list[LabelledImage]:
    """Those that are looked at, in their order, each with its duration and group."""
    ordered = sorted(frames, key=_time)
    is_kept = thinning(every_s)
    kept = [frame for frame in ordered if is_kept(_time(frame))]
    # The last frame lasts as long as the one before it.
    end = 2 * _time(ordered[-1]) - _time(ordered[-2:][0])
    for frame, (start, stop) in zip(kept, pairwise([*map(_time, kept), end]), strict=True):
        frame.duration_s = round(stop - start, 6)
    _group_by_tracks(ordered)
    return kept


def _group_by_tracks(frames: Sequence[LabelledImage]) -> None:
    """A group ends where no track goes on, so that nobody is on both sides of the split."""
    last_seen = {track: index for index, frame in enumerate(frames) for track in frame.tracks}
    group, until = None, -1
    for index, frame in enumerate(frames):
        if frame.tracks and index > until:
            group = f"from {_time(frame):.3f} s"
        until = max([until, *(last_seen[track] for track in frame.tracks)])
        frame.group = group


def _time(frame: LabelledImage) -> float:
    return frame.time_s or 0.0
