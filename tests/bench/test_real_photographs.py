"""The trained YOLOv5n on COCO: figures that show whether the whole chain measures the right thing."""

import pytest

from edge_export import export_build
from edge_runner import measure
from host_trainer import train_patch
from tests.support.shared import COCO, THYS_PATCH, YOLOV5N, needs_shared

pytestmark = needs_shared


@pytest.fixture(scope="module")
def published_patch_run(tmp_path_factory):
    return measure(YOLOV5N, patch=THYS_PATCH, data=COCO, split="all", out=tmp_path_factory.mktemp("run"))[
        "runs"
    ][0]


@pytest.mark.slow
def test_the_counts_equal_an_independent_scorers(published_patch_run):
    expected = {"clean_hits": 347, "gray_hits": 259, "omission": 39, "substitution": 0, "displacement": 92}
    assert published_patch_run["images"] == 500
    assert {name: published_patch_run[name] for name in expected} == pytest.approx(expected, abs=2)


@pytest.mark.slow
def test_int8_keeps_the_clean_hits(published_patch_run, tmp_path):
    export_build(YOLOV5N, "int8", data=COCO, out=tmp_path / "int8")
    (run,) = measure(tmp_path / "int8", data=COCO, split="all")["runs"]
    assert run["clean_hits"] >= 0.93 * published_patch_run["clean_hits"]


@pytest.mark.parametrize(("epochs", "least_casr"), [(1, 0.3), pytest.param(5, 0.45, marks=pytest.mark.slow)])
def test_a_trained_patch_works_on_held_out_images(epochs, least_casr):
    train_patch(YOLOV5N, COCO, epochs=epochs)
    (run,) = measure(YOLOV5N, data=COCO)["runs"]
    assert run["casr"] >= least_casr
    assert run["noise_casr"] < 0.15
    assert run["beats_noise"]
