"""Training through the camera model, and at another γ."""

from pathlib import Path

import numpy as np
import pytest
import torch

from edge_runner import measure
from edge_runner.pipeline import draw_camera, filming, load_patch
from host_trainer import train_patch
from host_trainer.pipeline.compositor import to_pixels, to_tensor
from host_trainer.pipeline.filming import film
from tests.support.datasets import scenes

CPU = torch.device("cpu")
SMALL = {"objective": "hide", "patch_size": 16, "passes": 60}


class Lossless:
    def filtered(self, pixels):
        return pixels


@pytest.mark.parametrize("camera", ["mild", "harsh"])
@pytest.mark.parametrize("seed", range(4))
def test_the_twin_gives_the_runners_pixels(camera, seed):
    frame = np.asarray(scenes(1, seed)[0].image)
    patch = (
        np.random.default_rng(seed).integers(256, size=(8, 8, 3), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
    )
    truths = [(10, 10, 50, 60), (30, 20, 130, 100), (-90, -90, -50, -50)]
    draw = draw_camera(camera, frame, truths, 0.7, [seed])

    def difference(draw):
        ours = to_pixels(film(to_tensor(frame, CPU), to_tensor(patch, CPU), draw))
        # The two blurs pad the frame's edge in different ways.
        return np.abs(ours.astype(int) - filming.film(frame, patch, draw))[4:-4, 4:-4]

    # JPEG turns a difference of one level into several.
    assert difference(draw._replace(sensor=draw.sensor._replace(jpeg=Lossless()))).max() <= 3
    assert difference(draw).mean() < 2


def test_the_twins_gradient_predicts_the_runners_change():
    frame, patch = np.asarray(scenes(1)[0].image), np.full((16, 16, 3), 100, np.uint8)
    draw = draw_camera("harsh", frame, [(20, 10, 100, 90)], 0.8, [0])
    pixels = to_tensor(patch, CPU).requires_grad_()
    (gradient,) = torch.autograd.grad(film(to_tensor(frame, CPU), pixels, draw).sum(), pixels)
    change = filming.film(frame, patch + 40, draw).sum(dtype=int) - filming.film(frame, patch, draw).sum(
        dtype=int
    )
    assert change == pytest.approx(40 * gradient.sum().item(), rel=0.05)


def warnings_of(summary):
    return " ".join(summary["runs"][0]["warnings"])


def test_a_run_through_a_camera_asks_for_a_patch_that_knows_it(toy, figures):
    plain, filmed = (train_patch(toy, figures, camera=camera, **SMALL) for camera in ("none", "mild"))
    assert load_patch(Path(plain["path"])).sha256 != load_patch(Path(filmed["path"])).sha256
    unaware, aware = (
        measure(toy, data=figures, patch=each["path"], camera="mild") for each in (plain, filmed)
    )
    assert "No patch was trained on fp32 with --camera mild" in warnings_of(unaware)
    assert "--camera" not in warnings_of(aware)
    (run,) = aware["runs"]
    assert (filmed["held_out"]["hidden"], filmed["held_out"]["gray_found"]) == (
        run["hidden"],
        run["gray_found"],
    )
    assert run["hidden"] > 0


def test_a_lower_gamma_is_attacked_and_graded_at_that_gamma(toy, figures):
    usual, low = (train_patch(toy, figures, gamma=gamma, **SMALL) for gamma in (None, 0.01))
    assert load_patch(Path(usual["path"])).sha256 != load_patch(Path(low["path"])).sha256
    unaware, aware = (measure(toy, data=figures, patch=each["path"], gamma=0.01) for each in (usual, low))
    assert "--gamma 0.01 or less" in warnings_of(unaware)
    assert "or less" not in warnings_of(aware)
    assert low["held_out"]["hidden"] == aware["runs"][0]["hidden"]
