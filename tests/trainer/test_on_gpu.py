import pytest
import torch

from edge_runner.sources import resolve_source
from host_trainer import train_patch
from host_trainer.victims.loading import load_victim
from tests.trainer.test_detector_contract import twin

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


@pytest.mark.parametrize(
    "name", ["yolo11", "yolo26", "yolo26-e2e", "yolo-world-whole", "rt-detrv2", "gdino", "detr", "owlvit"]
)
def test_each_detector_trains_on_cuda_and_scores_as_on_the_cpu(
    detector_twins, figures, tmp_path, monkeypatch, name
):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model, _, options = (
        (detector_twins[name], None, {"size": 96}) if name in detector_twins else twin(name, tmp_path)
    )
    source = resolve_source(model, **options)
    frames = torch.rand(
        2, 3, source.model.size, source.model.size, generator=torch.Generator().manual_seed(0)
    )
    on_cpu, on_gpu = (
        load_victim(source.torch_build, torch.device(device))
        .proposals(frames.to(device))
        .logits.amax(1)
        .tolist()
        for device in ("cpu", "cuda:0")
    )
    assert on_gpu == pytest.approx(on_cpu, abs=0.01)
    for objective in ("suppress", "decoy"):
        trained = train_patch(
            model, figures, objective=objective, epochs=1, limit=8, device="cuda:0", **options
        )
        assert (trained["device"], trained["image_passes"]) == ("cuda", 8)
