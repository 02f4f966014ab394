import json
from pathlib import Path

import pytest

from edge_bench.study.resolve import load_study
from edge_bench.study.run import run_study
from edge_runner import InputError
from tests.support import datasets
from tests.support.studies import furnish, run_cells_in_this_process, statuses, summary_of, write_study
from tests.support.toy_detector import edited
from tests.support.videos import steady, write_video

STUDY = """\
models = ["cars-a.onnx", "cars-b.onnx"]
class = "car"
targets = "all"
builds = ["fp32", "int8"]
objectives = ["suppress"]
patches = ["blue.png"]
datasets = ["street", { data = "gate.mp4", every = 0.2 }]
training = { data = "street", recipe = "fast", passes = 4 }
"""


@pytest.fixture
def desk(tmp_path, toy_models, figures):
    desk = furnish(tmp_path / "desk", toy_models, figures)
    for name in "ab":
        edited(desk / f"{name}.onnx", desk / f"cars-{name}.onnx", names="{0: 'car', 1: 'person'}")
    scenes = [datasets.Scene(s.name, s.image, [*s.boxes, (2, 2, 12, 22)]) for s in datasets.scenes(20)]
    datasets.write_coco(desk / "street", scenes, document=datasets.coco_document(scenes, "car"))
    write_video(desk / "gate.mp4", steady(10))
    return desk


def test_a_study_of_cars_in_photographs_and_unlabelled_video(desk, store, monkeypatch):
    run_cells_in_this_process(monkeypatch)
    path = write_study(desk, STUDY)
    run_study(path, dry_run=True)
    assert not list(store.glob("labels/*"))
    result = run_study(path, out=desk / "out")
    assert set(statuses(result).values()) == {"done"}
    street = summary_of(result, "measure cars-b int8 on cpu, street")["runs"][0]
    assert street["targets"] == 2 * street["images"]
    video = summary_of(result, "measure cars-b fp32 on cpu, gate.mp4")["runs"][0]
    assert (video["images"], video["datasets"][0]["labelled_by"]["model"]) == (5, "cars-a")
    (labels,) = Path(desk / "out").glob("labels-*.json")
    assert json.loads(labels.read_text())["categories"][0]["name"] == "car"


def test_models_must_agree_on_what_a_number_means(desk):
    text = STUDY.replace('"cars-b.onnx"', '"b.onnx"').replace('"car"', "0")
    with pytest.raises(InputError, match="would measure car and person"):
        load_study(write_study(desk, text))


def test_a_dry_run_runs_no_python_model(desk):
    (desk / "own.py").write_text("open('ran', 'w').close()\ndef detect(frame):\n    return []\n")
    text = (
        'models = [{ model = "own.py:detect", size = "64x48" }]\ndatasets = "figures"\npatches = "blue.png"\n'
    )
    assert len(run_study(write_study(desk, text), dry_run=True)["cells"]) == 1
    assert not (desk / "ran").exists()
