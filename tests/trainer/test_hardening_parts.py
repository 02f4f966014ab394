from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from edge_export import export_build
from edge_runner.core import Size
from edge_runner.datasets import Target, load_datasets
from edge_runner.loading import resolve_source
from edge_runner.pipeline import Frame, Scene, load_frame
from edge_runner.runtimes import CPU_PROVIDER, OnnxRuntime, open_session, resolve_device
from host_trainer.attacks.labels import Labels
from host_trainer.hardening.guard_network import GuardNetwork, guard_size, whitening
from host_trainer.hardening.losses import hardening_loss
from host_trainer.hardening.pool import PatchPool
from host_trainer.hardening.trainable import Reading, TrainableDetector
from host_trainer.hardening.views import random_view
from host_trainer.pipeline.compositor import to_tensor
from tests.support.described import describe
from tests.support.shared import COCO, SHARED, YOLOV5N, needs_shared

CPU = torch.device("cpu")


def test_a_view_moves_the_boxes_with_the_pixels():
    pixels = np.zeros((60, 100, 3), np.uint8)
    pixels[10:40, 20:44, 0] = 255
    frame = Frame(pixels, Scene(Size(100, 60), (Target((20, 10, 44, 40)),)))
    boxes = set()
    for seed in range(20):
        image, scene = random_view(frame, np.random.default_rng(seed), (0.5, 1.5), CPU)
        rows, columns = torch.nonzero(image[0] - image[1] > (image[0] - image[1]).max() / 2).T
        red = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert scene.targets[0].box == pytest.approx([*map(int, red)], abs=1)
        boxes.add(scene.targets[0].box)
    assert len(boxes) == 20


def test_the_pool_keeps_finished_patches_and_starts_afresh():
    pool = PatchPool(2, life=4, seed=0, device=CPU)
    starts = pool.adapting.clone()
    for _ in range(2):
        pool.move(0, torch.ones_like(starts[0]))
    assert (pool.finished, pool.number(0), pool.number(1)) == (1, 2, 1)
    kept = {pool.kept(np.random.default_rng(seed)).mean().item() for seed in range(40)}
    assert len(kept) == 4
    assert pool.state["kept"][3].mean() < starts[0].mean() - 0.05
    assert not torch.equal(pool.adapting[0], starts[0])
    assert torch.equal(pool.adapting[1], starts[1])


def test_the_loss_raises_a_wearer_and_holds_all_else_to_the_original():
    boxes = torch.tensor([[[10.0, 10, 30, 50], [40, 5, 60, 25], [40, 40, 60, 60]]])
    original = Reading(boxes, torch.tensor([[[0.6, 0.01], [0.02, 0.7], [0.01, 0.01]]]), 0, [])
    scene = Scene(Size(64, 64), (Target((10, 10, 30, 50)),), ((15, 25, 25, 35),))

    def slopes(scores, is_worn):
        found = original._replace(scores=torch.tensor([scores], requires_grad=True))
        hardening_loss(
            found, original, Labels.of([scene], CPU), torch.tensor([is_worn]), scene.size
        ).backward()
        return found.scores.grad[0]

    wearer, lost_dog, false_box = slopes([[0.6, 0.01], [0.02, 0.4], [0.5, 0.01]], True)[[0, 1, 2], [0, 1, 0]]
    assert max(wearer, lost_dog) < 0 < false_box
    assert slopes([[0.2, 0.01], [0.02, 0.7], [0.01, 0.01]], False)[0, 0] < 0


def test_the_guards_file_computes_what_its_network_does(tmp_path):
    assert [*map(guard_size, (Size(640, 384), Size(100, 20)))] == [(320, 192), (96, 32)]
    frame, size = torch.rand(1, 3, 64, 96, generator=torch.Generator().manual_seed(0)), Size(96, 64)
    network = GuardNetwork(whitening(frame), seed=1)
    network(frame)
    network.eval()
    onnx.checker.check_model(graph := network.to_onnx(size), full_check=True)
    onnx.save(graph, tmp_path / "guard.onnx")
    (found,) = open_session(tmp_path / "guard.onnx", CPU_PROVIDER, 1).run(None, {"images": frame.numpy()})
    assert found == pytest.approx(network(frame).detach().numpy(), abs=1e-4)


def real_model(name, folder):
    if name == "yolox":
        keys = {"head": "yolox", "classes": "coco", "color": "bgr", "std": 1}
        return describe(folder / "yolox.toml", file=SHARED / "models/yolox-nano.onnx", **keys)
    if name in ("fp16", "int8"):
        return export_build(YOLOV5N, name, data=COCO, out=folder / name)["folder"]
    return SHARED / f"models/{name}.onnx"


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolov5n-320", "fp16", "int8", "yolo11n-int8", "yolo26n-int8", "yolox"])
def test_the_file_computes_what_was_trained_and_is_otherwise_the_same(name, tmp_path):
    build = resolve_source(real_model(name, tmp_path)).as_given
    model, source = TrainableDetector(build, CPU), onnx.load(build.file())
    assert sum(each.numel() for each in model.weights) > 800_000
    random = torch.Generator().manual_seed(0)
    for weight in model.weights:
        weight *= 1 - 0.06 * torch.rand(weight.shape, generator=random)
    hardened = model.to_onnx()
    assert [node.op_type for node in hardened.graph.node] == [node.op_type for node in source.graph.node]
    assert (hardened.graph.input, hardened.graph.output) == (source.graph.input, source.graph.output)
    onnx.save(hardened, tmp_path / build.file().name)
    changed = replace(build, location=tmp_path)
    samples = load_datasets(COCO, "train", limit=6)[0].samples
    frames = [load_frame(sample, build.manifest.model.frame_size, "stretch").pixels for sample in samples]
    trained = np.array([model(to_tensor(frame[None], CPU)).own_scores.max().item() for frame in frames])

    def error(files):
        with OnnxRuntime(files, resolve_device("cpu", 1)) as runtime:
            tops = [max([box[4] for box in runtime.predict(frame).boxes], default=0) for frame in frames]
        return np.abs(tops - trained).mean()

    assert error(changed) < error(build) / 3
