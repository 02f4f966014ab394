import numpy as np
import pytest
import torch

from edge_runner import InputError, measure
from edge_runner.pipeline.patches import load_patch
from host_trainer import train_patch
from host_trainer.attacks.optimiser import PatchOptimiser
from host_trainer.training import loop
from tests.support import datasets as make
from tests.support.commands import assert_refused, json_of, run_command
from tests.support.toy_detector import edited


@pytest.mark.parametrize("layout", ["yolov5", "yolov8", "end-to-end"])
def test_training_breaks_the_model_and_the_runner_agrees(toy_models, figures, layout):
    trained = train_patch(toy_models[layout], figures, epochs=4, learning_rate=0.05)
    (run,) = measure(toy_models[layout], data=figures)["runs"]
    assert run["casr"] == trained["held_out"]["casr"] == 1
    assert run["noise_casr"] == 0
    for key in ("gray_found", "hidden", "lost", "ghosts"):
        assert run[key] == trained["held_out"][key]
    assert (run["patch"]["attack"], run["patch"]["scored_training_images"]) == ("direct", 0)


@pytest.mark.parametrize("objective", ["suppress", "decoy"])
def test_n_epochs_plus_n_resumed_equal_2n(toy, figures, tmp_path, objective):
    train_patch(toy, figures, objective=objective, epochs=4, out=tmp_path / "straight.png")
    train_patch(toy, figures, objective=objective, epochs=2, out=tmp_path / "resumed.png")
    halfway = load_patch(tmp_path / "resumed.png")
    train_patch(toy, figures, objective=objective, epochs=4, out=tmp_path / "resumed.png")
    assert (tmp_path / "resumed.png").read_bytes() == (tmp_path / "straight.png").read_bytes()
    assert halfway.sha256 != load_patch(tmp_path / "resumed.png").sha256


def test_an_interruption_inside_an_epoch_loses_no_step(toy, figures, tmp_path, monkeypatch):
    train_patch(toy, figures, epochs=2, out=tmp_path / "straight.png")
    real_step, taken = PatchOptimiser.step, []

    def step(optimiser):
        taken.append(optimiser.steps)
        if len(taken) == 3:
            raise KeyboardInterrupt
        return real_step(optimiser)

    monkeypatch.setattr(PatchOptimiser, "step", step)
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    with pytest.raises(KeyboardInterrupt):
        train_patch(toy, figures, epochs=2, out=tmp_path / "resumed.png")
    train_patch(toy, figures, epochs=2, out=tmp_path / "resumed.png", frame_memory=0)
    assert taken[:5] == [0, 1, 2, 2, 3]
    assert (tmp_path / "resumed.png").read_bytes() == (tmp_path / "straight.png").read_bytes()


@pytest.mark.parametrize(
    "option",
    [
        {"seed": 1},
        {"batch_size": 3},
        {"learning_rate": 0.02},
        {"scale": 0.3},
        {"resize": "letterbox"},
        {"limit": 9},
    ],
)
def test_every_setting_has_an_effect_and_guards_the_old_patch(toy, figures, tmp_path, option):
    train_patch(toy, figures, epochs=1, out=(out := tmp_path / "p.png"))
    before = load_patch(out).sha256
    with pytest.raises(InputError, match=r"other inputs.*--overwrite"):
        train_patch(toy, figures, epochs=1, out=out, **option)
    assert load_patch(out).sha256 == before
    train_patch(toy, figures, epochs=1, out=out, overwrite=True, **option)
    assert load_patch(out).sha256 != before


def test_nothing_trained_is_lost_unasked(toy, figures, tmp_path):
    with pytest.raises(InputError, match="no checkpoint"):
        train_patch(toy, figures, epochs=1, out=make.write_patch(tmp_path / "mine.png", "red"))
    train_patch(toy, figures, epochs=2, out=tmp_path / "p.png")
    with pytest.raises(InputError, match="2 epochs already"):
        train_patch(toy, figures, epochs=1, out=tmp_path / "p.png")
    (tmp_path / "p.png.checkpoint").write_bytes((tmp_path / "p.png.checkpoint").read_bytes()[:999])
    with pytest.raises(InputError, match="is damaged"):
        train_patch(toy, figures, epochs=3, out=tmp_path / "p.png")


def test_a_graph_that_cuts_the_gradient_stops_training_at_once(toy, figures, tmp_path):
    tail = "c = Constant<value = float {1000}>() m = Mul(x, c) f = Floor(m) y = Div(f, c)"
    model = edited(toy, tmp_path / "rounding.onnx", tail)
    done = run_command("edge-train", "--model", model, "--data", figures, "--out", tmp_path / "p.png")
    assert_refused(done, "No gradient reaches the patch")
    assert not list(tmp_path.glob("p.png*"))


def test_the_png_carries_the_papers_recipe_and_knows_its_training_images(toy, figures, tmp_path):
    out = tmp_path / "p.png"
    flags = ("--epochs", 1, "--resize", "letterbox", "--defence", "jpeg", "--defence", "blur")
    printed = json_of("edge-train", "--model", toy, "--data", figures, "--out", out, *flags)
    patch = load_patch(out)
    paper = {
        "learning_rate": 0.01,
        "batch_size": 8,
        "nps_weight": 0.01,
        "tv_weight": 0.01,
        "rotation_degrees": 20,
    }
    assert paper.items() <= patch.provenance.recipe.items()
    assert (printed["recipe"]["resize"], printed["defences"]) == ("letterbox", ["blur:1", "jpeg:75"])
    assert patch.pixels.shape == (160, 160, 3)
    assert str(tmp_path.parent) not in patch.provenance.model_dump_json()

    converted = make.scenes(40)
    for scene in converted:
        scene.name = scene.name.replace(".png", ".jpg")
    data = make.write_yolo(tmp_path / "converted", converted)
    (run,) = measure(toy, patch=out, data=data, split="all")["runs"]
    assert 0 < run["patch"]["scored_training_images"] == printed["training_images"] < 40
    assert any("not held out" in warning for warning in run["warnings"])


def test_a_transformers_checkpoint_trains(detector_twins, figures, tmp_path):
    for family, folder in detector_twins.items():
        train_patch(folder, figures, size=96, epochs=1, out=tmp_path / f"{family}.png")
        assert np.ptp(load_patch(tmp_path / f"{family}.png").pixels) > 10


@pytest.mark.parametrize(("device", "cause"), [("gpu", "Unknown device"), ("cuda:63", "--device cpu")])
def test_a_device_that_is_not_there_is_refused(toy, figures, device, cause):
    with pytest.raises(InputError, match=cause):
        train_patch(toy, figures, device=device)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("layout", ["yolov5", "yolov8", "end-to-end"])
def test_training_resumes_and_is_measured_on_cuda(toy_models, figures, layout):
    for epochs in (2, 4):
        train_patch(toy_models[layout], figures, epochs=epochs, learning_rate=0.05, device="cuda:0")
    (run,) = measure(toy_models[layout], device="cuda", build="torch", data=figures)["runs"]
    assert run["casr"] == 1
    assert run["runtime"]["device"] == torch.cuda.get_device_name(0)
