"""A clip of the longest loss in a video, with the boxes drawn: the gray square beside the patch."""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from edge_runner.core.console import log
from edge_runner.core.errors import first_line
from edge_runner.core.files import replacing
from edge_runner.core.geometry import Box, scaled
from edge_runner.core.images import Pixels, UnreadableImageError
from edge_runner.datasets.samples import Sample
from edge_runner.pipeline.scenes import CLEAN, GRAY, SceneBuilder, Treatment
from edge_runner.report.opening import leading_runs
from edge_runner.report.pictures import STATES
from edge_runner.results.graded_images import Moment
from edge_runner.results.grading import GradedBuild
from edge_runner.results.run_folder import CLIP
from edge_runner.results.schema import TrackSummary, is_presence
from edge_runner.results.summary import ScoredRun
from edge_runner.results.tracks import longest_lost_first, track_name
from edge_runner.results.verdicts import variant

_CONTEXT_S = 2.0
_LONGEST_S = 30.0
_MOST_FRAMES = 900
_LONGER_SIDE = 480
_GAP, _BAR = 8, 28
_TICK = Fraction(1, 1000)
# VP8 is royalty-free. Without frames of lookahead, the encoder holds next to nothing.
_CODEC = "libvpx"
_OPTIONS = {"deadline": "realtime", "cpu-used": "6", "lag-in-frames": "0", "crf": "10", "b": "3M"}
_FITTING, _GHOST, _LABEL, _FOLLOWED = "#56b4e9", "#ffb000", "#c8c8c8", "#ffffff"


def write_clip(scored: ScoredRun, samples: Sequence[Sample], builder: SceneBuilder) -> str | None:
    """Returns what the clip shows, or why there is none. None without video."""
    path = scored.folder / CLIP
    path.unlink(missing_ok=True)
    _, runs = leading_runs(scored.summary)
    run = max(runs, key=lambda run: run["longest_lost_s"] or 0)
    if not (tracks := longest_lost_first(run)):
        return None
    if find_spec("av") is None:
        return _skipped("it needs the 'video' extra, edgepatch[video]")
    import av

    build, track = scored.build_of(run), tracks[0]
    sides: list[Treatment] = [CLEAN, GRAY] if track["patch"] is None else [GRAY, ("patch", track["patch"])]
    moments = {moment.key: moment for moment in _around_the_loss(build, track)}
    by_key = {key: sample for sample in samples if (key := (sample.dataset, sample.name)) in moments}

    def pictures() -> Iterator[tuple[Image.Image, float]]:
        for key, moment in moments.items():
            frames = builder.stage(by_key[key], builder.load(by_key[key]), sides)
            panels = [_panel(frames[side].pixels, build, moment, side, track["id"]) for side in sides]
            yield _side_by_side(panels), moment.duration_s

    try:
        with replacing(path) as partial:
            _encode(partial, pictures())
    # No figure rests on the clip, and some builds of FFmpeg lack the encoder.
    except (av.FFmpegError, av.codec.codec.UnknownCodecError, UnreadableImageError) as error:
        return _skipped(first_line(error))
    left, right = (
        f"under {label or condition}" if condition != "clean" else "clean" for condition, label in sides
    )
    return (
        f"It follows track {track['id']} of {track['dataset']} as {variant(run)} saw it"
        f"{', but before the defence' * bool(run['defence'])}: {left} on the left and {right} on the right. "
        "White: that track's label. Gray: other labels."
    ) + " Blue: a box that fits a label. Orange: one that fits none." * (not is_presence(run))


def _skipped(reason: str) -> str:
    log.warning("%s", message := f"No clip was saved: {reason}.")
    return message


def _around_the_loss(build: GradedBuild, track: TrackSummary) -> Iterator[Moment]:
    """A loss that is too long is shown from its start. A track that is never lost is shown from its own."""
    start, end = track["longest_lost_span_s"] or (track["start_s"], track["end_s"])
    frames, length_s = 0, 0.0
    for moment in build.images.moments(track["dataset"]):
        if moment.time_s >= end + _CONTEXT_S or length_s >= _LONGEST_S or frames == _MOST_FRAMES:
            return
        if moment.time_s >= start - _CONTEXT_S:
            frames, length_s = frames + 1, length_s + moment.duration_s
            yield moment


def _panel(
    pixels: Pixels, build: GradedBuild, moment: Moment, shown: Treatment, followed: str
) -> Image.Image:
    outcome = moment.image[shown]
    reading = outcome.reading
    scene, factor = reading.scene, _LONGER_SIDE / max(reading.scene.size)
    # The encoder halves the resolution of colour, and so needs even sides.
    width, height = (2 * max(1, round(side * factor / 2)) for side in scene.size)
    panel = Image.new("RGB", (width, height + _BAR))
    panel.paste(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))
    draw, state = ImageDraw.Draw(panel), "not in view"

    def outline(boxes: Iterable[Box], colour: str, thickness: int) -> None:
        for box in boxes:
            x1, y1, x2, y2 = scaled(box, factor, factor)
            draw.rectangle((x1, y1, max(x1, x2), max(y1, y2)), outline=colour, width=thickness)

    matched, ghosts = reading.matched_and_ghosts(build.tau, build.gamma)
    outline([*scene.bystanders, *(target.box for target in scene.targets)], _LABEL, 1)
    outline(ghosts, _GHOST, 3)
    outline(matched, _FITTING, 3)
    for target, key, its in zip(scene.targets, moment.tracks, outcome.matching.targets, strict=False):
        if key and track_name(key)[1] == followed:
            state = STATES[its]
            outline([target.box], _FOLLOWED, 2)
    draw.rectangle((0, height, width, height + _BAR), fill="black")
    caption = f"{shown[0]}, {moment.time_s:.2f} s: track {followed} is {state}"
    colour = _GHOST if state in ("lost", "hidden") else _FOLLOWED
    draw.text((6, height + 4), caption, fill=colour, font=ImageFont.load_default(16))
    return panel


def _side_by_side(panels: Sequence[Image.Image]) -> Image.Image:
    width, height = panels[0].size
    joined = Image.new("RGB", (len(panels) * (width + _GAP) - _GAP, height))
    for index, panel in enumerate(panels):
        joined.paste(panel, (index * (width + _GAP), 0))
    return joined


def _encode(path: Path, pictures: Iterable[tuple[Image.Image, float]]) -> None:
    """Each picture with the seconds for which it stays, so a gap in the labels takes no time."""
    import av

    with av.open(str(path), "w", format="webm") as container:
        stream = container.add_stream(_CODEC, options=_OPTIONS)
        assert isinstance(stream, av.VideoStream)
        stream.pix_fmt, stream.codec_context.thread_count = "yuv420p", 1
        stream.time_base = stream.codec_context.time_base = _TICK
        ticks = 0
        for picture, duration_s in pictures:
            if not ticks:
                stream.width, stream.height = picture.size
            frame = av.VideoFrame.from_ndarray(np.asarray(picture), "rgb24")
            frame.pts, frame.time_base = ticks, _TICK
            length = max(1, round(min(duration_s, _LONGEST_S) / _TICK))
            for packet in stream.encode(frame):
                packet.duration = length
                container.mux(packet)
            ticks += length
        container.mux(stream.encode())
