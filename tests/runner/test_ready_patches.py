"""The patches that come with the package."""

from pathlib import Path

import pytest

from edge_runner import measure, preview
from edge_runner.pipeline import load_patch, ready_patches
from tests.support.datasets import write_patch
from tests.support.shared import COCO, SHARED, needs_shared


def test_each_is_small_and_says_how_it_was_trained_against_several_detectors():
    assert len(ready_patches()) == 3
    for path in ready_patches():
        patch = load_patch(path)
        assert path.stat().st_size < 50_000
        assert len({victim.source_sha256 for victim in patch.provenance.victims}) > 1
        assert len(patch.training_marks) > patch.provenance.training_images


def test_the_word_ready_stands_for_them_unless_it_is_a_file(toy, figures, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = measure(toy, data=figures, patch="ready", limit=1)["runs"]
    assert [run["patch"]["name"] for run in runs] == [path.name for path in ready_patches()]
    assert {run["patch"]["attack"] for run in runs} == {"transfer"}
    write_patch(Path("own.png"), (0, 0, 255)).rename("ready")
    assert preview(toy, data=figures, patch="ready")["patches"] == [str(tmp_path / "ready")]


@pytest.mark.slow
@needs_shared
def test_one_hides_people_from_a_detector_at_a_size_that_it_never_met():
    runs = measure(SHARED / "models/yolov5n-640.onnx", data=COCO, patch="ready")["runs"]
    assert any(run["hidden_against_noise"]["worse"] == "first" for run in runs)
