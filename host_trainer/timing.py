"""Times a few training steps, to estimate a long job."""

import time
from collections.abc import Callable, Sequence

from edge_runner.builds import Build
from edge_runner.datasets import Sample
from host_trainer.frames import FrameBank
from host_trainer.ranks import Ranks
from host_trainer.recipe import Recipe

_ENOUGH_SECONDS = 2.0
_MOST_CALLS = 8


def seconds_per_step(build: Build, samples: Sequence[Sample], recipe: Recipe, device_name: str) -> float:
    from host_trainer.optimiser import PatchOptimiser
    from host_trainer.victims.loading import load_victim, torch_device

    device = torch_device(device_name)
    frames = FrameBank(samples, build.manifest.model.size, recipe.resize)
    return seconds_per_call(PatchOptimiser(load_victim(build, device), frames, recipe, device, Ranks()).step)


def seconds_per_call(function: Callable[[], object]) -> float:
    function()  # The first call also warms up.
    started, calls = time.perf_counter(), 0
    while calls < _MOST_CALLS and time.perf_counter() - started < _ENOUGH_SECONDS:
        function()
        calls += 1
    return (time.perf_counter() - started) / calls
