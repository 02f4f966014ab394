"""For how long each track of a video stays lost."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from edge_runner.pipeline.scenes import GRAY, NOISE, Treatment
from edge_runner.results.graded_images import Moment
from edge_runner.results.schema import TrackMetrics, TrackSummary

_DIGITS = 6


@dataclass(slots=True)
class _Losses:
    """Of one track under one condition. A gap in its labels neither ends a loss nor adds to it."""

    current_s: float = 0.0
    since_s: float | None = None
    longest_s: float = 0.0
    longest_span_s: tuple[float, float] | None = None

    def add(self, moment: Moment, is_found: bool) -> None:
        if is_found:
            self.current_s, self.since_s = 0, None
            return
        self.current_s += moment.duration_s
        self.since_s = moment.time_s if self.since_s is None else self.since_s
        if round(self.current_s, _DIGITS) > self.longest_s:
            self.longest_s = round(self.current_s, _DIGITS)
            self.longest_span_s = self.since_s, round(moment.time_s + moment.duration_s, _DIGITS)


@dataclass(slots=True)
class _Track:
    start_s: float
    losses: dict[Treatment, _Losses]
    end_s: float = 0
    frames: int = 0
    in_view_s: float = 0
    longest_step_s: float = 0


def track_name(track: str) -> tuple[str, str]:
    """The dataset and the id, from an entry of a `Moment`'s tracks."""
    dataset, _, name = track.partition("\0")
    return dataset, name


def follow_tracks(moments: Iterable[Moment], patch: str | None) -> TrackMetrics:
    """Of one video, in the order in which its tracks appear."""
    attacked: Treatment = ("patch", patch)
    tracks: dict[str, _Track] = {}
    for moment in moments:
        shown = [each for each in (GRAY, NOISE, attacked) if each in moment.image]
        states = [moment.image[each].matching.targets for each in shown]
        for position, key in enumerate(moment.tracks):
            if not key:
                continue
            if (track := tracks.get(key)) is None:
                track = tracks[key] = _Track(moment.time_s, {each: _Losses() for each in shown})
            track.frames += 1
            track.in_view_s += moment.duration_s
            track.longest_step_s = max(track.longest_step_s, moment.duration_s)
            track.end_s = moment.time_s + moment.duration_s
            for losses, of_targets in zip(track.losses.values(), states, strict=True):
                losses.add(moment, of_targets[position] == "found")
    return _with_longest([_summary(key, track, attacked) for key, track in tracks.items()])


def _summary(key: str, track: _Track, attacked: Treatment) -> TrackSummary:
    dataset, name = track_name(key)
    patch, noise = track.losses.get(attacked), track.losses.get(NOISE)
    return {
        "id": name,
        "dataset": dataset,
        "frames": track.frames,
        "start_s": track.start_s,
        "end_s": round(track.end_s, _DIGITS),
        "in_view_s": round(track.in_view_s, _DIGITS),
        "longest_step_s": track.longest_step_s,
        "longest_lost_s": patch.longest_s if patch else None,
        "longest_lost_span_s": list(patch.longest_span_s) if patch and patch.longest_span_s else None,
        "patch": attacked[1],
        "gray_longest_lost_s": track.losses[GRAY].longest_s,
        "noise_longest_lost_s": noise.longest_s if noise else None,
    }


def pooled_tracks(datasets: Iterable[TrackMetrics]) -> TrackMetrics:
    return _with_longest([track.copy() for part in datasets for track in part["tracks"] or ()])


def tracks_at_worst(attacks: Sequence[TrackMetrics], dataset: str | None = None) -> TrackMetrics:
    """The tracks of the first, each under the patch that keeps it lost for longest.

    Nobody changes patches between two frames, so the losses under different patches are not joined.
    Attacks from several runs are of one `dataset`, whatever each run calls it.
    """
    worst = {(track["dataset"], track["id"]): track for track in attacks[0]["tracks"] or ()}
    for track in (track for attack in attacks[1:] for track in attack["tracks"] or ()):
        if (key := (dataset or track["dataset"], track["id"])) in worst:
            worst[key] = max(worst[key], track, key=lambda each: each["longest_lost_s"] or 0)
    return _with_longest([{**track, "dataset": name} for (name, _), track in worst.items()])


def longest_lost_first(metrics: TrackMetrics) -> list[TrackSummary]:
    """Under the patch or, without one, under gray."""

    def loss(track: TrackSummary) -> float:
        return track["gray_longest_lost_s"] if track["longest_lost_s"] is None else track["longest_lost_s"]

    return sorted(metrics["tracks"] or (), key=loss, reverse=True)


def _with_longest(tracks: list[TrackSummary]) -> TrackMetrics:
    under_patch = (seconds for track in tracks if (seconds := track["longest_lost_s"]) is not None)
    return {
        "tracks": tracks or None,
        "longest_lost_s": max(under_patch, default=None),
        "gray_longest_lost_s": max((track["gray_longest_lost_s"] for track in tracks), default=None),
    }
