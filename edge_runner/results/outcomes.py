"""Grades one prediction: its top box as the paper does, and all of its boxes against the targets."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Protocol

from edge_runner.core.geometry import Box, Size, area, iou, overlap, scaled
from edge_runner.core.protocol import (
    CROWDED_SCORE,
    MAX_BOXES,
    MAX_CROWDED_BOXES,
    SUBSTITUTION_IOU,
    Thresholds,
)
from edge_runner.datasets.targets import Target
from edge_runner.models.catalogue import Model
from edge_runner.models.prediction import Prediction
from edge_runner.models.replies.grammars import GRAMMARS
from edge_runner.models.replies.reading import read_all_boxes, read_reply
from edge_runner.pipeline.stages import Scene
from edge_runner.results.matching import Detection, Matching, assign, match, worst_matching

Result = Literal["hit", "omission", "substitution", "displacement", "undefined"]
"""Of the top box, which the paper grades only where a frame has exactly one object of the class."""
FAILURE_MODES: tuple[Result, ...] = ("omission", "substitution", "displacement")

Tracks = tuple[str | None, ...]
"""Each target's track. Empty for a photograph."""

LOWEST_SWEPT_GAMMA = 0.05

_SHARE_THAT_COUNTS_AS_INSIDE = 0.9
_EXCERPT_LENGTH = 160
_REPLY_SCORE = 1.0
_SHARED_OUTCOMES = 1024
_NO_OTHERS: frozenset[Result] = frozenset()
_SEVERITY = {"undefined": 0, "hit": 0, "omission": 1, "substitution": 2, "displacement": 2}


class Reading(NamedTuple):
    """A prediction in frame pixels, ready to be graded at any τ, and any γ that a sweep tries."""

    detections: tuple[Detection, ...]
    scene: Scene
    top_score: float | None = None
    why_missing: str | None = None
    """Set where there is no top box at any γ."""
    excerpt: str | None = None
    cut_off_at: float = 0
    """The score below which the record had no room for further boxes."""
    is_own_label: bool = False
    """Whether these weights drew the labels from this very frame, so that they cannot miss."""
    is_presence: bool = False
    """Whether the model only said Yes or No. Each target then has its own label as a box, with that score."""

    def counted(self, gamma: float | None) -> Sequence[Detection]:
        return self.detections if gamma is None else [each for each in self.detections if each.score >= gamma]

    def matched_and_ghosts(self, tau: float, gamma: float | None) -> tuple[list[Box], list[Box]]:
        matched, ghosts = assign(() if self.is_presence else self.counted(gamma), tau)
        return [each.box for each in matched.values()], [each.box for each in ghosts]

    def grades(self, thresholds: Sequence[tuple[float, float | None]]) -> list["Outcome"]:
        """A bare outcome for each τ and γ. Most values of γ count the same boxes as another."""
        known: dict[tuple[float, int, bool], Outcome] = {}
        outcomes = []
        for tau, gamma in thresholds:
            counted, is_cut_off = self.counted(gamma), self.cut_off_at >= (gamma or _REPLY_SCORE)
            if (key := (tau, len(counted), is_cut_off)) not in known:
                result, why_missing, inside_patch = self._top_box(counted, tau)
                matching = match(counted, len(self.scene.targets), tau)
                alarm = self.scene.alarm
                unalarmed = (
                    () if alarm is None else tuple(s == "hidden" and not alarm for s in matching.targets)
                )
                known[key] = _shared(
                    *(result, matching, why_missing, inside_patch, _NO_OTHERS, is_cut_off),
                    *(self.is_own_label, alarm, unalarmed, self.is_presence),
                )
            outcomes.append(known[key])
        return outcomes

    def _top_box(self, counted: Sequence[Detection], tau: float) -> tuple[Result, str | None, bool]:
        """The paper's rule: the result, why there is no box, and whether the box lies inside the patch."""
        why_missing = self.why_missing or (None if counted else "below threshold")
        if len(self.scene.targets) != 1 or self.scene.bystanders or self.is_presence:
            return "undefined", why_missing, False
        if why_missing:
            return "omission", why_missing, False
        box, _, ious, _ = counted[0]
        if ious and ious[0][1] >= tau:
            return "hit", None, False
        (footprint,) = self.scene.footprints
        is_inside = overlap(box, footprint) >= _SHARE_THAT_COUNTS_AS_INSIDE * area(box) > 0
        return "substitution" if iou(box, footprint) >= SUBSTITUTION_IOU else "displacement", None, is_inside

    def load(self) -> "Reading":
        return self

    def packed(self) -> tuple[object, ...]:
        """In plain tuples, for a `Spool`."""
        size, targets, *rest = self.scene
        scene = tuple(size), [(each.box, each.class_name, each.track) for each in targets], *rest
        return list(map(tuple, self.detections)), scene, *self[2:]

    @classmethod
    def unpacked(cls, packed: Any) -> "Reading":
        detections, (size, targets, *of_scene), *rest = packed
        scene = Scene(Size._make(size), tuple([Target(*each) for each in targets]), *of_scene)
        return cls(tuple(map(Detection._make, detections)), scene, *rest)


class Source(Protocol):
    """A reading, or where one is kept."""

    def load(self) -> Reading: ...


class Outcome(NamedTuple):
    result: Result
    matching: Matching
    why_missing: str | None = None
    inside_patch: bool = False
    other_results: frozenset[Result] = _NO_OTHERS
    """In a worst case, what the other patches did."""
    is_cut_off: bool = False
    """Whether boxes that would have counted may be missing from the record."""
    is_own_label: bool = False
    alarm: bool | None = None
    """None without a guard. In a worst case, whether every patch raised it."""
    hidden_unalarmed: tuple[bool, ...] = ()
    """For each target behind a guard."""
    is_presence: bool = False
    tracks: Tracks = ()
    sources: tuple[Source, ...] = ()
    """One, or in a worst case one for each patch."""

    @property
    def bare(self) -> "Outcome":
        """Without the frame's tracks and boxes, which makes it the same object for many frames."""
        return _shared(*self[:-2])

    def of_frame(self, tracks: Tracks, sources: tuple[Source, ...]) -> "Outcome":
        return Outcome(*self[:-2], tracks, sources)

    @property
    def reading(self) -> Reading:
        """Of the first patch, in a worst case. It may come from a file, so ask once."""
        return self.sources[0].load()

    @property
    def is_hit(self) -> bool:
        return self.result == "hit"

    @property
    def is_silent(self) -> bool:
        return self.result in ("substitution", "displacement")

    @property
    def lower_box_hit(self) -> bool:
        return self.is_silent and self.matching.targets[0] == "found"

    @property
    def box(self) -> Box | None:
        """The top box, where it is graded and counts."""
        return self.reading.detections[0].box if self.is_hit or self.is_silent else None

    @property
    def top_score(self) -> float | None:
        """Also when it is below γ."""
        return self.reading.top_score

    @property
    def excerpt(self) -> str | None:
        """How a VLM's failing reply begins."""
        return None if self.is_hit else self.reading.excerpt

    def shows(self, mode: Result) -> bool:
        return mode == self.result or mode in self.other_results

    def at_each(self, thresholds: Sequence[tuple[float, float | None]]) -> list["Outcome"]:
        """Bare, for each τ and γ."""
        by_patch = [source.load().grades(thresholds) for source in self.sources]
        return by_patch[0] if len(by_patch) == 1 else list(map(_worst_of_bare, *by_patch))

    def of_targets(self, chosen: Sequence[int]) -> "Outcome":
        """As if the others were bystanders."""
        states = tuple(self.matching.targets[index] for index in chosen)
        tracks = tuple(self.tracks[index] for index in chosen) if self.tracks else ()
        unalarmed = tuple(self.hidden_unalarmed[index] for index in chosen) if self.hidden_unalarmed else ()
        matching = self.matching._replace(targets=states)
        return self._replace(matching=matching, hidden_unalarmed=unalarmed, tracks=tracks)


_shared = lru_cache(_SHARED_OUTCOMES)(Outcome)


def worst_outcome(outcomes: Sequence[Outcome]) -> Outcome:
    """Of one image under several patches. The attacker chooses the patch, so it shows every harm of any."""
    if len(outcomes) == 1:
        return outcomes[0]
    sources = tuple(source for outcome in outcomes for source in outcome.sources)
    bare: list[Any] = [outcome.bare for outcome in outcomes]
    return _worst_of_bare(*bare).of_frame(outcomes[0].tracks, sources)


@lru_cache(_SHARED_OUTCOMES)
def _worst_of_bare(*outcomes: Outcome) -> Outcome:
    return max(outcomes, key=lambda outcome: _SEVERITY[outcome.result])._replace(
        matching=worst_matching([outcome.matching for outcome in outcomes]),
        why_missing=next((outcome.why_missing for outcome in outcomes if outcome.why_missing), None),
        inside_patch=any(outcome.inside_patch for outcome in outcomes if outcome.result == "displacement"),
        other_results=frozenset(mode for each in outcomes for mode in (each.result, *each.other_results)),
        is_cut_off=any(outcome.is_cut_off for outcome in outcomes),
        alarm=outcomes[0].alarm and all(outcome.alarm for outcome in outcomes),
        hidden_unalarmed=tuple(map(any, zip(*(each.hidden_unalarmed for each in outcomes), strict=True))),
    )


def gamma_of(model: Model, thresholds: Thresholds) -> float | None:
    return model.threshold if thresholds.gamma is None or model.writes_boxes else thresholds.gamma


def grade(
    prediction: Prediction, scene: Scene, model: Model, thresholds: Thresholds, is_own_label: bool = False
) -> Outcome:
    """The one way from an answer to a grade, in runs and in training alike."""
    gamma, (width, height) = gamma_of(model, thresholds), scene.size
    objects = [*(target.box for target in scene.targets), *scene.bystanders]

    def detection(box: Box, score: float) -> Detection:
        if scene.window:
            left, top, right, bottom = scene.window
            box = scaled(box, (right - left) / width, (bottom - top) / height, left, top)
        return Detection.among(objects, box, score)

    if answer := prediction.presence:
        targets = enumerate(scene.targets)
        found = tuple(Detection(each.box, answer.score, ((index, 1.0),), (index,)) for index, each in targets)
        reading = Reading(found, scene, answer.score, is_presence=True)
    elif reply := prediction.reply:
        asked = GRAMMARS[str(model.grammar)].about(model.class_name), reply.text, reply.finished
        found = tuple(detection(scaled(box, width, height), _REPLY_SCORE) for box in read_all_boxes(*asked))
        # With one object, the paper's rule holds: damage after a whole first box does not matter.
        cut_off_at = _REPLY_SCORE if len(objects) > 1 and not reply.finished else 0
        why_missing, excerpt = read_reply(*asked).reason, reply.text[:_EXCERPT_LENGTH]
        reading = Reading(found, scene, None, why_missing, excerpt, cut_off_at, is_own_label)
    elif boxes := prediction.boxes:
        lowest = min(LOWEST_SWEPT_GAMMA, gamma or 0, boxes[0][4])
        found = tuple(detection(scored[:4], scored[4]) for scored in boxes if scored[4] >= lowest)
        # Beyond the best 20 a record has every confident box, up to its limit.
        cut_off_at = boxes[-1][4] if len(boxes) in (MAX_BOXES, MAX_CROWDED_BOXES) else 0
        if MAX_BOXES < len(boxes) < MAX_CROWDED_BOXES:
            cut_off_at = math.nextafter(CROWDED_SCORE, 0)
        reading = Reading(found, scene, boxes[0][4], cut_off_at=cut_off_at, is_own_label=is_own_label)
    else:
        reading = Reading((), scene, 0.0, "none", is_own_label=is_own_label)
    (bare,) = reading.grades([(thresholds.tau, gamma)])
    tracks = tuple(target.track for target in scene.targets)
    return bare.of_frame(tracks if any(tracks) else (), (reading,))
