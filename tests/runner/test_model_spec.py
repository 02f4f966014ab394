"""One description drives NumPy and PyTorch, on frames that are wider than they are high."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from edge_export.onnx.torch_onnx import export_onnx
from edge_runner import BrokenBuildError
from edge_runner.core.geometry import Size
from edge_runner.core.plugins import RUNTIMES
from edge_runner.models.builds import Build, Manifest, hashed_files
from edge_runner.models.catalogue import Model
from edge_runner.models.heads import decode_boxes
from edge_runner.models.layouts import LAYOUTS, Head
from edge_runner.models.parity import compare_detectors
from edge_runner.models.spec import ModelSpec, Preprocessing
from edge_runner.runtimes.base import _is_finite, open_runtime
from edge_runner.runtimes.compute_device import resolve_device
from edge_runner.runtimes.onnx import OnnxRuntime, to_batch
from host_trainer.pipeline.compositor import to_tensor
from host_trainer.runtimes.runtime import TorchDetector
from host_trainer.victims.base import Detector, decode_proposals
from host_trainer.victims.loading import load_victim
from host_trainer.victims.stem import WindowedStem, use_windowed_stem
from tests.support.plugins import install_plugin

CPU = torch.device("cpu")
WIDE = Size(96, 48)
MODEL = Model(name="wide", family="yolo-onnx", size=96, height=48, threshold=0.5)
FRAMES = np.random.default_rng(0).integers(0, 256, (2, 48, 96, 3), np.uint8)

# The box (72, 12, 120, 60), which leaves the frame, with a score of 0.8 for class 1.
CORNERS, CENTRED, FRACTIONS = [72, 12, 120, 60], [96, 36, 48, 48], [1, 0.75, 0.5, 1]
OUTPUTS = {
    "yolov5": [[[*CENTRED, 0.8, 0.1, 1]]],
    "yolov8": [[[value] for value in (*CENTRED, 0.1, 0.8)]],
    "yolov8-transposed": [[[*CENTRED, 0.1, 0.8]]],
    "end-to-end": [[[*CORNERS, 0.8, 1]]],
    "rt-detr": [[[*FRACTIONS, 0.8, 1]]],
    "rt-detr-scores": [[[*FRACTIONS, 0.1, 0.8]]],
    **{name: [[CORNERS], [[0.1, 0.8]]] for name in ("boxes-scores", "one-to-one", "queries")},
    "boxes-scores-labels": [[CORNERS], [1], [0.8]],
    "detr": [[FRACTIONS], [np.log([0.1, 0.8, 0.1])]],
    "rt-detr-logits": [[FRACTIONS], [np.log([1 / 9, 4])]],
    # Of the grids of 12×6, 6×3 and 3×2 cells, the second one's cell (5, 1).
    "yolox": [np.outer(np.arange(96) == 72 + 6 + 5, [1, 1.25, np.log(3), np.log(3), 0.8, 0.1, 1])],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_both_sides_read_every_layout(layout):
    spec = ModelSpec(WIDE, LAYOUTS[layout], class_id=1)
    outputs = [np.float32([output]) for output in OUTPUTS[layout]]
    assert np.allclose(decode_boxes(spec, outputs), [(72, 12, 96, 48, 0.8)])
    assert decode_boxes(replace(spec, class_id=0), outputs) == []
    found = decode_proposals(spec, [torch.from_numpy(output) for output in outputs])
    assert found.boxes[0, found.logits.argmax()].tolist() == pytest.approx(CORNERS)
    assert found.logits.sigmoid().max().item() == pytest.approx(0.8)


def test_fractions_are_scaled_after_they_become_corners():
    """The other order rounds differently, and so would change the patch that a seed gives."""
    table = torch.rand(1, 50, 6, generator=torch.Generator().manual_seed(0))
    centres, halves = table[..., :2], table[..., 2:4] / 2
    found = decode_proposals(ModelSpec(Size.square(640), LAYOUTS["rt-detr"]), [table])
    assert torch.equal(found.boxes, 640 * torch.cat([centres - halves, centres + halves], -1))


def test_both_sides_preprocess_alike():
    bgr_bytes = Preprocessing(channels=(2, 1, 0), mean=(0, 0, 10 / 255), std=(1 / 255,) * 3)
    expected = (FRAMES[0, ..., ::-1] - np.float32([0, 0, 10])).transpose(2, 0, 1)[None]
    assert to_batch(FRAMES[0], bgr_bytes) == pytest.approx(expected, abs=1e-3)
    assert bgr_bytes.apply(to_tensor(FRAMES[:1], CPU), torch).numpy() == pytest.approx(expected, abs=1e-3)


class Grid(Detector):
    def __init__(self):
        super().__init__(MODEL, Head(layout="boxes-scores"))
        torch.manual_seed(0)
        self.stem = nn.Conv2d(3, 5, 9, stride=8, padding=4).requires_grad_(False)

    def forward(self, frames):
        rows = self.stem(frames).flatten(2).transpose(1, 2).sigmoid()
        return self.spec.from_fractions(rows[..., :4], torch), rows[..., 4:]


def test_a_wide_detector_is_exported_run_compared_and_differentiated(tmp_path):
    source, path = Grid().eval(), tmp_path / "model.onnx"
    assert source.spec.from_fractions(torch.tensor(FRACTIONS), torch).tolist() == CORNERS
    export_onnx(source, path)
    files = hashed_files({"model": path})
    manifest = Manifest(
        model=MODEL, build="fp32", runtime="onnxruntime", source_sha256="", files=files, head=source.head
    )
    build = Build(manifest, tmp_path)
    copy = load_victim(build, CPU)
    expected = [TorchDetector(source, CPU).raw_outputs(frame) for frame in FRAMES]
    for runtime in (OnnxRuntime(build, resolve_device("cpu", 1)), TorchDetector(copy, CPU)):
        found = [runtime.raw_outputs(frame) for frame in FRAMES]
        assert compare_detectors(MODEL, source.head, expected, found, quantized=False).verdict == "equal"
        _, _, right, bottom, _ = np.max(runtime.predict(FRAMES[0]).boxes, axis=0)
        assert bottom <= 48 < right
    # It is kept only where it gives the gradient of the whole convolution.
    use_windowed_stem(source)
    assert isinstance(source.stem, WindowedStem)


FUNCTION_RUNTIME = """
import numpy as np

from edge_runner.runtimes.base import DetectorRuntime


class Function(DetectorRuntime):
    def __init__(self, build, target):
        super().__init__(build.manifest.model, build.head)

    def preprocess(self, frame):
        return frame

    def infer(self, frame):
        score = 0.75 if frame.any() else np.nan
        return [np.float32([[[0, 0, 9, 9, 0.9, 2], [50, 5, 200, 200, score, self.model.person_class]]])]

    def describe(self):
        return {"layout": self.head.layout}

    def close(self):
        pass
"""


def test_a_runtime_plugin_gives_boxes_with_classes(tmp_path, monkeypatch):
    install_plugin(tmp_path, monkeypatch, RUNTIMES, "function", FUNCTION_RUNTIME, "Function")
    head = Head(layout="end-to-end")
    manifest = Manifest(model=MODEL, build="fp32", runtime="function", source_sha256="", head=head)
    with open_runtime(Build(manifest, tmp_path), resolve_device("cpu")) as runtime:
        assert runtime.describe() == {"layout": "end-to-end"}
        assert runtime.predict(FRAMES[0]).boxes == [(50, 5, 96, 48, 0.75)]
        with pytest.raises(BrokenBuildError, match="not finite"):
            runtime.predict(0 * FRAMES[0])


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("faults", [[], [np.nan], [np.inf], [-np.inf], [np.inf, -np.inf]])
def test_an_output_is_finite_by_its_values_even_where_their_sum_is_not(dtype, faults):
    for value in (1, np.finfo(dtype).max):
        output = np.full((1, 6, 50), value, dtype)
        output[0, 3, : len(faults)] = faults
        assert _is_finite(output.swapaxes(1, 2)) == (not faults)
