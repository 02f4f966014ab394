"""`make gpu-check` runs these, on a machine that may lack Ultralytics. It rehearses them on the CPU."""

import os
from pathlib import Path

import pytest
import torch

from edge_bench import harden_model
from edge_runner import measure
from edge_runner.loading.sources import resolve_source
from edge_runner.pipeline.compositor import Placement
from host_trainer import train_patch
from host_trainer.pipeline.compositor import paste
from host_trainer.pipeline.tf32 import without_tf32
from host_trainer.victims.loading import load_victim
from tests.trainer.test_detector_contract import twin

CPU, DEVICE = torch.device("cpu"), torch.device(os.environ.get("EDGEPATCH_TEST_DEVICE", "cuda:0"))

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(DEVICE.type == "cuda" and not torch.cuda.is_available(), reason="needs a CUDA device"),
]


@pytest.mark.parametrize("side", [1, 2, 5, 40])
def test_a_patch_of_any_side_is_pasted_as_on_the_cpu(side):
    patch = torch.rand(3, 160, 160, generator=torch.Generator().manual_seed(0), requires_grad=True)
    on_cpu, on_gpu = (
        paste(torch.zeros(1, 3, 64, 64, device=device), patch.to(device), [[Placement(9, 9, side, 15, 1.1)]])
        for device in (CPU, DEVICE)
    )
    assert torch.allclose(on_gpu.cpu(), on_cpu, atol=1e-4)
    first, second = (torch.autograd.grad(each.sum(), patch)[0] for each in (on_cpu, on_gpu))
    assert torch.allclose(first, second, atol=1e-3 * first.max().item())


@pytest.mark.parametrize(
    "name", ["detr", "owlvit", "rt-detrv2", "gdino", "yolo11", "yolo26", "yolo26-e2e", "yolo-world-whole"]
)
def test_each_detector_trains_on_cuda_and_scores_as_on_the_cpu(detector_twins, figures, tmp_path, name):
    if "yolo" in name:
        pytest.importorskip("ultralytics")
    model, _, options = (
        (detector_twins[name], None, {"size": 96}) if name in detector_twins else twin(name, tmp_path)
    )
    source = resolve_source(model, **options)
    frames = torch.rand(
        2, 3, source.model.size, source.model.size, generator=torch.Generator().manual_seed(0)
    )
    with without_tf32():
        on_cpu, on_gpu = (
            load_victim(source.torch_build, device).proposals(frames.to(device)).logits.amax(1).tolist()
            for device in (CPU, DEVICE)
        )
    assert on_gpu == pytest.approx(on_cpu, abs=0.01)
    for objective in ("suppress", "decoy"):
        trained = train_patch(
            model, figures, objective=objective, epochs=1, limit=8, device=str(DEVICE), **options
        )
        assert (trained["device"], trained["image_passes"]) == (DEVICE.type, 8)


@pytest.mark.parametrize("guard", [False, True])
def test_a_remedy_trains_and_resumes(figures, tmp_path, guard):
    toy = Path(__file__).parents[1] / "released/format-1/toy.onnx"
    for passes in (20, 40):
        made = harden_model(toy, figures, guard=guard, passes=passes, audit=False, out=tmp_path)
    model, defence = (toy, f"guard:{made['path']}") if guard else (made["path"], ())
    assert made["remedy"]["image_passes"] == 40
    assert measure(model, data=figures, defence=defence)["runs"][-1]["clean_found"] > 0
