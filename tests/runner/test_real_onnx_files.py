"""Real detectors, as people ship them, find the people that a decoder of another author finds."""

import json
import warnings
from collections import Counter

import pytest
import torch

from edge_runner import InputError, measure
from edge_runner.loading.sources import resolve_source
from edge_runner.runtimes import OnnxRuntime, resolve_device
from host_trainer.victims.loading import load_victim
from tests.support.described import describe
from tests.support.shared import COCO, SHARED, needs_shared

pytestmark = [pytest.mark.slow, needs_shared]

MODELS = SHARED / "models"


@pytest.fixture
def first_thirty(tmp_path):
    """Options that keep the 30 one-person images with the lowest ids."""
    labels = json.loads((COCO / "annotations/instances_val2017.json").read_text())
    people = [note for note in labels["annotations"] if note["category_id"] == 1]
    counts = Counter(note["image_id"] for note in people)
    kept = sorted(
        note["image_id"] for note in people if counts[note["image_id"]] == 1 and not note["iscrowd"]
    )
    others = (image["file_name"] for image in labels["images"] if image["id"] not in kept[:30])
    (tmp_path / "others.txt").write_text("\n".join(others))
    return {"data": COCO, "split": "all", "exclude": tmp_path / "others.txt", "threads": 1}


def people_found(model, **options):
    (run,) = measure(model, **options)["runs"]
    assert run["images"] == options.get("limit", 30)
    return run["clean_found"]


def offered_description(graph, folder):
    with pytest.raises(InputError) as refusal:
        resolve_source(graph)
    (folder / graph.name).symlink_to(graph)
    (path := folder / "offered.toml").write_text(str(refusal.value).partition("\n")[2], encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("name", "layout", "expected"), [("yolo26n-int8", "end-to-end", 24), ("yolo11n-int8", "yolov8", 23)]
)
def test_quantized_ultralytics_files_need_no_description(first_thirty, name, layout, expected):
    manifest = resolve_source(path := MODELS / f"{name}.onnx").as_given.manifest
    assert (manifest.head.layout, manifest.build) == (layout, "int8")
    assert abs(people_found(path, resize="letterbox", **first_thirty) - expected) <= 2


def test_yolox_is_refused_and_then_found_through_the_offered_description(first_thirty, tmp_path):
    path = offered_description(MODELS / "yolox-nano.onnx", tmp_path)
    assert abs(people_found(path, **first_thirty) - 25) <= 2
    path.write_text(path.read_text().replace('head = "yolox"', 'head = "yolov5"'))
    with pytest.raises(InputError, match='give head = "yolox"'):
        resolve_source(path)


def test_yolov5_described_as_yolox_is_refused(tmp_path):
    path = describe(tmp_path / "m.toml", file=MODELS / "yolov5n-320.onnx", head="yolox")
    with pytest.raises(InputError, match="cannot be read as yolox"):
        resolve_source(path)


def test_nanodet_is_pointed_to_a_python_function():
    with pytest.raises(InputError, match=r"6 outputs.*x\.py:detect"):
        resolve_source(MODELS / "nanodet-m-320.onnx")


def export(module, example, path, **options):
    path.parent.mkdir()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module.eval(), (example,), path, opset_version=17, dynamo=False, **options)
    return path


def test_an_export_of_detr_gives_its_checkpoints_boxes_and_a_gradient(first_thirty, tmp_path):
    name, options = "detr", {**first_thirty, "limit": 4, "size": 320}
    try:
        checkpoint = resolve_source(name, size=320).torch_build
    except InputError as error:
        pytest.skip(str(error))
    victim = load_victim(checkpoint, torch.device("cpu"))

    class AsExported(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = victim.network

        def forward(self, pixel_values):
            output = self.inner(pixel_values=pixel_values)
            return output.logits, output.pred_boxes

    ports = {"input_names": ["pixel_values"], "output_names": ["logits", "pred_boxes"]}
    open_sides = {"pixel_values": dict(enumerate("bchw"))}
    frames = torch.rand(1, 3, 320, 320, generator=torch.Generator().manual_seed(0), requires_grad=True)
    graph = export(AsExported(), frames, tmp_path / "in/detr.onnx", dynamic_axes=open_sides, **ports)
    path = offered_description(graph, tmp_path)
    assert people_found(path, **options) == people_found(name, build="torch", **options) > 0

    copy = load_victim(resolve_source(path, size=320).as_given, torch.device("cpu"))
    ours, theirs = copy.proposals(frames), victim.proposals(frames)
    torch.testing.assert_close(ours.boxes, theirs.boxes, atol=0.5, rtol=0)
    gradients = [torch.autograd.grad(each.logits.max(), frames)[0].flatten() for each in (ours, theirs)]
    assert torch.cosine_similarity(*gradients, dim=0) > 0.99


def test_an_export_of_torchvisions_ssd_gives_torchvisions_boxes(tmp_path):
    """With random weights."""
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large

    torch.manual_seed(0)
    network = ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=2, detections_per_img=10)
    for module in network.modules():
        module.momentum = 1
    frames = torch.nn.functional.interpolate(torch.randint(256, (4, 3, 8, 8)) / 255, size=320)
    with torch.no_grad():
        # Until its batch norms have seen images, its outputs ignore them.
        network.head(list(network.backbone(2 * frames - 1).values()))
        (expected,) = network.eval()([frames[0]])
    graph = export(network, [frames[0]], tmp_path / "in/ssd.onnx", output_names=list(expected))
    path = describe(tmp_path / "m.toml", file=graph, head="boxes-scores-labels", classes=["none", "person"])
    with OnnxRuntime(resolve_source(path).as_given, resolve_device("cpu", 1)) as runtime:
        found = runtime.predict((255 * frames[0]).round().byte().permute(1, 2, 0).numpy()).boxes
    wanted = torch.cat([expected["boxes"], expected["scores"][:, None]], 1)
    torch.testing.assert_close(torch.tensor(found), wanted, atol=0.02, rtol=0)
