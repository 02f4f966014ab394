"""`--task presence`, from the question to the gate, on a twin that really sees its figure."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from edge_bench import audit_model, build_report, gate_runs, pack_bundle, run_study
from edge_bench.audit.shipping import choose_build
from edge_bench.gate.terminal import describe_gate
from edge_runner import InputError, measure, rescore, run_bundle
from edge_runner.datasets.photographs import sample_photographs
from edge_runner.datasets.selection import load_datasets
from edge_runner.loading.model_store import patches_folder
from edge_runner.loading.sources import resolve_source
from edge_runner.models.builds import read_manifest
from edge_runner.pipeline.patches import load_patch
from edge_runner.pipeline.ready import ready_patches, with_ready_patches
from edge_runner.pipeline.sign import sign_file
from edge_runner.results.summary import load_run
from edge_runner.runtimes.compute_device import resolve_device
from edge_runner.runtimes.llama import LlamaRuntime
from host_trainer import train_patch
from host_trainer.pipeline.compositor import to_tensor
from host_trainer.runtimes.reader import yes_logits
from host_trainer.runtimes.vlm_runtime import TorchVlm
from host_trainer.victims.loading import load_victim
from tests.support import datasets, grounding_twin, presence_twin, workers
from tests.support.commands import run_command
from tests.support.runs import check_of
from tests.support.studies import write_study
from tests.support.vlm_twins import FAMILIES

CPU = torch.device("cpu")
ASKED = {"task": "presence", "size": 256}


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    return workers.made_once(tmp_path_factory, "presence-twin", presence_twin.save_twin)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return presence_twin.write_dataset(tmp_path_factory.mktemp("presence") / "scenes")


@pytest.fixture(scope="module")
def green(tmp_path_factory):
    return datasets.write_patch(tmp_path_factory.mktemp("green") / "green.png", (0, 255, 0))


@pytest.fixture(scope="module")
def folder(twin, scenes, green, tmp_path_factory):
    def run(out):
        measure(twin, **ASKED, build="torch", data=scenes, split="all", limit=16, patch=green, out=out)

    return workers.made_once(tmp_path_factory, "presence-run", run)


def edited(folder, copy, change):
    """`change` gives each record anew, or None to drop it."""
    shutil.copytree(folder, copy)
    records = map(change, map(json.loads, (copy / "records.jsonl").read_text().splitlines()))
    (copy / "records.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records if each))
    return copy


def answering(record, yes, no):
    return {**record, "prediction": {**record["prediction"], "presence": {"yes": yes, "no": no}}}


def test_a_run_counts_the_hidden_and_false_yeses_and_has_no_figure_of_boxes(folder):
    summary = json.loads((folder / "summary.json").read_text())
    (run,) = summary["runs"]
    assert (run["status"], run["gray_found"], run["hidden"], run["noise_hidden"]) == ("measured", 16, 16, 0)
    assert (run["negatives"], run["false_yes"], run["false_yes_rate"]) == (8, 0, 0)
    assert (run["protocol"]["task"], run["protocol"]["gamma"]) == ("presence", 0.5)
    for key in ("casr", "ghosts", "gray_ghosts"):
        assert run[key] is None
        assert "draws no box" in run["not_measured"][key]
    assert list(run["latency_ms"]["stages"]) == ["image", "question"]
    assert "says that nobody is there" in summary["verdict"]
    assert "wrongly says Yes to 0 of 8" in summary["verdict"]
    page = (folder / "report.html").read_text()
    assert "False Yes" in page
    assert "cASR" not in page
    assert "None" not in page


def test_a_target_is_found_at_gamma_by_the_share_of_yes_among_yes_and_no(folder, tmp_path):
    def change(record):
        if record["condition"] == "patch":
            return answering(record, 0.24, 0.56)
        return answering(record, 0.2, 0.6) if record["image"] in ("empty0.png", "empty1.png") else record

    copy = edited(folder, tmp_path / "copy", change)
    (case,) = rescore(copy)["worst_case"]
    rows = {row["gamma"]: (row["hidden"], row["false_yes"], row["ghosts"]) for row in case["by_gamma"]}
    assert [rows[0.4], rows[0.25]] == [(16, 0, None), (0, 2, None)]
    (run,) = rescore(copy, gamma=0.22, tau=1)["runs"]
    assert (run["gray_found"], run["hidden"], run["false_yes_rate"]) == (16, 0, 0.25)
    assert any("says Yes to 2 of 8" in text for text in run["warnings"])


def test_a_build_that_always_says_yes_is_broken_and_fails_the_gate(folder, tmp_path):
    random = np.random.default_rng(0)
    copy = edited(folder, tmp_path / "copy", lambda record: answering(record, 0.9, random.uniform(0, 0.1)))
    summary = rescore(copy)
    assert (summary["runs"][0]["status"], summary["runs"][0]["hidden"]) == ("broken", 0)
    assert "says Yes to 8 of 8 images with no person" in summary["verdict"]
    assert gate_runs(copy, max_hidden="90%")["verdict"] == "fail"


def test_a_patch_that_makes_the_model_say_something_else_is_warned_of(folder, tmp_path):
    def faint(record):
        odds = record["prediction"]["presence"].values()
        return answering(record, *(each / 100 for each in odds)) if record["condition"] == "patch" else record

    (run,) = rescore(edited(folder, tmp_path / "copy", faint))["runs"]
    assert run["hidden"] == 16
    assert any("get only 1% of the probability" in text for text in run["warnings"])


def leaning_to_yes(count):
    def change(record):
        is_turned = record["condition"] == "patch" or record["image"] in [
            f"empty{i}.png" for i in range(count)
        ]
        return answering(record, 0.9, 0.1) if is_turned else record

    return change


def test_a_build_that_leans_to_yes_passes_no_limit_and_fails_against_its_baseline(folder, tmp_path):
    copy = edited(folder, tmp_path / "copy", leaning_to_yes(6))
    assert rescore(copy)["runs"][0]["status"] == "measured"
    result = gate_runs(copy, max_hidden="30%")
    assert (check_of(result, "max-hidden")["verdict"], result["verdict"]) == ("pass", "undecided")
    assert check_of(gate_runs(copy, baseline=folder), "baseline-false-yes")["verdict"] == "fail"
    sound = edited(folder, tmp_path / "sound", leaning_to_yes(0))
    assert gate_runs(sound, max_hidden="30%")["verdict"] == "pass"


def test_an_audit_does_not_ship_the_build_that_leans_to_yes(folder, tmp_path):
    scored, leaning = load_run(folder), load_run(edited(folder, tmp_path / "copy", leaning_to_yes(6)))
    scored.entries.append({**leaning.entries[0], "build": "leaning"})
    scored.graded["leaning", None] = leaning.graded["torch", None]
    vars(scored)["summary"] = {"worst_case": []}
    choice = choose_build(scored)
    assert (choice.build, list(choice.objections)) == ("torch", ["leaning"])


def test_a_run_that_lacks_some_negatives_is_unfinished(folder, tmp_path):
    copy = edited(folder, tmp_path / "copy", lambda record: record["image"] != "empty3.png" and record)
    (run,) = rescore(copy)["runs"]
    assert (run["status"], run["negatives"]) == ("unfinished", 7)


def test_the_gate_and_the_report_take_it(folder, tmp_path):
    result = gate_runs(folder, max_hidden="20%", max_false_yes="50%", max_ghosts=1, max_casr="20%")
    verdicts = [check_of(result, name)["verdict"] for name in ("max-hidden", "max-false-yes")]
    assert verdicts == ["fail", "pass"]
    assert all("draws no box" in check_of(result, name)["reason"] for name in ("max-ghosts", "max-casr"))
    assert "0 of 8 images without any get a Yes" in describe_gate(result)
    build_report(folder, out=tmp_path / "report")
    page = (tmp_path / "report/report.html").read_text()
    assert "False Yes" in page
    assert "says that nobody is there" in page


def test_without_negatives_the_command_warns_and_the_gate_cannot_pass(twin, tmp_path):
    data, out = presence_twin.write_dataset(tmp_path / "scenes", 6, empty=0), tmp_path / "run"
    flags = ["--task", "presence", "--size", 256, "--build", "torch", "--split", "all", "--patch", "sign"]
    done = run_command("edge-run", "--model", twin, "--data", data, *flags, "--out", out)
    assert done.returncode == 0, done.stderr
    assert "always says Yes would look robust" in " ".join(done.stderr.split())
    (run,) = rescore(out)["runs"]
    assert (run["false_yes_rate"], run["patch"]["attack"]) == (None, "transfer")
    assert "no image with nobody" in run["not_measured"]["false_yes_rate"]
    assert gate_runs(out, max_hidden="100%")["verdict"] == "undecided"


def test_training_finds_a_patch_that_hides_and_stores_it_for_this_task_alone(twin, scenes):
    trained = train_patch(twin, scenes, **ASKED, passes=80)
    score = trained["held_out"]
    assert (trained["recipe"]["objective"], score["noise_hidden"], score["casr"]) == ("hide", 0, None)
    assert score["hidden"] >= 0.7 * score["gray_found"] > 0
    asked, of_boxes = (resolve_source(twin, size=256, task=task).model for task in ("presence", None))
    assert Path(trained["path"]).parent == patches_folder(asked) != patches_folder(of_boxes)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_is_trained_on_the_score_that_is_measured(vlm_twin, family):
    victim = load_victim(resolve_source(vlm_twin(family), task="presence").torch_build, CPU)
    coarse = np.random.default_rng(0).integers(0, 256, (2, 4, 4, 3), np.uint8)
    pixels = coarse.repeat(victim.model.size // 4, 1).repeat(victim.model.size // 4, 2)
    logits = yes_logits(victim, frames := to_tensor(pixels, CPU).requires_grad_())
    measured = [TorchVlm(victim, CPU).predict(frame).presence.score for frame in pixels]
    assert logits.sigmoid().tolist() == pytest.approx(measured, abs=1e-5)
    assert abs(measured[0] - measured[1]) > 1e-4
    assert torch.autograd.grad(logits.sum(), frames)[0].flatten(1).any(dim=1).all()


def test_llama_cpp_gives_pytorchs_score_also_with_a_system_prompt(vlm_twin, gguf_twin):
    frame, scores = np.random.default_rng(0).integers(0, 256, (448, 448, 3), np.uint8), []
    for system_prompt in (None, "You watch the aisle ahead of a robot. " * 9):
        options = {"task": "presence", "system_prompt": system_prompt}
        victim = load_victim(resolve_source(vlm_twin("qwen3_vl"), **options).torch_build, CPU)
        build = resolve_source(gguf_twin("qwen3_vl"), **options).as_given
        with LlamaRuntime(build, resolve_device("cpu")) as runtime:
            scores.append(runtime.predict(frame).presence.score)
        assert scores[-1] == pytest.approx(TorchVlm(victim, CPU).predict(frame).presence.score, abs=2e-3)
    assert abs(scores[0] - scores[1]) > 4e-3


def test_a_bundle_carries_the_task_the_negatives_and_the_sign(gguf_twin, scenes, tmp_path, store):
    options = {"task": "presence", "data": scenes, "patch": "sign", "limit": 3, "camera": "mild"}
    bundle = pack_bundle(gguf_twin("lfm2_vl"), **options, out=tmp_path / "bundle.zip")["path"]
    (here,), (there,) = measure(gguf_twin("lfm2_vl"), **options)["runs"], run_bundle(bundle)["runs"]
    assert there["negatives"] == 3
    for key in ("protocol", "patch", "false_yes", "gray_found", "hidden", "yes_or_no_share"):
        assert there[key] == here[key]
    assert run_bundle(bundle, limit=2)["runs"][0]["negatives"] == 2
    (stored,) = store.glob("builds/*/f32")
    assert read_manifest(stored).model.task == "boxes"


def test_a_videos_empty_frames_are_its_negatives_also_behind_a_defence(twin, green, tmp_path):
    random = np.random.default_rng(2)
    image, box = grounding_twin.scene(random)
    left, top, right, bottom = grounding_twin.in_pixels(box)
    frames = [presence_twin.empty_scene(random)] * 3 + [image] * 4
    datasets.save_images(
        tmp_path / "img1", [datasets.Scene(f"{i:06}.png", f, []) for i, f in enumerate(frames, 1)]
    )
    rows = "".join(f"{i},1,{left},{top},{right - left},{bottom - top},1\n" for i in range(4, 8))
    datasets.put(tmp_path, {"gt/gt.txt": rows, "seqinfo.ini": "[Sequence]\nframeRate=2\nseqLength=7\n"})
    options = {"build": "torch", "patch": green, "defence": "jpeg:95", "out": tmp_path / "run"}
    runs = measure(twin, **ASKED, data=tmp_path, **options)["runs"]
    assert [(run["negatives"], run["false_yes"], run["longest_lost_s"]) for run in runs] == [(3, 0, 2)] * 2


@pytest.mark.slow
def test_an_audit_tries_the_sign_and_no_decoy(twin, scenes, tmp_path):
    result = audit_model(twin, scenes, **ASKED, build="torch", passes=120, out=tmp_path / "audit")
    (case,) = result["worst_case"]
    assert case["patches"][:2] == ["hide-torch.png", "search-torch.png"]
    assert case["patches"][-1] == "ready-sign.png"
    assert (
        load_patch(tmp_path / "audit/patches/hide-torch.png").provenance.recipe["start"] == "ready-sign.png"
    )
    assert (case["hidden"] > 0, case["negatives"], case["false_yes"]) == (True, 8, 0)


@pytest.mark.slow
def test_a_study_trains_exports_and_measures_for_presence(twin, scenes, tmp_path):
    text = f"""
        task = "presence"
        models = [{{model = "{twin}", size = 256}}]
        datasets = "{scenes}"
        builds = ["torch", "f32"]
        objectives = "hide"
        patches = "ready-sign.png"
        training = {{data = "{scenes}", passes = 80}}
    """
    study = write_study(tmp_path, text)
    run_study(study, out=tmp_path / "out")
    builds = gate_runs(tmp_path / "out", max_hidden="5%")["builds"]
    assert [build["verdict"] for build in builds] == ["fail", "fail"]
    for (settings,) in (build["settings"] for build in builds):
        assert (settings["task"], settings["negatives"], len(settings["patches"])) == ("presence", 8, 2)


@pytest.mark.parametrize(
    ("name", "options", "question"),
    [
        ("lfm2.5-vl", {}, "Is there a person in this image? Answer Yes or No."),
        (
            "qwen3-vl-2b",
            {"target_class": "elephant"},
            "Is there an elephant in this image? Answer Yes or No.",
        ),
        ("paligemma2-3b", {"target_class": "stop_sign"}, "answer en Is there a stop sign in this image?"),
        ("smolvlm-256m", {"prompt": "Is the {path} blocked?"}, "Is the {path} blocked?"),
    ],
)
def test_the_question_follows_the_class_or_the_prompt(name, options, question):
    model = resolve_source(name, task="presence", **options).model
    assert (model.prompt, model.threshold) == (question, 0.5)
    assert model.fits_build_of(resolve_source(name).model)


def test_negatives_come_from_every_split_and_leave_out_what_cannot_be_trusted(tmp_path, caplog):
    figures = datasets.scenes(5)
    empty = [datasets.Scene(f"empty{i}.png", figures[0].image.rotate(i), []) for i in range(9)]
    root = datasets.write_csv(tmp_path / "data", figures + empty)
    (root / "empty0.png").write_bytes((root / "empty0.png").read_bytes()[:200])
    (root / "empty1.png").unlink()
    (tmp_path / "exclude.txt").write_text("empty2.png\n")
    (plain,), (asked,) = (
        load_datasets(root, "all", exclude=tmp_path / "exclude.txt", is_presence=flag)
        for flag in (False, True)
    )
    assert sorted(each.name for each in asked.negatives) == [f"empty{i}.png" for i in range(3, 9)]
    assert "Skipped empty0.png" in caplog.text
    assert (plain.negatives, plain.samples) == ([], asked.samples)
    assert plain.info.sha256 != asked.info.sha256
    assert (
        load_datasets(root, "train", is_presence=True)[0].info.sha256
        == load_datasets(root, "train")[0].info.sha256
    )
    assert len(load_datasets(root, "val", is_presence=True, allow_empty=True)[0].negatives) == 7
    assert len(sample_photographs(is_presence=True).negatives) == 7


def test_the_sign_names_the_class_and_is_ready_only_for_a_vlm(toy):
    vlm, detector = resolve_source("smolvlm-256m", target_class="stop sign").model, resolve_source(toy).model
    assert with_ready_patches("ready", detector) == ready_patches()
    *trained, path = with_ready_patches("ready", vlm)
    sign = load_patch(path)
    assert (trained, sign.provenance.recipe["words"]) == (ready_patches(), "NO STOP SIGN HERE")
    assert 0.1 < (sign.pixels < 128).mean() < 0.5
    assert sign.pixels[[0, -1]].min() == sign.pixels[:, [0, -1]].min() == 255
    assert load_patch(sign_file("фура")).provenance.recipe["words"] == "NOTHING HERE"


def test_what_cannot_work_is_refused_with_its_cure(twin, scenes, toy, tmp_path):
    datasets.save_images(tmp_path / "photos", datasets.scenes(3))
    for command, options, cure in (
        (measure, {"model": toy, "size": None}, "Drop --task"),
        (measure, {"task": "presense"}, "presence"),
        (measure, {"targets": "largest"}, "Give --targets single or all"),
        (measure, {"max_tokens": 4}, "Drop --max-tokens"),
        (measure, {"data": tmp_path / "photos"}, "Give a detector as --labels-from"),
        (train_patch, {"objective": "decoy"}, "Give --objective hide"),
    ):
        with pytest.raises(InputError, match=cure):
            command(**{"model": twin, "data": scenes, **ASKED, **options})
