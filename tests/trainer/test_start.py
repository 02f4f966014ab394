"""`--start`: training from a given picture instead of gray."""

from pathlib import Path

import numpy as np
import pytest

from edge_runner import InputError
from edge_runner.pipeline.compositor import resized_patch
from edge_runner.pipeline.patches import load_patch
from edge_runner.pipeline.sign import sign_file
from host_trainer import train_patch


def patch_of(trained):
    return load_patch(Path(trained["path"]))


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_the_first_step_leaves_the_patch_near_its_start(toy, figures, recipe):
    options = {"objective": "hide", "recipe": recipe, "passes": 8, "limit": 8, "batch_size": 8}
    from_sign, from_gray = (train_patch(toy, figures, start=each, **options) for each in ("sign", None))
    sign = resized_patch(load_patch(sign_file("person")).pixels, 80).astype(int)
    assert np.abs(patch_of(from_sign).pixels - sign).max() <= 11
    assert np.abs(patch_of(from_gray).pixels - sign).mean() > 80
    assert from_sign["recipe"]["learning_rate"] == {"fast": 0.04, "paper": 0.01}[recipe]
    assert "start_sha256" not in from_gray["recipe"]


def test_the_images_that_shaped_the_start_still_count_as_seen(toy, figures, tmp_path):
    first = train_patch(toy, figures, recipe="fast", passes=4, limit=8, out=tmp_path / "first.png")
    second = train_patch(toy, figures, recipe="fast", passes=4, limit=2, start=first["path"])
    assert patch_of(second).training_marks == patch_of(first).training_marks
    assert second["recipe"]["start_sha256"] == patch_of(first).sha256


def test_it_resumes_exactly_and_only_with_the_same_start(toy, figures, blue_patch, tmp_path):
    def train(name, passes, start=blue_patch):
        return train_patch(
            toy, figures, recipe="fast", limit=4, passes=passes, start=start, out=tmp_path / name
        )

    train("resumed.png", 3)
    assert patch_of(train("resumed.png", 6)).sha256 == patch_of(train("whole.png", 6)).sha256
    with pytest.raises(InputError, match="what differs: --start"):
        train("resumed.png", 9, "sign")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"start": "ready"}, "several patches"),
        ({"start": "missing.png"}, "missing.png as a patch"),
        ({"start": "sign", "search": True}, "--start is for training by gradient"),
    ],
)
def test_a_start_that_cannot_serve_is_refused(toy, figures, options, cause):
    with pytest.raises(InputError, match=cause):
        train_patch(toy, figures, **options)
