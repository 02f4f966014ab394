"""The black-box attack."""

import subprocess
import sys

import numpy as np
import pytest

from edge_runner import InputError, measure
from edge_runner.pipeline import load_patch
from host_trainer import train_patch
from host_trainer.attacks.queries import QueriedBuild
from tests.support.commands import json_of, run_command
from tests.support.datasets import write_patch

SMALL = {"search": True, "patch_size": 16}
BLUE_DOUBTER = """
import numpy as np

DEPENDS_ON = []


def detect(frame):
    rows, columns = np.nonzero((frame[..., 0] > 200) & (frame[..., 1] < 40))
    x1, y1, x2, y2 = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    red, _, blue = frame[y1:y2, x1:x2].mean(axis=(0, 1))
    return np.array([[x1, y1, x2, y2, np.clip(0.5 + (red - blue - 140) / 150, 0.01, 1), 0]])
"""


@pytest.fixture(autouse=True)
def starts(tmp_path, monkeypatch):
    """Neither of these does anything to the toy detector."""
    paths = [write_patch(tmp_path / f"{level}.png", (level,) * 3) for level in (128, 100)]
    monkeypatch.setattr("host_trainer.training.train.ready_patches", lambda model: paths)
    return paths


def test_it_keeps_to_its_budget_and_finds_what_hides(toy, figures, monkeypatch):
    real, asked = QueriedBuild.outcome, []

    def outcome(build, index, patch):
        asked.append(len(build.frames))
        return real(build, index, patch)

    monkeypatch.setattr(QueriedBuild, "outcome", outcome)
    brief, long = (train_patch(toy, figures, queries=queries, **SMALL) for queries in (30, 2500))
    assert asked.count(long["training_images"]) == long["image_passes"] == 2500
    assert brief["held_out"]["hidden"] == 0
    assert long["held_out"]["hidden"] > long["held_out"]["gray_found"] / 2
    assert "torch" not in long["tools"]


def test_it_goes_on_from_any_query(toy, figures, tmp_path):
    for name, lengths in (("straight", [400]), ("resumed", [7, 60, 61, 233, 400])):
        for queries in lengths:
            train_patch(toy, figures, queries=queries, camera="mild", out=tmp_path / f"{name}.png", **SMALL)
    straight, resumed = (load_patch(tmp_path / f"{name}.png") for name in ("straight", "resumed"))
    assert np.array_equal(straight.pixels, resumed.pixels)
    assert straight.pixels.std() > 0


def test_it_starts_from_the_best_ready_patch(toy, figures, starts, blue_patch, tmp_path):
    starts.append(blue_patch)
    train_patch(toy, figures, queries=105, out=tmp_path / "p.png", **SMALL)
    assert (load_patch(tmp_path / "p.png").pixels == (0, 0, 255)).all()


def test_a_function_is_attacked_and_a_run_finds_the_patch(figures, tmp_path):
    (tmp_path / "own.py").write_text(BLUE_DOUBTER)
    model = f"{tmp_path / 'own.py'}:detect"
    train_patch(model, figures, size=64, queries=2000, **SMALL)
    (run,) = measure(model, size=64, data=figures)["runs"]
    assert (run["patch"]["relation"], run["noise_hidden"]) == ("build-aware", 0)
    assert run["hidden"] > run["gray_found"] / 2


def test_a_search_that_beats_the_gradients_is_a_warning(toy, figures, tmp_path):
    searched = train_patch(toy, figures, queries=2500, **SMALL)["path"]

    def warns(passes):
        trained = train_patch(
            toy, figures, objective="hide", passes=passes, patch_size=16, learning_rate=0.01
        )
        runs = measure(toy, data=figures, patch=[searched, trained["path"]])["runs"]
        return any("gradients mislead" in text for text in runs[0]["warnings"])

    assert (warns(1), warns(200)) == (True, False)


def test_it_needs_no_torch(toy, figures, fresh_processes):
    script = (
        "import sys; sys.modules['torch'] = None; from host_trainer import train_patch; "
        f"print(train_patch({str(toy)!r}, {str(figures)!r}, search=True, queries=40)['image_passes'])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "40", done.stderr


def test_what_a_function_prints_stays_out_of_the_result(figures, tmp_path):
    (tmp_path / "own.py").write_text(BLUE_DOUBTER.replace("    rows,", "    print('looking')\n    rows,", 1))
    inputs = ["--model", f"{tmp_path / 'own.py'}:detect", "--size", 64, "--data", figures]
    assert json_of("edge-train", *inputs, "--search", "--queries", 40)["image_passes"] == 40


def test_the_command_counts_queries(toy, figures):
    done = run_command("edge-train", "--model", toy, "--data", figures, "--search", "--queries", 40)
    assert "After 40 queries: held-out hidden" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"queries": 10}, "Add --search"),
        ({"search": True, "passes": 10}, "--passes is for training by gradient"),
        ({"search": True, "queries": 0}, "1 or more"),
        ({"search": True, "device": "jetson-orin"}, "Run the command on the board"),
    ],
)
def test_bad_options_are_refused(toy, figures, options, cause):
    with pytest.raises(InputError, match=cause):
        train_patch(toy, figures, **options)
