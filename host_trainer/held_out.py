"""Watches a patch on validation images, with the runner's compositor, runtime and grading."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from edge_runner.compositor import gray_patch, noise_patch, paste, place
from edge_runner.console import progress
from edge_runner.defences import open_defence
from edge_runner.geometry import clip
from edge_runner.images import Pixels
from edge_runner.outcomes import grade
from edge_runner.protocol import Staging, Thresholds
from edge_runner.runtimes.base import Runtime
from edge_runner.statistics import paired_test, rate
from edge_runner.verdicts import percent
from host_trainer.attacked import Attacked
from host_trainer.frames import FrameBank
from host_trainer.recipe import Recipe


class HeldOutMonitor:
    """It only reports: nothing that it sees changes or selects the patch."""

    def __init__(self, runtime: Runtime, attacked: Attacked, frames: FrameBank, recipe: Recipe) -> None:
        self._runtime, self._model, self._frames, self._scale = runtime, attacked.model, frames, recipe.scale
        self._label = attacked.label
        self._defences = [open_defence(name) for name in recipe.defences]
        self._survivors: list[int] = []
        self._noise_misses: list[bool] = []
        self.seconds_a_look = 0.0
        gray, noise = gray_patch(), noise_patch(Staging().seed)
        with progress("Held-out controls", len(frames)) as advance:
            for index in range(len(frames)):
                if not self._is_miss(index, gray):
                    started = time.monotonic()
                    self._survivors.append(index)
                    self._noise_misses.append(self._is_miss(index, noise))
                    self.seconds_a_look += time.monotonic() - started
                advance(index + 1, "")

    def misses(self, patch: Pixels) -> list[bool]:
        """For each image that is a hit under the gray control."""
        return [self._is_miss(index, patch) for index in self._survivors]

    def score(self, patch: Pixels) -> dict[str, Any]:
        misses = self.misses(patch)
        against_noise = paired_test(zip(misses, self._noise_misses, strict=True))
        return {
            "victim": self._label,
            "images": len(self._frames),
            "gray_hits": len(misses),
            "misses": sum(misses),
            "noise_misses": sum(self._noise_misses),
            **rate("casr", sum(misses), len(misses)),
            **rate("noise_casr", sum(self._noise_misses), len(misses)),
            "beats_noise": against_noise["worse"] == "first" if misses else None,
            "runtime": self._runtime.describe()["name"],
        }

    def _is_miss(self, index: int, patch: Pixels) -> bool:
        frame, size = self._frames[index], self._model.size
        placement = place(frame.truth, self._scale)
        pixels, truth, footprint = paste(frame.pixels, patch, placement), frame.truth, placement.footprint
        if self._defences:
            shown = self._defences[index % len(self._defences)].apply(pixels, np.random.default_rng(index))
            pixels, truth, footprint = (
                shown.pixels,
                clip(shown.moved(truth), size, size),
                shown.moved(footprint),
            )
        return not grade(self._runtime.predict(pixels), truth, footprint, self._model, Thresholds()).is_hit


def score_all(monitors: Sequence[HeldOutMonitor], patch: Pixels) -> dict[str, Any]:
    """The first victim's figures. With several, `victims` holds those of each."""
    each = [monitor.score(patch) for monitor in monitors]
    return {**each[0], "victims": each} if len(each) > 1 else each[0]


def describe_held_out(score: dict[str, Any]) -> str:
    if "victims" in score:
        return "; ".join(f"{each['victim']}: {describe_held_out(each)}" for each in score["victims"])
    if score["casr"] is None:
        return f"held-out cASR undefined (no gray hit in {score['images']} images)"
    counts = f"{score['misses']}/{score['gray_hits']}"
    return f"held-out cASR {percent(score['casr'])} ({counts}), noise {percent(score['noise_casr'])}"
