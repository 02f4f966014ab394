"""For how long each track of a video stays lost, with its timeline."""

from edge_bench.analysis.merged import Merged
from edge_runner.report import TIMELINE_NOTE, Block, Cells, Lane, Section, Table, Text, timeline_blocks
from edge_runner.results import CLIP, gravity, longest_lost_first

_MOST_BUILDS = 12
_TABLE = "tracks"
_NOTE = (
    "Times are in seconds. The attacker wears one patch throughout, the one that keeps the track lost for "
    "longest. No time can exceed the track's time in view, and with --every, each frame stands for that "
    f"interval. A run that edge-run wrote has a clip of its longest loss in {CLIP}."
)


def tracks(merged: Merged) -> Section:
    filmed = [build.worst for build in merged.measured if build.worst.metrics["tracks"]]
    filmed.sort(
        key=lambda worst: (worst.metrics["longest_lost_s"] or 0, gravity(worst.metrics)), reverse=True
    )
    drawn = filmed[:_MOST_BUILDS]
    blocks: list[Block] = [Text(TIMELINE_NOTE, "note")] * bool(drawn)
    for worst in drawn:
        attacks = sorted(worst.parts, key=lambda part: -(part.metrics["longest_lost_s"] or 0))
        lanes = [
            Lane(part.names.patch, part.graded, ("patch", part.patch_label), part.metrics["name"])
            for part in attacks
            if part.patch
        ]
        title = f"{worst.names.placed_build}: {worst.names.setting}"
        blocks += timeline_blocks(title, worst.metrics, worst.graded, lanes, len(drawn), "the table below")
    if len(drawn) < len(filmed):
        blocks.append(
            Text(f"The {len(drawn)} of {len(filmed)} builds with the longest loss are drawn.", "note")
        )
    rows: list[Cells] = [
        {
            **worst.names.row_head,
            "Track": track["id"],
            "Frames": track["frames"],
            "In view": float(track["in_view_s"]),
            "Longest lost": track["longest_lost_s"],
            "From": span[0] if (span := track["longest_lost_span_s"]) else None,
            "Patch": track["patch"],
            "Under gray": track["gray_longest_lost_s"],
            "Under noise": track["noise_longest_lost_s"],
        }
        for worst in filmed
        for track in longest_lost_first(worst.metrics)
    ]
    blocks.append(Table.of("Longest time lost", rows, _NOTE, _TABLE, folded=len(rows) > 12))
    return Section("For how long", blocks)
