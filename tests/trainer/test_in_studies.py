from pathlib import Path

import pytest
import torch

from edge_bench.study import reporting
from edge_bench.study.grid import lay_out
from edge_bench.study.resolve import load_study
from edge_bench.study.run import run_study
from edge_runner import InputError
from edge_runner.models.builds import read_manifest
from edge_runner.pipeline.patches import load_patch
from host_trainer.attacks.recipe import Budget, make_recipe
from tests.support.studies import furnish, run_cells_in_this_process, statuses, summary_of, write_study

STUDY = """
models = "a.onnx"
datasets = "figures"
builds = ["fp32", "int8"]
objectives = "suppress"
training = { data = "figures", recipe = "fast", passes = 20, patch_size = 16, build_aware = true }
"""


@pytest.fixture
def desk(tmp_path, toy_models, figures):
    return furnish(tmp_path / "desk", toy_models, figures)


def test_each_quantized_build_gets_a_patch_of_its_own(desk, monkeypatch):
    run_cells_in_this_process(monkeypatch)
    monkeypatch.setattr(reporting, "write_report", lambda *_, **__: None)
    planned = run_study(write_study(desk, STUDY), dry_run=True)
    assert all(cell["seconds"] for cell in planned["cells"] if cell["kind"] == "train")
    study = run_study(write_study(desk, STUDY))
    assert study["complete"], statuses(study)
    patches = {
        build: [
            run["patch"]["name"] for run in summary_of(study, f"measure a {build} on cpu, figures")["runs"]
        ]
        for build in ("fp32", "int8")
    }
    assert patches == {build: ["a-suppress.png", "a-suppress-int8.png"] for build in ("fp32", "int8")}
    paths = {cell["name"]: Path(cell["path"]) for cell in study["cells"]}
    provenance = load_patch(paths["train a suppress against int8"]).provenance
    assert provenance.relation_to(read_manifest(paths["export a int8"]))[0] == "build-aware"
    assert (provenance.recipe["name"], provenance.image_passes) == ("fast", 20)


def test_a_models_own_length_replaces_the_studys(desk):
    text = STUDY.replace('"a.onnx"', '{ model = "a.onnx", training.epochs = 3 }')
    cells = lay_out(load_study(write_study(desk, text)))
    assert {cell.budget for cell in cells if cell.kind == "train"} == {Budget("epochs", 3)}
    with pytest.raises(InputError, match=r"line 6.*not both"):
        load_study(write_study(desk, STUDY.replace("passes = 20", "passes = 20, epochs = 1")))


def test_the_papers_recipe_keeps_the_keys_that_stored_cells_are_hashed_by():
    assert sorted(make_recipe("decoy").identity()) == [
        *("batch_size", "learning_rate", "nps_weight", "objective", "patch_size", "resize", "scale", "seed"),
        *("start_noise", "tv_weight", "unit_gradients"),
    ]


def test_a_cell_on_a_gpu_trains_with_the_batch_that_it_is_hashed_by(desk, monkeypatch):
    for module in ("training.by_gradient", "victims.loading"):
        monkeypatch.setattr(f"host_trainer.{module}.torch_device", lambda name: torch.device("cpu"))
    on_cpu, on_gpu = (
        next(cell for cell in lay_out(load_study(write_study(desk, text))) if cell.kind == "train")
        for text in (STUDY, STUDY.replace("passes = 20", 'passes = 20, device = "cuda"'))
    )
    assert on_gpu.folder({}) == on_cpu.folder({})
    on_gpu.run({})
    assert load_patch(on_gpu.patch_file({})).provenance.recipe["batch_size"] == 1


def test_hide_is_trained_for_the_studys_camera_and_gamma(desk, monkeypatch):
    run_cells_in_this_process(monkeypatch)
    monkeypatch.setattr(reporting, "write_report", lambda *_, **__: None)
    text = """
        models = { model = "a.onnx", gamma = 0.3 }
        datasets = "figures"
        objectives = "hide"
        camera = "mild"
        training = { data = "figures", hide.passes = 10 }
    """
    (run,) = summary_of(run_study(write_study(desk, text)), "measure a fp32 on cpu, figures")["runs"]
    for settings in (run["protocol"], run["patch"]["provenance"]["recipe"]):
        assert (settings["camera"], settings["gamma"]) == ("mild", 0.3)
