"""How an audit reads its budget, shares it and judges progress."""

from pathlib import Path

import pytest

from edge_runner import InputError
from edge_runner.datasets import Sample
from host_trainer.suite.allocation import next_turn
from host_trainer.suite.budget import parse_budget
from host_trainer.suite.development import set_aside
from host_trainer.suite.journal import AttackLog, Check


def attack(method, *points, hidden=0):
    checks = [
        Check(passes=n, seconds=n / 10, targets=9, hidden=hidden, lost=0, loss=loss) for n, loss in points
    ]
    return AttackLog(build="fp32", method=method, file=method, checks=checks)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [(None, 600), ("90s", 90), ("1h30m", 5400), (" 10 Min ", 600), ("1.5h", 5400), ("2 hours", 7200)],
)
def test_times_as_people_type_them(text, seconds):
    budget = parse_budget(text, None)
    assert budget.amount == seconds
    assert parse_budget(str(budget).split()[1], None) == budget


@pytest.mark.parametrize(
    "text", ["", "10", "0m", "-5m", "10ms", "5 months", "1m30", "1,000s", "9" * 400 + "h"]
)
def test_what_is_no_time_is_refused(text):
    with pytest.raises(InputError, match="such as 90s"):
        parse_budget(text, None)


def test_the_first_attack_runs_alone_and_then_each_has_a_turn():
    waiting = [attack("decoy"), attack("search")]
    assert next_turn([attack("hide", (0, 1), (200, 0.5)), *waiting], 1000, False).attack == 0
    assert next_turn([attack("hide", (0, 1), (300, 0.5)), *waiting], 1000, False).attack == 1


def test_the_budget_goes_to_the_attack_that_still_gains():
    flat, gaining = (
        attack("hide", (0, 1), (500, 0.2), (1000, 0.2)),
        attack("hide", (0, 1), (500, 0.9), (1000, 0.7)),
    )
    assert [next_turn(each, 9000, True).attack for each in ([flat, gaining], [gaining, flat])] == [1, 0]
    assert (flat.progress, gaining.progress) == ("levelled off", "still gaining")


def test_a_short_flat_attack_has_not_levelled_off_unless_all_are_hidden():
    points = (0, 1), (100, 1), (200, 1)
    assert attack("hide", *points).progress == "too short to tell"
    assert attack("hide", *points).seconds_for_a_firmer_answer == 180
    assert attack("hide", *points, hidden=9).progress == "levelled off"


@pytest.mark.parametrize("frames_in_a_group", [1, 20])
def test_development_images_share_no_group_with_the_training_ones(frames_in_a_group):
    samples = [Sample("d", str(n), Path(), "", (), group=f"g{n // frames_in_a_group}") for n in range(600)]
    training, development = set_aside(samples)
    assert len(development) == 48
    assert len(training) > 400
    assert {each.group for each in training}.isdisjoint(each.group for each in development)
