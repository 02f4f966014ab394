"""Links a model's boxes through a video into tracks, with ByteTrack from Roboflow's `trackers`."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from edge_runner.core.geometry import iou
from edge_runner.datasets.unlabelled import Found, SeenImage

LOWEST_SCORE = 0.1
"""A box this weak can continue a track, though not start one."""
# A track that the model loses for longer than this comes back as a new one.
_LONGEST_GAP_S = 1
# The library counts that time in frames of this rate.
_REFERENCE_RATE = 30


def link_tracks(frames: Sequence[SeenImage], threshold: float) -> list[SeenImage]:
    """A confident box that joins no track stays, without one. Tracks are numbered from 1."""
    from supervision import Detections
    from trackers import ByteTrackTracker

    times = [frame.time_s or 0 for frame in frames]
    step_s = float(np.median(np.diff(times))) if len(times) > 1 else 1.0
    tracker = ByteTrackTracker(
        lost_track_buffer=math.ceil(max(_LONGEST_GAP_S, 1.5 * step_s) * _REFERENCE_RATE),
        frame_rate=1 / step_s,
        track_activation_threshold=threshold,
        high_conf_det_threshold=threshold,
    )
    linked = []
    for frame, time_s in zip(frames, times, strict=True):
        boxes = np.array([each.box for each in frame.found], float).reshape(-1, 4)
        scores, rows = np.array([each.score for each in frame.found], float), np.arange(len(boxes))
        result = tracker.update(Detections(boxes, confidence=scores, data={"row": rows}), timestamp=time_s)
        ids = dict(zip(result.data.get("row", ()), np.asarray(result.tracker_id).tolist(), strict=True))
        found = [
            each._replace(track=ids[row] + 1) if ids.get(row, -1) >= 0 else each
            for row, each in enumerate(frame.found)
        ]
        kept = [each for each in found if each.track or (each.score or 0) >= threshold]
        linked.append(frame._replace(found=kept))
    _add_first_boxes(linked)
    _fill_gaps(linked, times)
    return linked


def _add_first_boxes(frames: Sequence[SeenImage]) -> None:
    """The tracker names a track only at its second box."""
    named: set[int | None] = {None}
    for earlier, frame in pairwise(frames):
        for second in (each for each in frame.found if each.track not in named):
            named.add(second.track)
            fits = {
                row: iou(each.box, second.box) for row, each in enumerate(earlier.found) if not each.track
            }
            if any(fits.values()):
                row = max(fits, key=fits.__getitem__)
                earlier.found[row] = earlier.found[row]._replace(track=second.track)


def _fill_gaps(frames: Sequence[SeenImage], times: Sequence[float]) -> None:
    """Someone whom the model misses for a moment is still there, and still wears the patch."""
    sightings: dict[int, list[tuple[int, Found]]] = {}
    for index, frame in enumerate(frames):
        for each in frame.found:
            if each.track:
                sightings.setdefault(each.track, []).append((index, each))
    for track, seen in sightings.items():
        for (before, first), (after, last) in pairwise(seen):
            for index in range(before + 1, after):
                share = (times[index] - times[before]) / (times[after] - times[before])
                x1, y1, x2, y2 = (a + share * (b - a) for a, b in zip(first.box, last.box, strict=True))
                frames[index].found.append(Found((x1, y1, x2, y2), None, track))
