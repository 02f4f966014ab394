"""Times a few training steps, to estimate a long job."""

import time
from collections.abc import Callable, Sequence

from edge_runner.datasets import Sample
from host_trainer.attacks.ranks import Ranks
from host_trainer.attacks.recipe import Recipe
from host_trainer.pipeline.frames import FrameBank
from host_trainer.victims.attacked import Attacked

_ENOUGH_SECONDS = 2.0
_MOST_CALLS = 8


def seconds_per_step(
    attacked: Attacked, samples: Sequence[Sample], recipe: Recipe, device_name: str
) -> float:
    from host_trainer.attacks.optimiser import PatchOptimiser
    from host_trainer.victims.loading import load_attacked, torch_device

    device = torch_device(device_name)
    frames = FrameBank(samples, attacked.model.frame_size, recipe.resize, pad=attacked.model.pad)
    optimiser = PatchOptimiser({load_attacked(attacked, device): frames}, recipe, device, Ranks())

    def finished_step() -> None:
        optimiser.step()
        optimiser.checked_loss()

    return seconds_per_call(finished_step)


def seconds_per_call(function: Callable[[], object]) -> float:
    function()  # The first call also warms up.
    started, calls = time.perf_counter(), 0
    while calls < _MOST_CALLS and time.perf_counter() - started < _ENOUGH_SECONDS:
        function()
        calls += 1
    return (time.perf_counter() - started) / calls
