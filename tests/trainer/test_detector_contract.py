"""The one contract of every detector: its library's prediction, a gradient, and an equal ONNX build."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from edge_export import export_build
from edge_export.onnx import torch_onnx
from edge_runner import InputError
from edge_runner.core.geometry import clip
from edge_runner.datasets.photographs import sample_photographs
from edge_runner.loading.sources import resolve_source
from edge_runner.models.builds import load_build
from edge_runner.pipeline.compositor import Placement, load_frame
from edge_runner.runtimes.base import open_runtime
from edge_runner.runtimes.compute_device import resolve_device
from host_trainer.attacks.objectives import attack_loss
from host_trainer.pipeline.compositor import paste, to_tensor
from host_trainer.runtimes.runtime import TorchDetector
from host_trainer.training.tuning import Tuning
from host_trainer.victims.loading import load_victim
from tests.support.detector_twins import (
    SIZE,
    export_ultralytics,
    save_grounding_dino,
    save_rt_detr,
    save_ultralytics,
)
from tests.support.graph_rules import assert_mixed_precision, assert_portable, assert_tensorrt_int8
from tests.trainer.build_copies import errors_of_copy_and_source
from tests.trainer.labelled_scenes import scene_of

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
            (found,) = processor.post_process_grounded_object_detection(
                output, threshold=0, target_sizes=size
            )
            best = found["scores"].argmax()
        else:
            network = transformers.AutoModelForObjectDetection.from_pretrained(folder)
            output = network(**processor(image, do_resize=False, return_tensors="pt"))
            (found,) = processor.post_process_object_detection(output, 0, size)
            (person,) = (index for index, name in network.config.id2label.items() if name.lower() == "person")
            best = (found["scores"] * (found["labels"] == person)).argmax()
    return (*clip(found["boxes"][best].tolist(), *size[0]), found["scores"][best].item())


def ultralytics_prediction(source, frame):
    from ultralytics import RTDETR, YOLO

    path = source.path or source.torch_build.location
    yolo = RTDETR(str(path)) if "rtdetr" in path.name else YOLO(path, task="detect")
    (person,) = (index for index, name in yolo.names.items() if name == "person")
    if source.model.prompt:
        # What its set_classes does, less the call to CLIP.
        yolo.model.txt_feats, yolo.model.names = yolo.model.txt_feats[:, [person]], {0: "person"}
        yolo.model.model[-1].nc, person = 1, 0
    head = {"nms": False} if source.model.name.endswith("-e2e") else {}
    image = Image.fromarray(frame)
    (result,) = yolo(image, imgsz=source.model.size, conf=0.01, classes=[person], verbose=False, **head)
    *box, score = result.boxes.data[0, :5].tolist()
    return (*clip(box, *image.size), score)


def check_contract(model, library_prediction, out, **options):
    """With `out` None, the half of the contract that needs no export."""
    source = resolve_source(model, **options)
    frames = [
        load_frame(sample, source.model.frame_size, "stretch").pixels
        for sample in sample_photographs(3).samples
    ]
    expected = np.array([library_prediction(source, frame) for frame in frames])
    assert np.ptp(expected[:, :4], axis=0).max() > 0.5, "the boxes must follow the image"
    assert np.ptp(expected[:, 4]) > 1e-3, "the scores must follow the image"

    victim = load_victim(source.torch_build, CPU)
    assert not any(parameter.requires_grad for parameter in victim.parameters())
    runtimes = [TorchDetector(victim, CPU)]
    if out:
        assert export_build(model, "fp32", out=out, **options)["parity"]["verdict"] == "equal"
        runtimes.append(open_runtime(load_build(out), resolve_device("cpu")))
    for runtime in runtimes:
        found = np.array([runtime.predict(frame).boxes[0] for frame in frames])
        assert found[:, :4] == pytest.approx(expected[:, :4], abs=0.05)
        assert found[:, 4] == pytest.approx(expected[:, 4], abs=2e-4)

    Tuning().apply(victim, CPU)
    batch = to_tensor(np.stack(frames), CPU)
    scenes = [scene_of([(0, 0, 96, 96)], size=victim.spec.size)] * 3
    assert attack_loss("suppress", victim, batch, scenes).numpy() == pytest.approx(expected[:, 4], abs=2e-4)
    for objective in ("suppress", "decoy"):
        patch = torch.full((3, 16, 16), 0.5, requires_grad=True)
        patched = paste(batch.clone(), patch, [[Placement(24, 24, 48)]] * 3)
        attack_loss(objective, victim, patched, scenes).sum().backward()
        assert patch.grad.isfinite().all()
        assert patch.grad.any()


def check_precisions(model, fp32, monkeypatch, **options):
    """The other builds, from the graph that has just been checked: exporting it again takes the most time."""
    assert_portable(onnx.load(fp32 / "model.onnx"))
    source = load_victim(load_build(fp32), CPU)
    monkeypatch.setattr(
        torch_onnx, "export_onnx", lambda victim, path: shutil.copy(fp32 / "model.onnx", path)
    )
    for precision, device, check_graph in [
        ("fp16", "cpu", assert_mixed_precision),
        ("int8", "cpu", assert_portable),
        ("int8", "jetson-orin", assert_tensorrt_int8),
    ]:
        manifest = export_build(model, precision, device=device, **options)
        assert manifest["parity"]["verdict"] == "drift"
        check_graph(onnx.load(Path(manifest["folder"], "model.onnx")))
        of_copy, of_source = errors_of_copy_and_source(Path(manifest["folder"]), source)
        assert of_copy < (of_source if precision == "int8" else 0.01)


TWINS = {
    "yolo11": (lambda folder: save_ultralytics(folder / "m.pt", "yolo11n"), {}),
    "yolo26": (lambda folder: save_ultralytics(folder / "m.pt", "yolo26n"), {}),
    "yolo26-e2e": (lambda folder: f"{save_ultralytics(folder / 'm.pt', 'yolo26n')}:e2e", {}),
    "yolo-world": (lambda folder: save_ultralytics(folder / "m.pt", "yolov8n-worldv2"), {"prompt": "Person"}),
    "yolo-world-whole": (lambda folder: save_ultralytics(folder / "m.pt", "yolov8n-worldv2"), {}),
    "rt-detrv2": (save_rt_detr, {"size": SIZE}),
    "gdino": (save_grounding_dino, {"size": SIZE}),
    "mm-gdino": (
        lambda folder: save_grounding_dino(folder, "MMGroundingDino"),
        {"size": 128, "prompt": "A walking man"},
    ),
}


def twin(name, folder):
    save, options = TWINS[name]
    return save(folder), ultralytics_prediction if "yolo" in name else transformers_prediction, options


@pytest.mark.parametrize("name", ["yolo26-e2e", "yolo-world-whole", "rt-detrv2", "gdino"])
def test_twins_in_pytorch(tmp_path, name):
    model, library_prediction, options = twin(name, tmp_path)
    check_contract(model, library_prediction, None, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in TWINS if name != "yolo-world-whole"])
def test_twins_in_every_precision(tmp_path, monkeypatch, name):
    model, library_prediction, options = twin(name, tmp_path)
    check_contract(model, library_prediction, tmp_path / "build", **options)
    check_precisions(model, tmp_path / "build", monkeypatch, **options)


@pytest.mark.parametrize(
    ("family", "size"),
    [("detr", SIZE), ("owlvit", SIZE), pytest.param("owlvit", 128, marks=pytest.mark.slow)],
)
def test_twins_of_the_other_detectors(detector_twins, tmp_path, monkeypatch, family, size):
    check_contract(detector_twins[family], transformers_prediction, tmp_path / "build", size=size)
    if size == SIZE:
        check_precisions(detector_twins[family], tmp_path / "build", monkeypatch, size=size)


@pytest.mark.parametrize(
    ("name", "options", "layout"),
    [
        ("yolo11n", {}, "yolov8"),
        pytest.param("yolov8n", {"opset": 12, "dynamic": True}, "yolov8", marks=pytest.mark.slow),
        pytest.param("yolo11n", {"opset": 20, "nms": True}, "end-to-end", marks=pytest.mark.slow),
        pytest.param("yolo26n", {"nms": False}, "end-to-end", marks=pytest.mark.slow),
        pytest.param("yolov8n-rtdetr", {}, "rt-detr", marks=pytest.mark.slow),
    ],
)
def test_ultralytics_exports(tmp_path, name, options, layout):
    path = export_ultralytics(tmp_path, name, **options)
    assert resolve_source(path).as_given.manifest.head.layout == layout
    check_contract(path, ultralytics_prediction, tmp_path / "build", size=SIZE)
    # RT-DETR's decoder is matrix products, which stay in float.
    least = 0.7 if layout == "rt-detr" else 0.9
    assert export_build(path, "int8")["calibration"]["quantized_weight_share"] > least
    assert export_build(path, "fp16")["parity"]["verdict"] == "drift"


@pytest.mark.slow
def test_ultralytics_fp16_export_with_nms_and_a_threshold_of_its_own(tmp_path):
    path = export_ultralytics(tmp_path, "yolo11n", nms=True, conf=0.3, quantize=16)
    manifest = resolve_source(path).as_given.manifest
    assert (manifest.build, manifest.head.score_floor) == ("fp16", 0.3)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "size"), [("detr", 320), ("owl-vit", 384)])
def test_real_checkpoints(tmp_path, name, size):
    check_contract(name, transformers_prediction, tmp_path / "build", size=size)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["yolo11s", "yolo26s", "yolo26s-e2e", "yolo-world", "rt-detrv2", "gdino-tiny", "gdino-base"]
)
def test_real_checkpoints_of_the_paper(tmp_path, monkeypatch, name):
    if not os.environ.get("EDGEPATCH_TEST_LARGE"):
        pytest.skip(f"{name} is a download and a full-size export; set EDGEPATCH_TEST_LARGE=1 to run it")
    try:
        assert resolve_source(name).torch_build
    except InputError as error:
        pytest.skip(str(error))
    check_contract(
        name, ultralytics_prediction if "yolo" in name else transformers_prediction, tmp_path / "b"
    )
    check_precisions(name, tmp_path / "b", monkeypatch)


def test_a_frame_with_fewer_positions_than_queries_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"32 px is too small for the 30 queries.*Raise --size"):
        load_victim(resolve_source(save_rt_detr(tmp_path), size=32).torch_build, CPU)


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
