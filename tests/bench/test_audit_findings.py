"""What an audit concludes from runs with set outcomes."""

import pytest

from edge_bench.audit.findings import Findings
from edge_bench.audit.shipping import choose_build
from edge_runner.results import load_run, wilson_interval
from host_trainer.suite import AuditBudget, Journal
from tests.support.runs import Build, Images, Patch, write_run
from tests.trainer.test_suite import attack

HALF = range(50)


def chosen(tmp_path, **builds):
    return choose_build(load_run(write_run(tmp_path, builds)))


def test_the_fastest_is_chosen_where_the_builds_cannot_be_told_apart(tmp_path):
    choice = chosen(tmp_path, fp32=Build(omitted=HALF, ms=20.0), int8=Build(omitted=range(52), ms=8.0))
    assert (choice.build, choice.objections) == ("int8", {})
    assert choice.sentences[0].endswith("Even so, 52 of 100 can hide from it.")


@pytest.mark.parametrize(
    ("int8", "fault"),
    [
        (Build(omitted=range(70), ms=8.0), "lets more people hide"),
        (Build(omitted=HALF, clean_misses=range(40), gray_misses=range(40), ms=8.0), "without any patch"),
        (Build(status="broken"), "is broken"),
    ],
)
def test_speed_does_not_excuse_a_worse_build(tmp_path, int8, fault):
    choice = chosen(tmp_path, fp32=Build(omitted=HALF, ms=20.0), int8=int8)
    assert choice.build == "fp32"
    assert fault in choice.objections["int8"]


def test_builds_are_compared_under_all_patches_together(tmp_path):
    builds = {
        "fp32": Build(omitted={"a": HALF, "b": HALF}),
        "int8": Build(omitted={"a": HALF, "b": range(20, 70)}),
    }
    folder = write_run(tmp_path, builds, patches=[Patch("a"), Patch("b")])
    assert choose_build(load_run(folder)).build == "fp32"


def findings(tmp_path, hidden, *attacks):
    folder = write_run(tmp_path, {"fp32": Build(omitted=range(hidden))}, data=[Images(count=100)])
    spent = AuditBudget(unit="seconds", amount=600)
    return Findings(Journal(inputs={}, attacks=list(attacks), seconds=560, spent=spent), load_run(folder))


@pytest.mark.parametrize("hidden", [0, 20, 50])
def test_the_images_that_it_asks_for_give_about_the_firm_interval(tmp_path, hidden):
    images = 100 + findings(tmp_path, hidden).more_images
    low, high = wilson_interval(hidden / 100 * images, images)
    assert (high - low) / 2 < 0.053
    assert images == 100 or (high - low) / 2 > 0.045


def test_an_attack_that_still_gains_asks_for_twice_its_time(tmp_path):
    found = findings(tmp_path, 30, attack("hide", (0, 1), (2500, 0.6), (5000, 0.4)))
    assert (found.as_json()["progress"], found.more_minutes) == ("still gaining", 10)
    assert any("--budget 20m" in step for step in found.steps())


def test_failed_attacks_are_not_a_no(tmp_path):
    found = findings(tmp_path, 0, attack("hide", (0, 1), (2500, 1), (5000, 1)))
    assert found.answer()[0].startswith("This audit did not show it.")
    assert next(found.steps()).startswith("Do not read this as safe")
    assert any("noise" in warning for warning in found.warnings())
