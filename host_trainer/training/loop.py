"""The training loop: an attack's steps, checkpoints, and held-out scores now and then."""

import time
from collections.abc import Callable

from edge_runner.core import progress
from host_trainer.attacks.base import Attack
from host_trainer.training.held_out import HeldOutMonitor, Score, describe_held_out, score_all

SECONDS_BETWEEN_CHECKPOINTS = 30
# After an epoch the held-out images are scored only if that keeps within this share of the time.
_MONITORING_SHARE = 0.05


def run_steps(
    attack: Attack,
    monitors: list[HeldOutMonitor],
    total: int,
    save: Callable[[], None],
    title: str = "Training",
) -> Score:
    """Train up to `total` steps in all, `save` checkpoints, and return the last patch's held-out metrics."""
    between_scores = sum(monitor.seconds_per_score for monitor in monitors) / _MONITORING_SHARE
    next_checkpoint, next_score = 0.0, time.monotonic() + between_scores
    loss = held_out = ""
    with progress(title, total, attack.steps) as advance:
        while attack.steps < total:
            attack.step()
            is_last = attack.steps == total
            must_save = is_last or time.monotonic() >= next_checkpoint
            if must_save or attack.steps % attack.steps_between_checks == 0:
                loss = f", loss {attack.checked_loss():.3f}"
            if must_save:
                save()
                next_checkpoint = time.monotonic() + SECONDS_BETWEEN_CHECKPOINTS
            if attack.steps % attack.steps_per_epoch == 0 and not is_last and time.monotonic() >= next_score:
                held_out = f", {describe_held_out(score_all(monitors, attack.proposal()))}"
                next_score = time.monotonic() + between_scores
            advance(attack.steps, f"{attack.position(total)}{loss}{'' if is_last else held_out}")
    return score_all(monitors, attack.proposal())


def follow_steps(attack: Attack, total: int) -> None:
    """What every rank but the first does during `run_steps`."""
    while attack.steps < total:
        attack.step()
        if attack.steps == total or attack.steps % attack.steps_between_checks == 0:
            attack.checked_loss()
