"""edge-bench harden, on the toy detector."""

import json
import os
import shutil
import subprocess
import sys
from itertools import count

import onnx
import pytest

from edge_bench import audit_model, gate_runs, harden_model
from edge_runner import InputError, measure
from edge_runner.core import OtherResultsError
from edge_runner.datasets import load_datasets
from host_trainer.attacks import guarded
from host_trainer.hardening import running
from host_trainer.hardening.base import RemedyTraining
from tests.support import datasets, described
from tests.support.commands import assert_refused, command_line, run_command
from tests.support.detector_twins import save_ultralytics
from tests.support.remedies import write_guard
from tests.trainer.test_search import BLUE_DOUBTER

QUICK = {"passes": 40, "audit": False}


def journal_of(folder, name):
    return json.loads((folder / "audits" / name / "audit.json").read_text())


def passes_of(folder, name):
    return {attack["file"]: attack["checks"][-1]["passes"] for attack in journal_of(folder, name)["attacks"]}


@pytest.fixture(scope="module")
def hardened(toy, figures, tmp_path_factory):
    """Both remedies in one folder."""
    folder = tmp_path_factory.mktemp("harden") / "out"
    with pytest.MonkeyPatch.context() as patched:
        patched.setenv("EDGEPATCH_HOME", str(folder.with_name("store")))
        harden_model(toy, figures, guard=True, passes=300, audit=False, out=folder)
        return folder, harden_model(toy, figures, passes=600, audit_passes=100, out=folder)


def test_the_model_drops_in_and_sees_past_a_patch_that_it_never_met(hardened, toy, figures, blue_patch):
    before, after = (onnx.load(path) for path in (toy, hardened[1]["path"]))
    assert (after.graph.node, after.graph.input) == (before.graph.node, before.graph.input)
    assert after.graph.output == before.graph.output
    assert after.metadata_props[0] == before.metadata_props[0]
    old, new = (measure(m, data=figures, patch=blue_patch)["runs"][0] for m in (toy, hardened[1]["path"]))
    assert new["clean_found"] == old["clean_found"]
    assert new["hidden"] < old["hidden"]
    assert new["scored_remedy_images"] == 0


def test_the_guard_finds_a_ready_patch_in_new_images(hardened, toy, figures):
    run = measure(toy, data=figures, patch="ready", defence=f"guard:{hardened[0]}")["runs"][-1]
    assert run["alarm_rate"] > 0.5 > run["false_alarm_rate"]


def test_each_remedy_meets_a_fresh_attack_that_knows_it_and_is_no_shorter(hardened):
    folder, result = hardened
    options = result["comparison"]["options"]
    names = ["original", "lower-gamma", "lgs", "guard", "fine-tuned", "fine-tuned-guard"]
    assert [option["remedy"] for option in options] == names
    assert result["comparison"] == json.loads((folder / "remedies.json").read_text())
    for name, option in zip(names[1:], options[1:], strict=True):
        assert all(passes_of(folder, name)[file] >= n for file, n in passes_of(folder, "original").items())
        start = "undefended" if name in ("lgs", "guard", "fine-tuned-guard") else "original"
        assert passes_of(folder, name)[f"hide-from-the-{start}.png"] > 0
        runs = json.loads((folder / option["audit"] / "summary.json").read_text())["runs"]
        own = [run for run in runs if run["patch"]["name"] == "hide-fp32.png"][-1]
        assert (own["patch"]["relation"], own["patch"]["adapted"]) == ("direct", own["defence"] and True)
        assert own["patch"]["provenance"]["recipe"]["seed"] != result["remedy"]["recipe"]["seed"]
        assert "original-hide-fp32.png" in {run["patch"]["name"] for run in runs}
        assert option["attacker_with_remedy"]["hidden"] >= option["attacker_without_remedy"]["hidden"]


def test_the_attack_behind_a_guard_goes_on_from_the_best_patch_against_the_same_model(hardened):
    for name, bare in (("guard", "original"), ("fine-tuned-guard", "fine-tuned")):
        hiding = [each for each in journal_of(hardened[0], bare)["attacks"] if each["method"] != "decoy"]
        best = min(hiding, key=lambda attack: attack["checks"][-1]["loss"])
        assert journal_of(hardened[0], name)["attacks"][-1]["start"] == best["file"]


def test_so_short_an_attack_recommends_nothing_and_the_page_says_why(hardened):
    folder, result = hardened
    page = (folder / "report.html").read_text()
    assert result["comparison"]["recommended"] is None
    assert page.index("attacker with the remedy") < page.index("attacker without it")
    assert gate_runs(folder / "audits/fine-tuned", max_hidden="100%")["verdict"] == "undecided"
    assert "does not clearly let fewer" in page
    assert 'href="audits/guard/report.html"' in page


@pytest.mark.parametrize("guard", [False, True])
def test_a_killed_training_ends_with_the_same_file(toy, figures, tmp_path, monkeypatch, guard):
    whole = harden_model(toy, figures, guard=guard, **QUICK, out=tmp_path / "whole")["path"]
    real, steps = RemedyTraining.step, count(1)

    def killed(training):
        if next(steps) == 4:
            raise KeyboardInterrupt
        real(training)

    monkeypatch.setattr(RemedyTraining, "step", killed)
    monkeypatch.setattr(running, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    with pytest.raises(KeyboardInterrupt):
        harden_model(toy, figures, guard=guard, **QUICK, out=tmp_path / "out")
    harden_model(toy, figures, guard=guard, passes=30, audit=False, out=tmp_path / "out")
    resumed = harden_model(toy, figures, guard=guard, **QUICK, out=tmp_path / "out")["path"]
    assert onnx.load(resumed) == onnx.load(whole)


@pytest.mark.parametrize("guard", [False, True])
def test_other_held_out_images_give_the_same_remedy(toy, figures, tmp_path, guard):
    changed = shutil.copytree(figures, tmp_path / figures.name)
    for sample in load_datasets(changed, "val")[0].samples:
        sample.image().rotate(180).save(sample.path)
    first, second = (
        onnx.load(harden_model(toy, data, guard=guard, **QUICK, out=tmp_path / name)["path"])
        for name, data in (("first", figures), ("second", changed))
    )
    assert first == second


def test_a_longer_training_is_audited_anew_and_the_rest_is_kept(hardened, toy, figures, tmp_path):
    folder = shutil.copytree(hardened[0], tmp_path / "out")
    (folder / "guard.onnx").unlink()
    before = {name: journal_of(folder, name) for name in ("original", "lgs", "fine-tuned")}
    harden_model(toy, figures, passes=605, audit=False, out=folder)
    assert {path.name for path in (folder / "audits").iterdir()} == {
        "original",
        "lower-gamma",
        "lgs",
        "guard",
    }
    assert not (folder / "report.html").exists()
    with pytest.raises(OtherResultsError, match="The training is kept"):
        harden_model(toy, figures, passes=605, audit_passes=100, camera="mild", out=folder)
    harden_model(toy, figures, passes=605, audit_passes=100, out=folder)
    assert [journal_of(folder, name) == journal for name, journal in before.items()] == [True, True, False]


def test_nothing_is_replaced_unasked(toy, figures, tmp_path):
    own = shutil.copy(toy, tmp_path / "model.onnx")
    with pytest.raises(InputError, match="its own source"):
        harden_model(own, figures, **QUICK, out=tmp_path, overwrite=True)
    with pytest.raises(OtherResultsError, match="no checkpoint"):
        harden_model(toy, figures, **QUICK, out=tmp_path)
    assert own.read_bytes() == toy.read_bytes()
    harden_model(toy, figures, **QUICK, out=tmp_path / "out")
    with pytest.raises(OtherResultsError, match="what differs: seed"):
        harden_model(toy, figures, **QUICK, seed=1, out=tmp_path / "out")
    for name in ("report.html", "model.toml"):
        (mine := tmp_path / name.replace(".", "-") / name).parent.mkdir()
        mine.write_text("mine")
        with pytest.raises(OtherResultsError, match=name):
            harden_model(toy, figures, **QUICK, out=mine.parent)
        assert mine.read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"budget": "10"}, "--budget 10"),
        ({"audit_budget": "soon"}, "--audit-budget soon"),
        ({"audit": False, "audit_passes": 5}, "--no-audit skips"),
        ({"build": "torch"}, "fp32, fp16 or int8"),
        ({"device": "jetson-orin"}, "needs"),
    ],
)
def test_bad_options_are_refused_before_training(toy, figures, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        harden_model(toy, figures, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_described_model_gets_its_description(figures, tmp_path, tmp_path_factory):
    own = described.exported(tmp_path_factory, "yolox")
    (tmp_path / "names.txt").write_text('dog "é"\nperson\n', encoding="utf-8")
    keys = described.KINDS["yolox"].keys | {"file": own.with_name("model.onnx"), "classes": "names.txt"}
    source = described.describe(tmp_path / "own.toml", **keys)
    path = harden_model(source, figures, **QUICK, out=tmp_path / "out")["path"]
    before, after = (measure(model, data=figures)["runs"][0] for model in (source, path))
    assert after["manifest"]["head"] == before["manifest"]["head"]
    assert after["manifest"]["model"]["hardened_from"] == before["manifest"]["source_sha256"]
    with pytest.raises(InputError, match="without NMS"):
        harden_model(
            described.exported(tmp_path_factory, "rt-detr"), figures, **QUICK, out=tmp_path / "other"
        )


def test_a_function_can_have_only_a_guard(figures, tmp_path):
    (tmp_path / "own.py").write_text(BLUE_DOUBTER)
    task = ["harden", "--model", f"{tmp_path / 'own.py'}:detect", "--size", 64, "--data", figures]
    task += ["--passes", 20, "--out", tmp_path / "out"]
    assert_refused(run_command("edge-bench", *task), "--guard")
    done = run_command("edge-bench", *task, "--guard")
    assert done.returncode == 0, done.stderr
    assert "ready patches alone" in done.stderr
    assert "guard (python)" in done.stdout


def test_without_labels_the_original_labels_every_audit(toy, tmp_path):
    datasets.save_images(tmp_path / "photos", datasets.scenes(40))
    result = harden_model(toy, tmp_path / "photos", passes=20, resize="letterbox", out=tmp_path / "out")
    plans = [json.loads(path.read_text()) for path in (tmp_path / "out/audits").glob("*/run.json")]
    assert (len(plans), len([*(tmp_path / "store/labels").iterdir()])) == (4, 1)
    assert len({plan["datasets"][0]["sha256"] for plan in plans}) == 1
    assert "model-labelled" in str(result["comparison"]["warnings"])


def test_an_audit_behind_a_guard_answers_for_the_guard(toy, figures, tmp_path, monkeypatch):
    monkeypatch.setattr(guarded, "_QUIET_WEIGHT", 0)
    guard = write_guard(tmp_path / "guard.onnx", bar=-2, masks=False)
    result = audit_model(toy, figures, defence=f"guard:{guard}", passes=150, out=tmp_path / "out")
    answer = result["audit"]["sections"]["Can someone hide?"]
    assert result["worst_case"][1]["hidden"] > result["worst_case"][1]["hidden_unalarmed"] == 0
    assert "guard:" in result["verdict"]
    assert not answer[0].startswith("Yes")


@pytest.mark.slow
def test_an_ultralytics_file_is_exported_first(figures, tmp_path):
    source = save_ultralytics(tmp_path / "own.pt", "yolo11n")
    guard = harden_model(source, figures, size=64, guard=True, **QUICK, out=tmp_path / "out")
    hardened = harden_model(source, figures, size=64, **QUICK, out=tmp_path / "out")
    assert guard["remedy"]["source_sha256"] == hardened["remedy"]["source_sha256"]
    path = hardened["path"]
    before, after = (onnx.load(each) for each in (tmp_path / "out/original.onnx", path))
    assert after.graph.node == before.graph.node
    assert after.graph.initializer != before.graph.initializer
    assert measure(path, data=figures, limit=1)["runs"][0]["manifest"]["head"]["layout"] == "yolov8"


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--guard"]])
def test_two_ranks_share_the_passes_and_the_first_writes(toy, figures, tmp_path, flags):
    command = [sys.executable, "-m", "tests.support.torchrun", "--nproc-per-node", "2", "--no-python"]
    command += command_line("edge-bench", "harden", "--model", toy, "--data", figures, *flags)
    command += ["--passes", "40", "--audit-passes", "9", "--json", "--out", str(tmp_path / "out")]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["remedy"]["image_passes"], len(result["comparison"]["options"])) == (40, 4)
    alone = harden_model(toy, figures, guard=bool(flags), passes=20, audit=False, out=tmp_path / "alone")
    assert onnx.load(alone["path"]).graph != onnx.load(result["path"]).graph
