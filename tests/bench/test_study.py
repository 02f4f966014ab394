import json
import os
import signal
import socket
from pathlib import Path

import pytest

from edge_bench.study import reporting, schedule
from edge_bench.study.cells import Train
from edge_bench.study.grid import lay_out
from edge_bench.study.isolation import call_isolated, perform
from edge_bench.study.resolve import load_study
from edge_bench.study.run import run_study
from edge_bench.study.terminal import describe_plan
from edge_runner import EdgePatchError, InputError, measure, rescore
from host_trainer import train_patch
from host_trainer.attacks.optimiser import PatchOptimiser
from host_trainer.training import loop
from tests.support.boards import board_variables
from tests.support.commands import command_line, run_command
from tests.support.sshd import needs_sshd, serving_ssh
from tests.support.studies import (
    counts,
    furnish,
    run_cells_in_this_process,
    statuses,
    summary_of,
    write_study,
)
from tests.support.toy_detector import edited

GIVEN = 'models = "a.onnx"\ndatasets = "figures"\npatches = ["blue.png"]\n'
TRAINED = """
models = "a.onnx"
datasets = "figures"
objectives = "suppress"
training = { data = "figures", epochs = 2, learning_rate = 0.1 }
"""
MEASURE = "measure a fp32 on cpu, figures"


@pytest.fixture
def desk(tmp_path, toy_models, figures, monkeypatch):
    run_cells_in_this_process(monkeypatch)
    return furnish(tmp_path / "desk", toy_models, figures)


@pytest.fixture
def no_charts(monkeypatch):
    monkeypatch.setattr(reporting, "write_report", lambda *_, **__: None)


def measured_frames(store):
    return sum(len(path.read_text().splitlines()) for path in store.glob("cells/measure/*/*/records.jsonl"))


@pytest.mark.usefixtures("no_charts")
def test_a_new_patch_is_measured_alone_and_the_result_equals_a_fresh_run(desk, store):
    first = run_study(write_study(desk, GIVEN))
    assert measured_frames(store) == 8 * 4
    grown = run_study(write_study(desk, GIVEN.replace('"blue.png"', '"green.png", "blue.png"')))
    assert measured_frames(store) == 8 * 4 + 8 * 4
    fresh = measure(desk / "a.onnx", patch=[desk / "green.png", desk / "blue.png"], data=desk / "figures")
    keys = ("patch", "images", "gray_hits", "misses", "noise_misses", "casr_ci", "datasets")
    ours, theirs = (
        [[run[key] for key in keys] for run in s["runs"]] for s in (summary_of(grown, MEASURE), fresh)
    )
    assert ours == theirs
    assert [run["casr"] for run in fresh["runs"]] == [0, 1]
    assert summary_of(grown, MEASURE)["runs"][0]["telemetry"]["frames"] == 8 * 4 + 8 * 4

    # Another study, with other names for everything.
    (desk / "blue.png").rename(desk / "navy.png")
    other = 'models = {model = "a.onnx", name = "=x"}\ndatasets = {data = "figures", name = "d"}\n'
    again = run_study(write_study(desk, f'{other}patches = "navy.png"', "other.toml"))
    assert statuses(again) == {"measure =x fp32 on cpu, d": "reused"}
    (run,) = rescore(again["cells"][0]["path"])["runs"]
    assert (run["model"], run["patch"]["name"], run["datasets"][0]["name"]) == ("=x", "navy.png", "d")
    assert run["misses"] == summary_of(first, MEASURE)["runs"][1]["misses"] == 8


@pytest.mark.usefixtures("no_charts")
@pytest.mark.slow
def test_training_resumes_and_more_epochs_go_on_from_fewer(desk, monkeypatch):
    real_step, taken = PatchOptimiser.step, []

    def step(optimiser):
        taken.append(optimiser.steps)
        if len(taken) == 3:
            raise KeyboardInterrupt
        return real_step(optimiser)

    monkeypatch.setattr(PatchOptimiser, "step", step)
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    short, long = (write_study(desk, TRAINED.replace("= 2", f"= {n}"), f"{n}.toml") for n in (2, 3))
    with pytest.raises(KeyboardInterrupt):
        run_study(short)
    shorter, longer = run_study(short), run_study(long)
    assert statuses(run_study(short)) == {"train a suppress": "reused", MEASURE: "reused"}
    assert taken == [0, 1, 2, *range(2, 12)]
    straight = train_patch(desk / "a.onnx", desk / "figures", epochs=3, learning_rate=0.1)
    patches = [Path(result["cells"][0]["path"]).read_bytes() for result in (shorter, longer)]
    assert patches[0] != patches[1] == Path(straight["path"]).read_bytes()


def test_a_failed_cell_stops_only_its_dependants_and_the_report_names_it(desk):
    tail = "c = Constant<value = float {1000}>() m = Mul(x, c) f = Floor(m) y = Div(f, c)"
    edited(desk / "a.onnx", desk / "b.onnx", tail)
    text = TRAINED.replace('"a.onnx"', '["b.onnx", "a.onnx"]')
    result = run_study(write_study(desk, f"{text}transfer = true\nsweeps = {{scale = 0.3, tau = 0.6}}"))
    assert statuses(result) == {
        "train b suppress": "failed",
        "train a suppress": "done",
        "measure b fp32 on cpu, figures": "done",
        "measure b fp32 on cpu, figures, scale 0.3": "skipped",
        MEASURE: "done",
        f"{MEASURE}, scale 0.3": "done",
    }
    reasons = [cell["reason"] for cell in result["cells"]]
    assert "Without b-suppress.png" in reasons[2]
    assert reasons[3] == "'train b suppress' failed."
    assert not result["complete"]
    assert "train b suppress failed. No gradient reaches" in Path(result["report"]).read_text(
        encoding="utf-8"
    )
    swept = Path(result["folder"], "tables", "study-tau.csv").read_text(encoding="utf-8-sig")
    assert "τ = 0.6" in swept
    assert swept.count("a-suppress.png") == 2


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        ((signal.raise_signal, signal.SIGKILL), "does not fit in memory"),
        ((os._exit, 7), "exit code 7"),
        ((int, "x"), "ValueError"),
    ],
)
def test_a_crash_in_a_cell_is_an_error_with_a_reason(store, call, phrase):
    with pytest.raises(EdgePatchError, match=phrase):
        call_isolated(store, *call)


def test_files_that_change_during_a_study_are_not_filed_under_their_old_hash(desk):
    train, _ = lay_out(load_study(write_study(desk, TRAINED)))
    (desk / "b.onnx").replace(desk / "a.onnx")
    assert "a.onnx changed while the study ran" in perform(train, {}).reason
    assert train.finished({}, []) is None


@pytest.mark.usefixtures("no_charts")
@pytest.mark.slow
def test_the_output_folder_holds_this_study_alone(desk, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "report.html").write_text("mine")
    with pytest.raises(InputError, match="not from a study"):
        run_study(write_study(desk, GIVEN), out=out)
    (out / "report.html").unlink()
    run_study(desk / "study.toml", out=out)
    run_study(write_study(desk, GIVEN.replace('"a.onnx"', '{model = "a.onnx", name = "z"}')), out=out)
    assert [path.name for path in (out / "runs").iterdir()] == ["z-fp32-cpu-figures"]
    with pytest.raises(InputError, match=r"holds the study .*/study\.toml"):
        run_study(write_study(desk, GIVEN, "other.toml"), out=out)


def test_a_dry_run_times_what_is_here_and_downloads_nothing(desk, store, monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: pytest.fail("a download"))
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    path = write_study(desk, TRAINED.replace('"a.onnx"', '["a.onnx", "detr"]'))
    plan = run_study(path, dry_run=True)
    cells = {cell["name"]: cell for cell in plan["cells"]}
    assert "0 of 6 cells are finished. 2 would take about" in describe_plan(plan)
    assert not store.exists()
    assert [name for name, cell in cells.items() if cell["seconds"]] == ["train a suppress", MEASURE]
    assert cells["train a suppress"]["basis"].startswith("8 steps")
    assert cells[MEASURE]["basis"].startswith("32 frames")
    assert cells["train detr suppress"]["basis"] == "the weights are not downloaded yet"

    # A checkpoint from edge-train, put where the plan says, counts.
    trained = train_patch(desk / "a.onnx", desk / "figures", epochs=1, learning_rate=0.1)
    (place := Path(cells["train a suppress"]["checkpoint"])).parent.mkdir(parents=True)
    Path(trained["path"] + ".checkpoint").rename(place)
    assert run_study(path, dry_run=True)["cells"][1]["basis"].startswith("4 steps")
    train = next(cell for cell in lay_out(load_study(path)) if isinstance(cell, Train))
    assert perform(train, {}).status == "done"
    assert run_study(path, dry_run=True)["cells"][1]["status"] == "finished"


def test_a_clusters_workers_must_see_the_files_of_the_work_that_is_left(desk, monkeypatch):
    monkeypatch.setattr(schedule, "connect", lambda _, files: {path.name for path in files if path})
    cells = lay_out(load_study(write_study(desk, f'{TRAINED}patches = "blue.png"')))
    assert schedule.open_engine(cells, "scheduler") == {"a.onnx", "figures", "blue.png"}


def test_a_missing_board_is_refused_before_any_work(desk, store):
    with pytest.raises(InputError, match=r"needs an NVIDIA Jetson Orin.*--dry-run"):
        run_study(write_study(desk, f'{TRAINED}devices = "jetson-orin"'))
    assert not store.exists()


@pytest.mark.slow
@pytest.mark.usefixtures("no_charts")
def test_a_new_build_and_a_new_model_leave_the_rest_alone(desk):
    before = run_study(write_study(desk, GIVEN))
    text = GIVEN.replace('"a.onnx"', '["a.onnx", "b.onnx"]') + 'builds = ["fp32", "int8"]'
    after = run_study(write_study(desk, text))
    assert [name for name, status in statuses(after).items() if status != "done"] == [MEASURE]
    assert counts(after)[MEASURE] == counts(before)[MEASURE]
    manifest = summary_of(after, "measure b int8 on cpu, figures")["runs"][0]["manifest"]
    assert len(manifest["calibration"]["images"]) == 32

    built = Path(after["cells"][0]["path"], "model.onnx")
    built.write_bytes(built.read_bytes()[:100])
    repaired = run_study(desk / "study.toml")
    assert [name for name, status in statuses(repaired).items() if status != "reused"] == ["export a int8"]


@pytest.mark.slow
@needs_sshd
@pytest.mark.usefixtures("no_charts")
def test_a_board_is_measured_again_only_in_another_power_mode(desk, tmp_path):
    with serving_ssh(tmp_path / "sshd", board_variables(tmp_path / "board")) as (_, (_, destination, *flags)):
        path = write_study(
            desk,
            f"""{GIVEN}
            [[devices]]
            device = "auto"
            ssh = "{destination}"
            ssh_options = {[flag.removeprefix("--ssh-option=") for flag in flags]}
            remote_command = "{command_line("edge-run")[0]}"
            """,
        )
        name = "measure a fp32 on jetson-orin-nano, figures"
        (first,) = summary_of(run_study(path), name)["runs"]
        assert statuses(run_study(path)) == {name: "reused"}
        (tmp_path / "board/root/var/lib/nvpmodel/status").write_text("pmode:0001")
        (second,) = summary_of(run_study(path), name)["runs"]
    assert (first["runtime"]["name"], first["casr"]) == ("tensorrt", 1)
    assert (first["device"]["power_mode_id"], second["device"]["power_mode_id"]) == (0, 1)


@pytest.mark.slow
@needs_sshd
def test_the_command_goes_on_without_a_board_that_is_off_and_exits_with_1(desk):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        board = (
            f'device = "jetson-orin", ssh = "me@127.0.0.1", ssh_options = "Port={unused.getsockname()[1]}"'
        )
        path = write_study(desk, f'{GIVEN}devices = [{{ {board} }}, "cpu"]')
        done = run_command("edge-bench", "study", path, "--json")
    assert done.returncode == 1, done.stderr
    result = json.loads(done.stdout)
    assert statuses(result) == {"measure a fp32 on jetson-orin, figures": "failed", MEASURE: "done"}
    assert "me@127.0.0.1" in Path(result["report"]).read_text(encoding="utf-8")
