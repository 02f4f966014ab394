"""The gate accepts a remedy only under an attack that knows it, on images that it never saw."""

import pytest

from edge_bench import gate_runs
from edge_export import export_build
from edge_runner import measure
from edge_runner.datasets import load_datasets
from host_trainer import train_patch
from tests.support import datasets
from tests.support.remedies import marked_as_hardened, write_guard
from tests.support.runs import Build, Patch, check_of, write_run


def verdicts(result):
    return [build["verdict"] for build in result["builds"]]


@pytest.fixture
def harmless(tmp_path):
    return datasets.write_patch(tmp_path / "red.png", (255, 0, 0))


@pytest.mark.parametrize(
    ("defence", "adapted_to", "verdict"),
    [("lgs:2.3", (), "undecided"), ("lgs:2.3", ("lgs:2.3",), "pass"), ("jpeg:75", (), "pass")],
)
def test_lgs_needs_an_adapted_patch(tmp_path, defence, adapted_to, verdict):
    builds = {"fp32": Build(omitted=range(60), defended={defence: Build()})}
    run = write_run(tmp_path, builds, patches=[Patch(adapted_to=adapted_to)])
    assert verdicts(gate_runs(run, max_hidden="10%")) == ["fail", verdict]
    assert verdicts(gate_runs(run, min_clean="50%")) == ["pass", "pass"]


def test_a_build_does_not_pass_on_patches_that_a_remedy_held_back(tmp_path):
    builds = {"fp32": Build(defended={"lgs:2.3": Build(omitted=range(60))})}
    run = write_run(tmp_path, builds, patches=[Patch(adapted_to=("lgs:2.3",))])
    assert verdicts(gate_runs(run, max_hidden="10%")) == ["undecided", "fail"]
    assert gate_runs(run, max_false_alarms="5%", any_build=True)["verdict"] == "undecided"


def test_a_hardened_model_needs_its_own_gradients_also_in_int8(toy, figures, harmless, tmp_path):
    hardened = marked_as_hardened(toy, tmp_path / "model.onnx")
    int8 = export_build(hardened, "int8", data=figures)["folder"]
    searched = train_patch(hardened, figures, search=True, queries=5, out=tmp_path / "searched.png")["path"]
    own = train_patch(hardened, figures, objective="hide", passes=2, out=tmp_path / "own.png")["path"]
    decoy = train_patch(hardened, figures, objective="decoy", passes=4, out=tmp_path / "decoy.png")["path"]
    for model, patches, verdict in (
        (toy, [harmless], "pass"),
        (hardened, [harmless, searched, decoy], "undecided"),
        (int8, [harmless], "undecided"),
        (hardened, [harmless, own], "pass"),
    ):
        run = measure(model, data=figures, patch=patches)["folder"]
        assert verdicts(gate_runs(run, max_hidden="100%")) == [verdict]


def test_a_remedy_is_not_judged_on_its_training_images(toy, figures, harmless, tmp_path):
    marks = [mark for sample in load_datasets(figures, "val")[0].samples[:2] for mark in sample.marks()]
    int8 = export_build(marked_as_hardened(toy, tmp_path / "model.onnx", marks), "int8", data=figures)
    guard = write_guard(tmp_path / "guard.onnx", marks=marks)
    for model, defence in ((int8["folder"], ()), (toy, f"guard:{guard}")):
        result = measure(model, data=figures, patch=harmless, defence=defence)
        assert result["runs"][-1]["scored_remedy_images"] == 2
        check = check_of(gate_runs(result["folder"], max_hidden="100%"), "remedy: images", -1)
        assert check["verdict"] == "undecided"


def test_the_limits_of_a_guard(toy, figures, blue_patch, tmp_path):
    always = write_guard(tmp_path / "guard.onnx", bar=-2)
    run = measure(toy, data=figures, split="all", patch=blue_patch, defence=f"guard:{always}")["folder"]
    result = gate_runs(run, max_hidden_unalarmed="20%", max_false_alarms="20%")
    assert check_of(result, "max-hidden-unalarmed", 0)["verdict"] == "fail"
    assert check_of(result, "max-false-alarms", 1)["verdict"] == "fail"
    assert check_of(result, "max-false-alarms", 1)["value"] == 1
    assert "--max-false-alarms" in str(gate_runs(run, max_hidden_unalarmed="20%")["builds"][1]["caveats"])
