import numpy as np
import pytest
import torch

from edge_runner import measure
from edge_runner.defences import open_defence
from host_trainer import train_patch
from host_trainer.attacks import guarded
from host_trainer.attacks.guarded import guard_network, through_guard
from host_trainer.pipeline.compositor import to_pixels, to_tensor
from tests.support.remedies import write_guard

CPU = torch.device("cpu")


@pytest.mark.parametrize("shape", [(64, 64), (96, 160)])
def test_the_twin_shows_what_the_guard_does(tmp_path, shape):
    guard = open_defence(f"guard:{write_guard(tmp_path / 'guard.onnx')}")
    frames = np.random.default_rng(0).integers(0, 90, (2, *shape, 3), np.uint8)
    frames[0, 20:50, 25:55] = (0, 0, 255)
    shown, losses = through_guard(guard_network(guard, CPU), guard.remedy.size, to_tensor(frames, CPU))
    real, alarms = zip(*map(guard.inspect, frames), strict=True)
    assert alarms == (True, False)
    assert (to_pixels(shown) != np.stack(real)).mean() < 0.002
    assert losses[0] > 2 > losses[1]


def test_the_attack_hides_people_and_keeps_the_guard_quiet(toy, figures, tmp_path, monkeypatch):
    defence = f"guard:{write_guard(tmp_path / 'guard.onnx', bar=0.9)}"
    task = {"objective": "hide", "passes": 200, "patch_size": 8, "defence": defence}
    quiet = train_patch(toy, figures, **task, out=tmp_path / "quiet.png")
    monkeypatch.setattr(guarded, "_QUIET_WEIGHT", 0)
    loud = train_patch(toy, figures, **task, out=tmp_path / "loud.png")
    runs = measure(toy, data=figures, patch=[quiet["path"], loud["path"]], defence=defence)["runs"][2:]
    assert [run["patch"]["adapted"] for run in runs] == [True, True]
    assert runs[0]["alarm_rate"] == 0 < runs[1]["alarm_rate"]
    assert runs[0]["hidden_unalarmed"] > runs[1]["hidden_unalarmed"]
    assert runs[0]["hidden_unalarmed"] == quiet["held_out"]["hidden_unalarmed"]
