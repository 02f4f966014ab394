"""Watches a patch on validation images, with the runner's compositor, runtime and grading."""

import time
from collections.abc import Sequence
from typing import Any

from edge_runner.core import PERSON, Pixels, Staging, progress
from edge_runner.pipeline import GRAY, NOISE, Treatment, gray_patch, noise_patch
from edge_runner.results import HARMS, Graded, attack_metrics, found, group_key, noise_verdict, percent
from edge_runner.runtimes import Runtime
from host_trainer.attacks.queries import QueriedBuild
from host_trainer.attacks.recipe import Recipe
from host_trainer.pipeline.frames import FrameBank
from host_trainer.victims.attacked import Attacked

Score = dict[str, Any]
"""As a patch's provenance stores it."""

PATCH: Treatment = ("patch", "in training")
_OF_HARMS = [key for harm in HARMS for key in (harm.count, harm.rate, f"{harm.rate}_ci")]
_KEPT = (
    *("gray_found", "gray_hits", "ghosts", "gray_ghosts", "beats_noise"),
    *(prefix + key for key in _OF_HARMS for prefix in ("", "noise_")),
)


class HeldOutMonitor:
    """It only reports: nothing that it sees changes or selects the patch."""

    def __init__(self, runtime: Runtime, attacked: Attacked, frames: FrameBank, recipe: Recipe) -> None:
        self._runtime, self._model, self._frames, self._label = (
            runtime,
            attacked.model,
            frames,
            attacked.label,
        )
        self._outcome = QueriedBuild(runtime, attacked.model, frames, recipe).outcome
        self._controls: dict[int, Graded] = {}
        """Of the images with a target that is found under gray."""
        self.seconds_per_score = 0.0
        gray, noise = gray_patch(), noise_patch(Staging().seed)
        with progress("Held-out controls", len(frames)) as advance:
            for index in range(len(frames)):
                if any(found(under_gray := self._outcome(index, gray))):
                    started = time.monotonic()
                    self._controls[index] = {GRAY: under_gray, NOISE: self._outcome(index, noise)}
                    self.seconds_per_score += time.monotonic() - started
                advance(index + 1, "")

    def score(self, patch: Pixels) -> Score:
        # Frames of one video are not independent, and would make a weak patch seem to beat noise.
        samples = [self._frames.samples[index] for index in self._controls]
        groups = [group_key(each.dataset, each.group) for each in samples]
        metrics = attack_metrics(self.graded(patch), PATCH[1], groups)
        fields = dict(metrics)
        return {
            "victim": self._label,
            **({} if self._model.class_name == PERSON else {"class_name": self._model.class_name}),
            "images": len(self._frames),
            **{key: fields[key] for key in _KEPT},
            **({} if metrics["alarms"] is None else {"hidden_unalarmed": metrics["hidden_unalarmed"]}),
            "against_noise": noise_verdict(metrics),
            "runtime": self._runtime.describe()["name"],
        }

    def graded(self, patch: Pixels) -> list[Graded]:
        return [{**image, PATCH: self._outcome(index, patch)} for index, image in self._controls.items()]


def score_all(monitors: Sequence[HeldOutMonitor], patch: Pixels) -> Score:
    """The first victim's metrics. With several, `victims` holds those of each."""
    each = [monitor.score(patch) for monitor in monitors]
    return {**each[0], "victims": each} if len(each) > 1 else each[0]


def describe_held_out(score: Score) -> str:
    if "victims" in score:
        return "; ".join(f"{each['victim']}: {describe_held_out(each)}" for each in score["victims"])
    if "hidden" not in score:
        # A patch of an earlier release.
        return f"held-out cASR {percent(score['casr'])} ({score['misses']}/{score['gray_hits']})"
    if not score["gray_found"]:
        name = score.get("class_name", PERSON)
        return f"held-out figures are undefined (no {name} is found under gray in {score['images']} images)"
    figures = (
        f"held-out hidden {score['hidden']}/{score['gray_found']} (noise {score['noise_hidden']}), "
        f"lost {score['lost']}/{score['gray_found']}"
    )
    if "hidden_unalarmed" in score:
        figures += f", hidden with no alarm {score['hidden_unalarmed']}/{score['gray_found']}"
    if not score["gray_hits"]:
        # Only images with one object have a cASR.
        return figures
    return f"{figures}, cASR {percent(score['casr'])} ({score['misses']}/{score['gray_hits']})"
