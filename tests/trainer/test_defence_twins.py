import numpy as np
import pytest
import torch

from edge_runner.defences.registry import open_defence
from host_trainer.pipeline.defences import through_defence

FRAMES = np.random.default_rng(0).integers(0, 256, (3, 40, 60, 3), np.uint8)


def images():
    return (torch.from_numpy(FRAMES).permute(0, 3, 1, 2) / 255).requires_grad_()


@pytest.mark.parametrize(
    ("name", "levels"), [("jpeg", 0.001), ("blur:1.5", 0.501), ("crop:0.7", 1.01), ("lgs", 0.51)]
)
def test_the_twin_shows_what_the_real_defence_does(name, levels):
    random = np.random.default_rng(5)
    real = [open_defence(name).apply(frame, random) for frame in FRAMES]
    twin, windows = through_defence(name, images(), np.random.default_rng(5))
    assert windows == [result.window for result in real]
    found = twin.detach().permute(0, 2, 3, 1).numpy() * 255
    assert np.abs(found - np.stack([result.pixels for result in real])).max() <= levels


def test_jpeg_passes_the_gradient_straight_through():
    given, weights = images(), torch.rand(3, 3, 40, 60)
    (through_defence("jpeg", given, np.random.default_rng(0))[0] * weights).sum().backward()
    assert torch.allclose(given.grad, weights)


def test_only_the_window_of_a_crop_gets_a_gradient():
    given = images()
    shown, windows = through_defence("crop:0.5", given, np.random.default_rng(0))
    shown.sum().backward()
    assert len(set(windows)) > 1
    for gradient, (x1, y1, x2, y2) in zip(given.grad, windows, strict=True):
        assert (gradient[:, y1:y2, x1:x2] > 0).all()
        assert gradient.count_nonzero() == 3 * 20 * 30
