"""What became of each track of a video over time, with a lane for each condition."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from edge_runner.pipeline.scenes import CLEAN, GRAY, NOISE, Treatment
from edge_runner.report.document import Block, Chart, Text
from edge_runner.report.templating import drawn
from edge_runner.results.grading import GradedBuild
from edge_runner.results.schema import TrackMetrics, TrackSummary
from edge_runner.results.tracks import longest_lost_first, track_name
from edge_runner.results.verdicts import seconds

TIMELINE_NOTE = (
    "Each track has its own time axis, from its first frame to its last, and the longest loss comes first. "
    "Where several frames share a sliver of the axis it shows the worst of them, so no loss is too brief to "
    "see. A lost time runs over consecutive frames of the track in which no box fits it, whatever happens "
    "under gray."
)

_STEPS = 240
_STATES = ("unlabelled", "found", "misplaced", "hidden")
_GRAVITY = {state: rank for rank, state in enumerate(_STATES)}
_TRACKS_PER_PAGE = 200
_FEWEST_TRACKS = 3
_UNFOLDED_TRACKS = 12
_MOST_PATCHES = 4


class Lane(NamedTuple):
    name: str
    build: GradedBuild
    shown: Treatment
    dataset: str | None = None
    """Where its run has another name for the video."""


def timeline_blocks(
    title: str,
    metrics: TrackMetrics,
    controls: GradedBuild,
    patches: Sequence[Lane],
    builds: int,
    listing: str,
) -> Iterator[Block]:
    """Of one of the `builds` on a page. `patches` come gravest first, and `listing` has every track."""
    tracks = longest_lost_first(metrics)
    chosen = tracks[: max(_FEWEST_TRACKS, _TRACKS_PER_PAGE // builds)]
    lanes = [Lane(shown[0], controls, shown) for shown in (CLEAN, GRAY, NOISE)]
    lanes = [lane for lane in lanes if lane.shown in controls.images.outcomes] + [*patches[:_MOST_PATCHES]]
    steps = [lane_steps(lane, chosen) for lane in lanes]
    is_pooled = len({track["dataset"] for track in tracks}) > 1
    rows = [
        {
            "title": f"Track {track['id']}" + f" of {track['dataset']}" * is_pooled,
            "note": _note(track),
            "start": seconds(track["start_s"]),
            "end": seconds(track["end_s"]),
            "steps": _STEPS,
            "lanes": [_drawn_lane(lane.name, own[index]) for lane, own in zip(lanes, steps, strict=True)],
        }
        for index, track in enumerate(chosen)
    ]
    yield Text(title, "heading")
    yield Chart(drawn("timelines", rows, max(_FEWEST_TRACKS, _UNFOLDED_TRACKS // builds)))
    if len(chosen) < len(tracks):
        yield Text(f"The {len(chosen)} longest lost of {len(tracks):,} tracks. All are in {listing}.", "note")
    if len(patches) > _MOST_PATCHES:
        yield Text(
            f"The {_MOST_PATCHES} of {len(patches)} patches that keep a track lost for longest.", "note"
        )


def lane_steps(lane: Lane, tracks: Sequence[TrackSummary]) -> list[bytearray]:
    """For each track, its gravest state in each step of its axis."""
    wanted = {(track["dataset"], track["id"]): (track, bytearray(_STEPS)) for track in tracks}
    for dataset in dict.fromkeys(track["dataset"] for track in tracks):
        for moment in lane.build.images.moments(lane.dataset or dataset):
            for key, state in zip(moment.tracks, moment.image[lane.shown].matching.targets, strict=False):
                if key and (entry := wanted.get((dataset, track_name(key)[1]))):
                    track, steps = entry
                    for step in _covered(track, moment.time_s, moment.duration_s):
                        steps[step] = max(steps[step], _GRAVITY[state])
    return [steps for _, steps in wanted.values()]


def _covered(track: TrackSummary, time_s: float, duration_s: float) -> range:
    """At least one step, for a frame that lies on the axis."""
    if not track["start_s"] <= time_s <= track["end_s"]:
        return range(0)
    per_second = _STEPS / ((track["end_s"] - track["start_s"]) or 1)
    first, last = (round((edge - track["start_s"]) * per_second) for edge in (time_s, time_s + duration_s))
    return range(min(first, _STEPS - 1), min(max(last, first + 1), _STEPS))


def _drawn_lane(name: str, steps: bytearray) -> dict[str, object]:
    paths: dict[str, str] = {}
    for run in re.finditer(rb"([^\0])\1*", steps):
        state = _STATES[steps[run.start()]]
        paths[state] = paths.get(state, "") + f"M{run.start()} 0h{len(run[0])}"
    return {"name": name, "paths": paths, "summary": "at times " + ", ".join(paths)}


def _note(track: TrackSummary) -> str:
    gray = f"{seconds(track['gray_longest_lost_s'])} under gray"
    lost = gray if track["longest_lost_s"] is None else f"{seconds(track['longest_lost_s'])} ({gray})"
    return f"Lost for {lost}, of {seconds(track['in_view_s'])} in view."
