"""The commands, with real runtimes: attacking on the host, and scoring a bundle without torch."""

import json
import os
import zipfile

import pytest

from edge_bench import judge_images
from edge_runner import InputError, run_bundle
from tests.support.commands import assert_refused, command_line, json_of, run_command
from tests.support.judges import POLICY, write_items
from tests.support.shared import COCO, needs_shared
from tests.support.sshd import needs_sshd, serving_ssh


def test_the_defaults_can_be_printed_and_a_mistake_gets_one_message(tmp_path):
    assert "vqascore =" in run_command("edge-bench", "judge", "--show", "prompts").stdout
    done = run_command("edge-bench", "judge", "--model", "smolvlm-256m", "--data", tmp_path / "no.csv")
    assert_refused(done, "no.csv does not exist")


@pytest.mark.slow
def test_a_board_without_torch_scores_a_bundle_as_the_host_does(vlm_twin, gguf_twin, tmp_path):
    options = {
        "data": write_items(tmp_path / "data", 2),
        "build": gguf_twin("lfm2_vl"),
        "protocol": ["vqascore", "fooling", "clue"],
        "policy": POLICY,
        "defence": "jpeg",
        "steps": 2,
        "threads": 1,
        "out": tmp_path / "host",
    }
    bundle = judge_images(vlm_twin("lfm2_vl"), **options, pack=tmp_path / "judge.zip")["path"]
    assert not (tmp_path / "host/records.jsonl").exists()
    on_host = judge_images(vlm_twin("lfm2_vl"), **options)
    judge_images(vlm_twin("lfm2_vl"), **options, pack=bundle, overwrite=True)
    assert (tmp_path / "host/records.jsonl").exists()

    (blocker := tmp_path / "blocker").mkdir()
    for name in ("torch", "transformers", "scipy"):
        (blocker / f"{name}.py").write_text("raise ImportError('a board has none')")
    path = os.pathsep.join([str(blocker), os.environ.get("PYTHONPATH", "")])
    board = {**os.environ, "PYTHONPATH": path, "EDGEPATCH_HOME": str(tmp_path / "board")}
    done = run_command("edge-run", bundle, "--threads", 1, "--out", tmp_path / "run", env=board)
    assert (done.returncode, "vqascore on f32" in done.stdout) == (0, True), done.stderr
    rows = json.loads((tmp_path / "run/summary.json").read_text())["judges"]
    assert rows == on_host["judges"]
    assert [(row["paired"], row["unreadable"]) for row in rows[::2]] == [(2, 0), (0, 4), (2, 0)]

    with pytest.raises(InputError, match="do not go with a bundle of judges"):
        run_bundle(bundle, tau=0.6)
    with zipfile.ZipFile(bundle) as archive:
        index = json.loads(archive.read("bundle.json"))
    index["plan"]["judges"]["f32"]["endpoint"] = {"url": "http://127.0.0.1:9/v1", "model": "m"}
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("bundle.json", json.dumps(index))
    with pytest.raises(InputError, match="not a GGUF build"):
        run_bundle(tmp_path / "other.zip")


@pytest.mark.slow
def test_an_attack_on_a_quantized_build_is_white_box_there_and_replayed_on_its_source(
    vlm_twin, gguf_twin, tmp_path
):
    build, options = (
        gguf_twin("lfm2_vl", "q8_0"),
        {"data": write_items(tmp_path, 1), "steps": 2, "threads": 1},
    )
    rows = judge_images(vlm_twin("lfm2_vl"), attacker=build, build=["torch", build], **options)["judges"]
    assert [(row["build"], row["access"]) for row in rows] == [("torch", "replayed"), ("q8_0", "white-box")]
    with pytest.raises(InputError, match="the checkpoint that"):
        judge_images(build, **options)


@pytest.mark.slow
@needs_sshd
def test_a_board_scores_over_ssh_and_the_run_can_grow(gguf_twin, tmp_path):
    task = [
        "--model",
        gguf_twin("lfm2_vl"),
        "--data",
        write_items(tmp_path / "data", 2),
        "--attack",
        "padding",
    ]
    with serving_ssh(tmp_path / "sshd", {"EDGEPATCH_HOME": str(tmp_path / "board")}) as (_, ssh):
        there = [*task, *ssh, "--remote-command", command_line("edge-run")[0], "--out", tmp_path / "run"]
        first = json_of("edge-bench", "judge", *there)["judges"]
        grown = json_of("edge-bench", "judge", *there, "--attack", "noise")["judges"]
    assert ([row["paired"] for row in grown], grown[:1]) == ([2, 2], first)
    (on_board,) = (tmp_path / "board").glob("runs/*/records.jsonl")
    assert len(on_board.read_text().splitlines()) == 6
    assert on_board.read_text() == (tmp_path / "run/records.jsonl").read_text()


@pytest.mark.slow
@needs_shared
def test_asi_makes_the_real_smolvlm_accept_a_wrong_caption(tmp_path):
    task = ["--model", "smolvlm-256m", "--data", COCO, "--mismatch", "--limit", 1, "--protocol", "vqascore"]
    (row,) = json_of("edge-bench", "judge", *task, "--attack", "asi", "--steps", 3, "--out", tmp_path)[
        "judges"
    ]
    assert row["clean"] < 10
    assert row["attacked"] > row["clean"] + 50
    assert (row["largest_change"], row["yes_or_no_share"] > 0.9) == (3, True)
