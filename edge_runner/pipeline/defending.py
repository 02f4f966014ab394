"""Puts a defence in front of a runtime."""

import time
from collections.abc import Sequence

import numpy as np

from edge_runner.core.arguments import as_list
from edge_runner.core.errors import InputError, RuntimeFailedError
from edge_runner.datasets.samples import Sample
from edge_runner.defences.guard import Guard
from edge_runner.defences.registry import open_defence
from edge_runner.pipeline.stages import Frame, Seed, Stage, image_seed

# Keeps these draws apart from those of --eot.
_STREAM = 1


def defence_names(given: str | Sequence[str]) -> tuple[str, ...]:
    """Each once, with its settings spelled out, so that `jpeg` and `jpeg:75` are the same run."""
    return tuple(dict.fromkeys(open_defence(name).name for name in as_list(given)))


class Defend(Stage):
    def __init__(self, name: str) -> None:
        self._defence = open_defence(name)

    def apply(self, frame: Frame, seed: Seed) -> Frame:
        random, scene = np.random.default_rng(seed), frame.scene
        start = time.perf_counter()
        try:
            if isinstance(self._defence, Guard):
                pixels, alarm = self._defence.inspect(frame.pixels)
                scene = scene._replace(alarm=alarm)
            else:
                pixels, window = self._defence.apply(frame.pixels, random)
                scene = scene if window == scene.size.box else scene._replace(window=window)
        except RuntimeFailedError as error:
            # It is not the build that failed, so the run stops, and can be continued.
            raise InputError(f"{error} Correct it, or drop --defence {self._defence.name}.") from error
        return Frame(pixels, scene, {**frame.seconds, "defence": time.perf_counter() - start})


def behind(defence: str | None, frame: Frame, sample: Sample, run_seed: int) -> Frame:
    """What a run shows the model."""
    if defence is None:
        return frame
    return Defend(defence).apply(frame, [*image_seed(sample, run_seed), _STREAM])
