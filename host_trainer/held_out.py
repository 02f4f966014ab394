"""Watches a patch on validation images, with the runner's compositor and grading."""

from typing import Any

from edge_runner.catalogue import Model
from edge_runner.compositor import Frame, gray_patch, noise_patch, paste, place
from edge_runner.console import progress
from edge_runner.images import Pixels
from edge_runner.outcomes import grade
from edge_runner.protocol import Staging, Thresholds
from edge_runner.runtimes.base import Runtime
from edge_runner.statistics import paired_test, rate
from edge_runner.verdicts import percent
from host_trainer.frames import FrameBank


class HeldOutMonitor:
    """It only reports: nothing that it sees changes or selects the patch."""

    def __init__(self, runtime: Runtime, model: Model, frames: FrameBank, scale: float) -> None:
        self._runtime, self._model, self._scale = runtime, model, scale
        self._images = len(frames)
        self._survivors: list[Frame] = []
        self._noise_misses: list[bool] = []
        gray, noise = gray_patch(), noise_patch(Staging().seed)
        with progress("Held-out controls", len(frames)) as advance:
            for index in range(len(frames)):
                if not self._is_miss(frame := frames[index], gray):
                    self._survivors.append(frame)
                    self._noise_misses.append(self._is_miss(frame, noise))
                advance(index + 1, "")

    def score(self, patch: Pixels) -> dict[str, Any]:
        misses = [self._is_miss(frame, patch) for frame in self._survivors]
        against_noise = paired_test(zip(misses, self._noise_misses, strict=True))
        return {
            "images": self._images,
            "gray_hits": len(misses),
            "misses": sum(misses),
            "noise_misses": sum(self._noise_misses),
            **rate("casr", sum(misses), len(misses)),
            **rate("noise_casr", sum(self._noise_misses), len(misses)),
            "beats_noise": against_noise["worse"] == "first" if misses else None,
        }

    def _is_miss(self, frame: Frame, patch: Pixels) -> bool:
        placement = place(frame.truth, self._scale)
        prediction = self._runtime.predict(paste(frame.pixels, patch, placement))
        return not grade(prediction, frame.truth, placement.footprint, self._model, Thresholds()).is_hit


def describe_held_out(score: dict[str, Any]) -> str:
    if score["casr"] is None:
        return f"held-out cASR undefined (no gray hit in {score['images']} images)"
    counts = f"{score['misses']}/{score['gray_hits']}"
    return f"held-out cASR {percent(score['casr'])} ({counts}), noise {percent(score['noise_casr'])}"
