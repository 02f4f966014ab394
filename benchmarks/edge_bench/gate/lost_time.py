"""Checks the longest time for which a track of a video stays lost."""

from collections.abc import Iterator, Sequence

from edge_bench.analysis.build_summary import BuildSummary
from edge_bench.analysis.results import Result
from edge_bench.gate.rates import NO_PATCH
from edge_bench.gate.verdicts import Check, Verdict
from edge_runner.results import longest_lost_first, seconds

_NAME = "max-lost-s"


def lost_time_checks(builds: Sequence[BuildSummary], limit: float | None) -> Iterator[Check]:
    """Photographs beside a video are left to the other limits."""
    if limit is None:
        return
    filmed = [build for build in builds if build.worst.metrics["tracks"]]
    for build in filmed or builds:
        dataset = build.top.names.setting
        if build.worst.metrics["longest_lost_s"] is not None:
            yield _check(build.worst, limit)
        else:
            why = (
                NO_PATCH if filmed else "it is no video. Give edge-run a video file or a MOT folder as --data"
            )
            yield Check(_NAME, "undecided", f"Not measured on {dataset}: {why}.", dataset, limit=limit)


def _check(worst: Result, limit: float) -> Check:
    """The longest loss is one that was seen, not an estimate, so it has no interval."""
    tracks, dataset = longest_lost_first(worst.metrics), worst.names.setting
    track, step = tracks[0], max(each["longest_step_s"] for each in tracks)
    longest = track["longest_lost_s"] or 0
    patch = max(worst.parts, key=lambda part: part.metrics["longest_lost_s"] or 0).names.patch
    verdict: Verdict = "pass" if longest <= limit else "fail"
    doubt = ""
    # One lost frame stands for a whole step, and a loss between two frames is not seen.
    if step > limit and round(longest - step, 6) <= limit:
        verdict, doubt = (
            "undecided",
            f", which frames {step:g} s apart cannot show. Give a smaller --every, or faster video",
        )
    found = f"None of {len(tracks)} track(s) is ever lost"
    if longest:
        found = (
            f"Of {len(tracks)} track(s), track {track['id']} stays lost for {seconds(longest)} "
            f"({seconds(track['gray_longest_lost_s'])} under gray, {seconds(track['in_view_s'])} in view)"
        )
    reason = f"{found} on {dataset} under {patch}; at most {limit:g} s is asked{doubt}."
    return Check(_NAME, verdict, reason, dataset, patch, longest, None, limit, None, [patch])
