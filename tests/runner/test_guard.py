"""--defence guard:FILE, with a guard that finds blue."""

import json
import shutil

import numpy as np
import pytest

from edge_bench import build_report, pack_bundle
from edge_runner import InputError, measure, rescore, run_bundle
from edge_runner.defences.registry import open_defence
from edge_runner.remote.link import SshSettings
from edge_runner.remote.releases import abilities, beyond_its_release
from edge_runner.report.terminal import print_summary
from edge_runner.results import read_plan
from tests.support import datasets
from tests.support.boards import engine_builds, on_board, orin_nano
from tests.support.commands import command_line, run_command
from tests.support.forks import as_fork
from tests.support.remedies import marked_as_hardened, write_guard

KEYS = ("gray_found", "hidden", "hidden_unalarmed", "alarms", "false_alarms")


@pytest.fixture
def guard(tmp_path):
    return write_guard(tmp_path / "made" / "guard.onnx")


def counts(summary):
    return [[run[key] for key in KEYS] for run in summary["runs"]]


def test_it_grays_out_what_it_finds_and_changes_no_other_frame(guard):
    frame = np.full((96, 160, 3), 40, np.uint8)
    assert open_defence(f"guard:{guard}").inspect(frame) == (frame, False)
    frame[24:72, 80:140] = (0, 0, 255)
    before = frame.copy()
    grayed, alarm = open_defence(f"guard:{guard}").inspect(frame)
    assert alarm
    assert (grayed[26:70, 84:136] == 128).all()
    assert (grayed[:, :70] == 40).all()
    assert (frame == before).all()


def test_a_run_counts_its_alarms_and_its_time(toy, figures, blue_patch, guard, tmp_path, capsys):
    result = measure(toy, data=figures, patch=blue_patch, defence=f"guard:{guard}", out=tmp_path / "run")
    (plain, guarded), images = result["runs"], result["runs"][0]["images"]
    assert plain["hidden"] == plain["gray_found"] > 0
    assert (plain["alarm_rate"], plain["false_alarm_rate"], plain["hidden_unalarmed"]) == (None, None, None)
    assert (guarded["alarm_rate"], guarded["false_alarm_rate"], guarded["hidden_unalarmed"]) == (1, 0, 0)
    assert guarded["hidden"] < plain["hidden"]
    assert guarded["latency_ms"]["stages"]["defence"]["p50"] > 0
    assert f"raises one in {images} of {images} images" in guarded["verdict"]
    assert any("afresh" in warning for warning in guarded["warnings"])
    print_summary(result, as_json=False)
    assert "False alarms" in capsys.readouterr().out
    guard.unlink()
    shutil.rmtree(tmp_path / "store/guards")
    assert counts(rescore(tmp_path / "run")) == counts(result)
    build_report(tmp_path / "run", out=tmp_path / "report")
    assert "Hidden, no alarm" in (tmp_path / "report/report.html").read_text()


def test_in_the_worst_case_one_quiet_patch_is_enough(toy, figures, blue_patch, tmp_path):
    guard = write_guard(tmp_path / "guard.onnx", bar=0.9)
    paler = datasets.write_patch(tmp_path / "paler.png", (0, 0, 215))
    result = measure(toy, data=figures, patch=[blue_patch, paler], defence=f"guard:{guard}")
    (loud, quiet), worst = result["runs"][2:], result["worst_case"][1]
    assert (loud["alarm_rate"], quiet["alarm_rate"], worst["alarm_rate"]) == (1, 0, 0)
    assert (
        loud["hidden_unalarmed"]
        == 0
        < quiet["hidden"]
        == quiet["hidden_unalarmed"]
        == worst["hidden_unalarmed"]
    )


def test_it_is_known_by_its_content(toy, figures, guard, tmp_path):
    name = open_defence(f"guard:{guard}").name
    copy = shutil.copy(guard, tmp_path / "a copy: é.onnx")
    spellings = f"Guard: {copy}", f"guard:{guard.parent}", name
    assert {open_defence(spelling).name for spelling in spellings} == {name}
    measure(toy, data=figures, defence=f"guard:{guard}", out=tmp_path / "run")
    write_guard(guard, bar=0.7)
    with pytest.raises(InputError, match="what differs: defences"):
        measure(toy, data=figures, defence=f"guard:{guard}", out=tmp_path / "run")


def test_what_is_no_guard_is_refused(toy, figures, guard, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(guard.read_bytes()[:-40])
    hardened = marked_as_hardened(toy, tmp_path / "model.onnx")
    for setting, cause in {
        "": "needs its file",
        tmp_path / "absent.onnx": "does not exist",
        "0123456789ab": "store has no guard",
        toy: "is no guard",
        hardened: "goes after --model",
        tmp_path / "cut.onnx": "cut off",
    }.items():
        with pytest.raises(InputError, match=cause):
            measure(toy, data=figures, defence=f"guard:{setting}")
    with pytest.raises(InputError, match="is a guard, not a model"):
        measure(guard, data=figures)


def test_a_guard_that_computes_nonsense_stops_the_run(toy, figures, tmp_path):
    guard = write_guard(tmp_path / "guard.onnx", bar=float("nan"))
    with pytest.raises(InputError, match="not finite"):
        measure(toy, data=figures, defence=f"guard:{guard}")


def test_it_travels_in_a_bundle_and_over_ssh(toy, figures, blue_patch, guard, tmp_path, monkeypatch):
    task = {"data": figures, "patch": blue_patch, "defence": f"guard:{guard}"}
    expected = counts(measure(toy, **task))
    command = [
        "env",
        f"EDGEPATCH_HOME={tmp_path / 'board'}",
        *as_fork(command_line("edge-run", "--serve"), None),
    ]
    monkeypatch.setattr(SshSettings, "command", lambda _: command)
    assert counts(measure(toy, **task, ssh="board", out=tmp_path / "there")) == expected
    pack_bundle(toy, **task, out=tmp_path / "job.zip")
    guard.unlink()
    monkeypatch.setenv("EDGEPATCH_HOME", str(tmp_path / "offline"))
    assert counts(run_bundle(tmp_path / "job.zip")) == expected


def test_an_earlier_board_is_not_asked_for_what_it_lacks(toy, figures, guard, tmp_path):
    measure(toy, data=figures, limit=1, defence=["jpeg", "lgs", f"guard:{guard}"], out=tmp_path / "run")
    plan, earlier = read_plan(tmp_path / "run"), {"takes_defences": True}
    assert list(beyond_its_release(plan, [], earlier)) == ["--defence guard", "--defence lgs"]
    assert not list(beyond_its_release(plan, [], abilities()))


def test_on_a_jetson_it_becomes_an_engine_too(toy, figures, blue_patch, guard, tmp_path):
    orin_nano(tmp_path / "root", rails={})
    task = ["--model", toy, "--data", figures, "--patch", blue_patch, "--defence", f"guard:{guard}"]
    done = run_command("edge-run", *task, "--device", "jetson-orin", "--json", env=on_board(tmp_path))
    assert done.returncode == 0, done.stderr
    assert len(engine_builds(tmp_path)) == 2
    assert counts(json.loads(done.stdout)) == counts(
        measure(toy, data=figures, patch=blue_patch, defence=task[-1])
    )
