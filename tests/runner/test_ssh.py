import json
import shlex
import shutil
import signal
import subprocess
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from PIL import Image

from edge_runner import measure
from tests.support import datasets
from tests.support.boards import board_variables, engine_builds
from tests.support.commands import assert_refused, command_line, run_command
from tests.support.sshd import needs_sshd, serving_ssh
from tests.support.videos import steady, write_video

pytestmark = [pytest.mark.slow, needs_sshd]

AWKWARD = 'it\'s a "name" $(touch x) `y`; & ü'


@pytest.fixture
def board(tmp_path):
    """An Orin whose edge-run and store have awkward paths, and whose shell prints a banner."""
    folder = tmp_path / f"board {AWKWARD}".replace("ü", "u")
    (program := folder / "edge-run").parent.mkdir()
    program.write_text(f'#!/bin/sh\nprintf Welcome\nexec {shlex.quote(command_line("edge-run")[0])} "$@"\n')
    program.chmod(0o755)
    with serving_ssh(tmp_path / "sshd", board_variables(folder)) as (relay, arguments):
        flags = [*arguments, "--remote-command", program]
        yield SimpleNamespace(folder=folder, relay=relay, flags=flags, ssh=arguments, store=folder / "store")


def counts(run):
    return [run[key] for key in ("images", "clean_hits", "gray_hits", "misses", "noise_misses")]


def wait_for_records(board, process):
    while not (paths := [path for path in board.store.glob("runs/*/records.jsonl") if path.stat().st_size]):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)
    return paths[0]


def test_a_video_is_labelled_here_and_measured_on_the_board(board, toy, blue_patch, tmp_path):
    video = write_video(tmp_path / "aisle.mp4", steady(8))
    (here,) = measure(toy, data=video, patch=blue_patch)["runs"]
    inputs = ["--model", toy, "--data", video, "--patch", blue_patch]
    done = run_command("edge-run", *inputs, *board.flags, "--json")
    assert done.returncode == 0, done.stderr
    (there,) = json.loads(done.stdout)["runs"]
    assert there["tracks"] == here["tracks"]
    assert there["longest_lost_s"] == pytest.approx(0.8)


def test_a_run_on_a_board_with_awkward_paths(board, toy, figures, blue_patch, tmp_path):
    (inputs := tmp_path / AWKWARD).mkdir()
    model, patch = (shutil.copy(file, inputs / f"{AWKWARD}{file.suffix}") for file in (toy, blue_patch))
    data = shutil.copytree(figures, inputs / f"data {AWKWARD}")
    task = ["--model", model, "--patch", patch, "--data", data, "--build", "int8", *board.flags]
    done = run_command("edge-run", *task, "--out", inputs / "out", "--json")
    assert done.returncode == 0, done.stderr
    (run,) = json.loads(done.stdout)["runs"]
    assert (run["device"]["profile"], run["runtime"]["name"]) == ("jetson-orin-nano", "tensorrt")
    assert (run["patch"]["name"], run["simulated"]) == (f"{AWKWARD}.png", True)
    assert counts(run) == counts(measure(toy, data=figures, patch=blue_patch)["runs"][0])
    (there,) = board.store.glob("runs/*")
    for name in ("run.json", "records.jsonl"):
        assert (inputs / "out" / name).read_bytes() == (there / name).read_bytes()
    for name in ("summary.json", "report.html"):
        assert [(folder / name).exists() for folder in (inputs / "out", there)] == [True, False]

    again = run_command("edge-run", *task, "--out", inputs / "out", "--tau", 0.7)
    assert again.returncode == 0, again.stderr
    assert "Sending" in done.stderr
    assert "Sending" not in again.stderr
    assert "Keeping" in again.stderr
    assert len(engine_builds(board.folder)) == 1
    assert_refused(run_command("edge-run", *task, "--out", inputs / "out", "--seed", 1), "other inputs")
    assert "Keeping" not in run_command("edge-run", *task, "--out", inputs / "anew", check=True).stderr
    shutil.rmtree(there)
    assert_refused(run_command("edge-run", *task, "--out", inputs / "out"), "not taken here", "--overwrite")


def test_it_picks_up_after_drops_while_sending_and_while_measuring(board, toy, tmp_path):
    size = 20 * 2**20
    noise = np.random.default_rng(0).integers(0, 256, (160, 160, 3), dtype=np.uint8)
    Image.fromarray(noise).save(patch := tmp_path / "large.png")
    patch.write_bytes(patch.read_bytes() + np.random.default_rng(0).bytes(size))
    data = datasets.write_csv(tmp_path / "many", datasets.scenes(300))
    board.relay.drop_after = 0.75 * size
    task = ["--model", toy, "--patch", patch, "--data", data, "--split", "all", *board.flags, "--json"]
    process = subprocess.Popen(command_line("edge-run", *task), stdout=-1, stderr=-1, text=True)
    records = wait_for_records(board, process)
    board.relay.drop()
    assert len(records.read_bytes().splitlines()) < 1200
    output, notices = process.communicate()
    assert process.returncode == 0, notices
    assert notices.count("The connection dropped") == 2
    assert board.relay.received < 1.6 * size, "the large file must go on where it stopped"
    assert counts(json.loads(output)["runs"][0]) == counts(
        measure(toy, patch=patch, data=data, split="all")["runs"][0]
    )
    assert len(records.read_bytes().splitlines()) == 1200


def test_an_interrupt_stops_the_board_and_the_same_command_goes_on(board, toy, tmp_path):
    data = datasets.write_csv(tmp_path / "many", datasets.scenes(1000))
    command = command_line(
        "edge-run", "--model", toy, "--data", data, "--split", "all", *board.flags, "--json"
    )
    process = subprocess.Popen(
        command,
        stdout=-1,
        stderr=-1,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    records = wait_for_records(board, process)
    worker = psutil.Process(int(next(board.store.glob("jobs/*/pid")).read_text()))
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE
    assert json.loads(subprocess.check_output(command))["runs"][0]["images"] == 1000
    assert len(records.read_bytes().splitlines()) == 3000


def test_mistakes_and_the_doctor(board, toy, figures, store):
    task = ["edge-run", "--model", toy, "--data", figures, "--build", "int8"]
    assert_refused(run_command(*task, *board.flags, "--device", "jetson-thor"), "127.0.0.1", "Carrier 7")
    assert_refused(
        run_command(*task, *board.ssh, "--remote-command", "~/no such/edge-run"), "has no edge-run"
    )
    assert_refused(
        run_command(*task, "--ssh-option=PubkeyAuthentication=no", *board.flags), "Permission denied"
    )
    assert_refused(run_command(*task, "--ssh=-oBatchMode=yes"), "no destination")
    assert not store.exists(), "nothing is exported for a board that cannot run it"
    findings = json.loads(run_command("edge-run", "--doctor", *board.flags, "--json").stdout)
    assert {"check": "TensorRT", "status": "ok", "detail": "10.3.0", "fix": None} in findings


def test_a_defence_runs_on_the_board(board, toy, figures, blue_patch):
    task = ["--model", toy, "--patch", blue_patch, "--data", figures, "--limit", 3, "--defence", "crop"]
    done = run_command("edge-run", *task, *board.flags, "--json")
    assert done.returncode == 0, done.stderr
    runs = json.loads(done.stdout)["runs"]
    assert [(run["defence"], run["images"]) for run in runs] == [(None, 3), ("crop:0.9", 3)]
    assert runs[1]["energy"]["joules_per_image"] is None


def test_an_audit_attacks_here_and_measures_on_the_board(board, toy, figures, tmp_path):
    inputs = ["--model", toy, "--data", figures, "--camera", "mild", "--passes", 60, "--out", tmp_path / "a"]
    done = run_command("edge-bench", "audit", *inputs, *board.flags, "--json")
    assert done.returncode == 0, done.stderr
    run = json.loads(done.stdout)["runs"][0]
    assert (run["patch"]["name"], run["protocol"]["camera"], run["simulated"]) == (
        "hide-fp32.png",
        "mild",
        True,
    )
    assert run["hidden"] > 0
    assert "Which build to ship" in (tmp_path / "a/report.html").read_text()
