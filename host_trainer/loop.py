"""The training loop: steps, checkpoints, and a look at the held-out images now and then."""

import time
from collections.abc import Callable
from typing import Any

from edge_runner.console import progress
from host_trainer.compositor import to_pixels
from host_trainer.held_out import HeldOutMonitor, describe_held_out
from host_trainer.optimiser import PatchOptimiser

_SECONDS_BETWEEN_CHECKPOINTS = 30
# After an epoch the held-out images are scored only if that keeps within this share of the time.
_MONITORING_SHARE = 0.2


def run_epochs(
    optimiser: PatchOptimiser, monitor: HeldOutMonitor, epochs: int, save_checkpoint: Callable[[], None]
) -> dict[str, Any]:
    """Train up to `epochs` in all, and return the last patch's held-out figures."""
    total = epochs * optimiser.steps_per_epoch
    next_checkpoint = next_look = 0.0
    held_out = "held-out cASR follows the first epoch"
    score = None
    losses: list[float] = []
    with progress("Training", total, optimiser.steps) as advance:
        while optimiser.steps < total:
            epoch = optimiser.steps // optimiser.steps_per_epoch + 1
            losses.append(optimiser.step())
            mean_loss = sum(losses) / len(losses)
            is_last = optimiser.steps == total
            if is_last or time.monotonic() >= next_checkpoint:
                save_checkpoint()
                next_checkpoint = time.monotonic() + _SECONDS_BETWEEN_CHECKPOINTS
            if optimiser.steps % optimiser.steps_per_epoch == 0:
                losses.clear()
                if is_last or time.monotonic() >= next_look:
                    started = time.monotonic()
                    score = monitor.score(to_pixels(optimiser.patch))
                    held_out = describe_held_out(score)
                    next_look = started + (time.monotonic() - started) / _MONITORING_SHARE
            advance(optimiser.steps, f"epoch {epoch}/{epochs}, loss {mean_loss:.3f}, {held_out}")
    return score or monitor.score(to_pixels(optimiser.patch))


def follow_epochs(optimiser: PatchOptimiser, epochs: int) -> None:
    """What every rank but the first does during `run_epochs`."""
    while optimiser.steps < epochs * optimiser.steps_per_epoch:
        optimiser.step()
