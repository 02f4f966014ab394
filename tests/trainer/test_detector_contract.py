"""The one contract of every detector: its library's prediction, a gradient, and an equal ONNX build."""

import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from edge_export import export_build
from edge_runner import InputError
from edge_runner.builds import load_build
from edge_runner.compositor import Placement
from edge_runner.datasets.photographs import sample_photographs
from edge_runner.geometry import clip
from edge_runner.runtimes.base import open_runtime
from edge_runner.sources import resolve_source
from edge_runner.targets import resolve_target
from host_trainer.compositor import paste, to_tensor
from host_trainer.objectives import suppress
from host_trainer.runtime import TorchDetector
from host_trainer.victims.loading import load_victim
from tests.support.detector_twins import SIZE, export_ultralytics

CPU = torch.device("cpu")


def transformers_prediction(source, frame):
    folder, model = source.torch_build.location, source.model
    processor = transformers.AutoProcessor.from_pretrained(folder)
    image, size = Image.fromarray(frame), [(model.size, model.size)]
    with torch.no_grad():
        if model.prompt:
            network = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(folder)
            inputs = processor(text=[[model.prompt]], images=image, do_resize=False, return_tensors="pt")
            output = network(**inputs, interpolate_pos_encoding=True)
            (found,) = processor.post_process_grounded_object_detection(output, 0, size)
            person = 0
        else:
            network = transformers.AutoModelForObjectDetection.from_pretrained(folder)
            output = network(**processor(image, do_resize=False, return_tensors="pt"))
            (found,) = processor.post_process_object_detection(output, 0, size)
            (person,) = (index for index, name in network.config.id2label.items() if name.lower() == "person")
    best = (found["scores"] * (found["labels"] == person)).argmax()
    return (*clip(found["boxes"][best].tolist(), *size[0]), found["scores"][best].item())


def ultralytics_prediction(source, frame):
    from ultralytics import YOLO

    (result,) = YOLO(source.path, task="detect")(
        Image.fromarray(frame), imgsz=SIZE, conf=0.01, classes=[0], verbose=False
    )
    return tuple(result.boxes.data[0, :5].tolist())


def check_contract(model, size, library_prediction, out):
    source = resolve_source(model, size=size)
    frames = [sample.frame(size, "stretch").pixels for sample in sample_photographs(3).samples]
    expected = np.array([library_prediction(source, frame) for frame in frames])
    assert np.ptp(expected[:, :4], axis=0).max() > 0.5, "the outputs must follow the image"

    victim = load_victim(source.torch_build, CPU)
    assert not any(parameter.requires_grad for parameter in victim.parameters())
    assert export_build(model, "fp32", size=size, out=out)["parity"]["verdict"] == "equal"
    for runtime in (TorchDetector(victim, CPU), open_runtime(load_build(out), resolve_target("cpu"))):
        found = np.array([runtime.predict(frame).boxes[0] for frame in frames])
        assert found[:, :4] == pytest.approx(expected[:, :4], abs=0.05)
        assert found[:, 4] == pytest.approx(expected[:, 4], abs=2e-4)

    batch = to_tensor(np.stack(frames), CPU)
    assert suppress(victim.proposals(batch)).numpy() == pytest.approx(expected[:, 4], abs=2e-4)
    patch = torch.full((3, 16, 16), 0.5, requires_grad=True)
    suppress(victim.proposals(paste(batch, patch, [Placement(24, 24, 48)] * 3))).sum().backward()
    assert patch.grad.isfinite().all()
    assert patch.grad.any()


@pytest.mark.parametrize(("family", "size"), [("detr", SIZE), ("owlvit", SIZE), ("owlvit", 128)])
def test_twins(detector_twins, tmp_path, family, size):
    check_contract(detector_twins[family], size, transformers_prediction, tmp_path / "build")


@pytest.mark.parametrize(
    ("name", "options", "layout"),
    [
        ("yolo11n", {}, "yolov8"),
        ("yolov8n", {"opset": 12, "dynamic": True}, "yolov8"),
        ("yolo11n", {"opset": 20, "nms": True}, "end-to-end"),
        ("yolo26n", {"nms": False}, "end-to-end"),
    ],
)
def test_ultralytics_exports(tmp_path, name, options, layout):
    path = export_ultralytics(tmp_path, name, **options)
    assert resolve_source(path).as_given.manifest.head.layout == layout
    check_contract(path, SIZE, ultralytics_prediction, tmp_path / "build")
    assert export_build(path, "int8")["calibration"]["quantized_weight_share"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("name", "size"), [("detr", 320), ("owl-vit", 384)])
def test_real_checkpoints(tmp_path, name, size):
    check_contract(name, size, transformers_prediction, tmp_path / "build")


@pytest.mark.parametrize("damage", ["cut off", "lacks 1 weights"])
def test_a_damaged_checkpoint_is_refused(detector_twins, tmp_path, damage):
    weights = shutil.copytree(detector_twins["detr"], tmp_path / "damaged") / "model.safetensors"
    if damage == "cut off":
        weights.write_bytes(weights.read_bytes()[:-100])
    else:
        save_file(
            {k: v for k, v in load_file(weights).items() if k != "class_labels_classifier.bias"}, weights
        )
    with pytest.raises(InputError, match=damage):
        load_victim(resolve_source(weights.parent).torch_build, CPU)
