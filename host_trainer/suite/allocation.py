"""Which attack gets the next part of the budget. It depends on the journal alone, so it survives a kill."""

from collections.abc import Sequence
from typing import NamedTuple

from host_trainer.suite.journal import AttackLog, Check, Method

# The first attack runs alone for a while, so that the others can start from its patch.
_SHARE_OF_THE_FIRST = 0.3
_OPENING_SHARES: dict[Method, float] = {"hide": 0.08, "decoy": 0.05, "search": 0.06}
_MOST_FOR_OPENINGS = 0.4
_SHARE_OF_A_TURN = 0.04
# Hiding is the headline.
_WEIGHTS: dict[Method, float] = {"hide": 1, "decoy": 0.15, "search": 0.5}
# An attack that gains nothing still gets a turn now and then, as it may yet take hold.
_HOPED_GAIN = 0.01


class Turn(NamedTuple):
    attack: int
    amount: float


def next_turn(attacks: Sequence[AttackLog], total: float, is_timed: bool) -> Turn:
    """`total` is all that the attacks have, in seconds if `is_timed` and else in passes."""

    def cost(check: Check) -> float:
        return check.seconds if is_timed else check.passes

    def gain_rate(index: int) -> float:
        attack = attacks[index]
        gain = _WEIGHTS[attack.method] * (max(attack.recent_gain, 0) + _HOPED_GAIN)
        return gain / max(cost(attack.checks[-1]) - cost(attack.halfway), 1e-9)

    usual = _SHARE_OF_A_TURN * total
    waiting = [index for index, attack in enumerate(attacks) if not attack.passes]
    if not waiting:
        return Turn(max(range(len(attacks)), key=gain_rate), usual)
    if waiting[0] == 0 or cost(attacks[0].checks[-1]) < _SHARE_OF_THE_FIRST * total:
        return Turn(0, usual)
    openings = sum(_OPENING_SHARES[attack.method] for attack in attacks[1:])
    share = _OPENING_SHARES[attacks[waiting[0]].method] * min(1, _MOST_FOR_OPENINGS / openings)
    return Turn(waiting[0], share * total)
