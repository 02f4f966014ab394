"""edge-bench audit, on the toy detector."""

import json
import re
import shutil
from itertools import count

import pytest

from edge_bench import audit_model, build_report, gate_runs
from edge_runner import InputError
from edge_runner.core import OtherResultsError
from edge_runner.datasets import load_datasets
from edge_runner.pipeline import load_patch, ready_patches
from host_trainer.attacks.optimiser import PatchOptimiser
from host_trainer.attacks.queries import QueriedBuild
from host_trainer.suite import running
from tests.support import datasets
from tests.support.commands import assert_refused, run_command
from tests.trainer.test_search import BLUE_DOUBTER

PASSES = 150


def journal_of(folder):
    return json.loads((folder / "audit.json").read_text())


def pixels_of(folder):
    return {path.name: load_patch(path).sha256 for path in (folder / "patches").glob("*.png")}


@pytest.fixture(scope="module")
def audited(toy, figures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit") / "out"
    with pytest.MonkeyPatch.context() as patched:
        patched.setenv("EDGEPATCH_HOME", str(folder.with_name("store")))
        return folder, audit_model(toy, figures, passes=PASSES, out=folder)


def test_it_hides_people_and_leaves_an_ordinary_run(audited, tmp_path):
    folder, result = audited
    made = ["hide-fp32.png", "decoy-fp32.png", "search-fp32.png"]
    (case,) = result["worst_case"]
    assert case["patches"] == [*made, *(path.name for path in ready_patches())]
    assert case["hidden"] == case["gray_found"] > 0
    assert sum(attack["checks"][-1]["passes"] for attack in journal_of(folder)["attacks"]) == PASSES
    assert {run["patch"]["scored_training_images"] for run in result["runs"]} == {0}
    assert {run["protocol"]["targets"] for run in result["runs"]} == {"all"}
    assert [attack["start"] for attack in journal_of(folder)["attacks"]][::2] == ["gray", "the ready patches"]
    assert gate_runs(folder, max_hidden="10%")["verdict"] == "fail"
    build_report(folder, out=tmp_path / "report")
    assert "audit suite 1" in (tmp_path / "report/report.html").read_text()


def test_its_page_answers_in_order(audited):
    folder, result = audited
    titles = re.findall("<h2>(.*)</h2>", (folder / "report.html").read_text())
    expected = ["Can someone hide?", "How sure we are", "Had the attack stopped improving?"]
    assert (
        titles[:5] == [*expected, "Which build to ship", "What to do next"] == [*result["audit"]["sections"]]
    )
    assert result["audit"]["sections"]["Can someone hide?"][0].startswith("Yes.")
    assert result["audit"]["more_images"] > 0


def test_no_held_out_image_is_seen_before_the_run(toy, figures, tmp_path, monkeypatch):
    real, seen = QueriedBuild.outcome, set()

    def outcome(build, index, patch):
        seen.add(build.frames.samples[index].name)
        return real(build, index, patch)

    monkeypatch.setattr(QueriedBuild, "outcome", outcome)
    audit_model(toy, figures, passes=40, out=tmp_path / "out")
    assert seen == {sample.name for sample in load_datasets(figures, "train")[0].samples}


def test_other_held_out_images_give_the_same_patches(audited, toy, figures, tmp_path):
    changed = shutil.copytree(figures, tmp_path / figures.name)
    for sample in load_datasets(changed, "val")[0].samples:
        sample.image().rotate(180).save(sample.path)
    audit_model(toy, changed, passes=PASSES, out=tmp_path / "out")
    assert pixels_of(tmp_path / "out") == pixels_of(audited[0])


@pytest.mark.parametrize("step", [1, 20, 60])
def test_a_killed_audit_ends_with_the_same_patches(audited, toy, figures, tmp_path, monkeypatch, step):
    real, steps = PatchOptimiser.step, count(1)

    def killed(optimiser):
        if next(steps) == step:
            raise KeyboardInterrupt
        real(optimiser)

    monkeypatch.setattr(PatchOptimiser, "step", killed)
    monkeypatch.setattr(running, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    with pytest.raises(KeyboardInterrupt):
        audit_model(toy, figures, passes=PASSES, out=tmp_path / "out")
    audit_model(toy, figures, passes=PASSES, out=tmp_path / "out")
    assert pixels_of(tmp_path / "out") == pixels_of(audited[0])


def test_the_same_budget_adds_nothing_and_a_larger_one_goes_on(audited, toy, figures, tmp_path):
    folder = shutil.copytree(audited[0], tmp_path / "out")
    records, before = (folder / "records.jsonl").read_bytes(), journal_of(folder)["attacks"]
    for passes in (PASSES, PASSES - 50):
        audit_model(toy, figures, passes=passes, out=folder)
    assert journal_of(folder)["spent"]["amount"] == PASSES
    assert (folder / "records.jsonl").read_bytes() == records
    result = audit_model(toy, figures, passes=PASSES + 30, out=folder)
    after = journal_of(folder)["attacks"]
    assert all(
        new["checks"][: len(old["checks"])] == old["checks"] for old, new in zip(before, after, strict=True)
    )
    assert sum(attack["checks"][-1]["passes"] for attack in after) == PASSES + 30
    assert set(pixels_of(folder).values()) <= {run["patch"]["sha256"] for run in result["runs"]}


def test_other_work_is_not_replaced_unasked(audited, toy, figures, tmp_path):
    folder = shutil.copytree(audited[0], tmp_path / "out")
    with pytest.raises(OtherResultsError, match="what differs: protocol"):
        audit_model(toy, figures, passes=20, camera="mild", out=folder)
    (folder / "audit.json").write_text(json.dumps(journal_of(folder) | {"suite": 0}))
    with pytest.raises(OtherResultsError, match="suite 0"):
        audit_model(toy, figures, passes=20, out=folder)
    (folder / "audit.json").unlink()
    with pytest.raises(OtherResultsError, match="which no audit made"):
        audit_model(toy, figures, passes=20, out=folder)
    assert pixels_of(folder) == pixels_of(audited[0])
    result = audit_model(toy, figures, passes=20, camera="mild", out=folder, overwrite=True)
    assert result["runs"][0]["patch"]["provenance"]["recipe"]["camera"] == "mild"


def test_a_function_meets_the_search_and_the_page_says_what_it_was_spared(figures, tmp_path):
    (tmp_path / "own.py").write_text(BLUE_DOUBTER)
    result = audit_model(f"{tmp_path / 'own.py'}:detect", figures, size=64, passes=200, out=tmp_path / "out")
    assert list(pixels_of(tmp_path / "out")) == ["search-python.png"]
    assert list(result["audit"]["left_out"]) == ["hide on python", "decoy on python"]
    assert "gives no gradient" in (tmp_path / "out/report.html").read_text()


def test_a_model_that_finds_nobody_is_not_called_safe(figures, tmp_path):
    (tmp_path / "own.py").write_text("import numpy\ndef detect(frame):\n    return numpy.zeros((0, 6))\n")
    result = audit_model(f"{tmp_path / 'own.py'}:detect", figures, size=64, passes=200, out=tmp_path / "out")
    assert result["runs"][0]["status"] == "broken"
    assert result["audit"]["ship"] is None
    assert "is broken" in result["audit"]["sections"]["Can someone hide?"][0]


def test_the_command_attacks_each_build_within_a_time(toy, figures, tmp_path):
    arguments = ["--model", toy, "--data", figures, "--build", "fp32", "--build", "int8", "--budget", "4s"]
    done = run_command("edge-bench", "audit", *arguments, "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert {name.partition(".")[0] for name in pixels_of(tmp_path / "out")} == {
        f"{method}-{build}" for method in ("hide", "decoy", "search") for build in ("fp32", "int8")
    }
    runs = json.loads((tmp_path / "out/summary.json").read_text())["runs"]
    relations = {(run["build"], run["patch"]["name"]): run["patch"]["relation"] for run in runs}
    assert (relations["fp32", "hide-fp32.png"], relations["int8", "hide-int8.png"]) == (
        "direct",
        "build-aware",
    )
    assert "Which build to ship" in done.stdout


def test_data_without_a_held_out_image_is_refused(toy, figures, tmp_path):
    names = {sample.name for sample in load_datasets(figures, "train")[0].samples}
    data = datasets.write_csv(tmp_path / "few", [each for each in datasets.scenes(40) if each.name in names])
    done = run_command("edge-bench", "audit", "--model", toy, "--data", data, "--out", tmp_path / "out")
    assert_refused(done, "held-out fifth", "Add images")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("options", [{"budget": "10"}, {"budget": "1m", "passes": 5}, {"passes": 0}])
def test_bad_budgets_are_refused(toy, figures, tmp_path, options):
    with pytest.raises(InputError, match=r"--budget|--passes"):
        audit_model(toy, figures, out=tmp_path, **options)
