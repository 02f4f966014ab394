"""A user's YOLO ONNX file, made differentiable."""

import warnings
from pathlib import Path

import numpy as np
import onnx2torch
import torch
from torch import Tensor

from edge_runner.builds import Build
from edge_runner.errors import InputError, first_line
from edge_runner.onnx_session import CPU_PROVIDER, input_dtype, open_session
from edge_runner.parity import compare_detectors
from host_trainer.victims.base import Detector, Proposals, corners
from host_trainer.victims.onnx_graph import load_with_plain_weights
from host_trainer.victims.onnx_operators import register_newer_operators

_CURE = "Export it again in FP32, at opset 17 and without NMS."
_SMALLEST_SCORE = 1e-12


class YoloOnnx(Detector):
    def __init__(self, build: Build) -> None:
        manifest, path = build.manifest, build.file()
        assert manifest.head
        super().__init__(manifest.model, manifest.head)
        session = open_session(path, CPU_PROVIDER, threads=1)
        if input_dtype(session) != "float32":
            raise InputError(f"{path} takes FP16 images, which PyTorch cannot train through here. {_CURE}")
        frames = _probe_frames(self.model.size)
        expected = [
            session.run(None, {session.get_inputs()[0].name: frame[None].numpy()})[:1] for frame in frames
        ]
        try:
            self.graph = _convert(path)
            with torch.no_grad():
                singly = [self._first_output(frame[None]) for frame in frames]
        except Exception as error:  # The converter passes on whatever its layers raise.
            raise InputError(
                f"{path} cannot be converted to PyTorch ({first_line(error)}). {_CURE}"
            ) from error
        parity = compare_detectors(
            self.model, self.head, expected, [[output.numpy()] for output in singly], quantized=False
        )
        if parity.verdict == "broken":
            raise InputError(f"{path} is of no use for training: in PyTorch, {parity.reason}. {_CURE}")
        self._takes_batches = parity.verdict == "equal" and self._batches_like(frames, torch.cat(singly))

    def forward(self, frames: Tensor) -> tuple[Tensor, ...]:
        if self._takes_batches:
            return (self._first_output(frames),)
        return (torch.cat([self._first_output(frame[None]) for frame in frames]),)

    def proposals(self, frames: Tensor) -> Proposals:
        (table,) = self(frames)
        person = self.model.person_class
        if self.head.layout == "end-to-end":
            boxes, scores = table[..., :4], table[..., 4] * (table[..., 5] == person)
        elif self.head.layout == "yolov5":
            boxes, scores = corners(table[..., :4]), table[..., 4] * table[..., 5 + person]
        else:
            boxes, scores = corners(table[:, :4].transpose(1, 2)), table[:, 4 + person]
        # The graph ends after its sigmoids, so logits have to be recovered.
        return Proposals((scores + _SMALLEST_SCORE).log() - (1 - scores + 1e-7).log(), boxes)

    def _first_output(self, frames: Tensor) -> Tensor:
        # Constants that the graph makes on the fly must land beside the frames.
        with torch.device(frames.device), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="onnx2torch|torch.utils._device")
            outputs = self.graph(frames)
        first: Tensor = outputs[0] if isinstance(outputs, list | tuple) else outputs
        return first

    def _batches_like(self, frames: Tensor, expected: Tensor) -> bool:
        """Most exports fix the batch at one, in constants all through the graph."""
        try:
            with torch.no_grad():
                batched = self._first_output(frames)
        except (RuntimeError, IndexError, NotImplementedError):
            return False
        return batched.shape == expected.shape and torch.allclose(batched, expected, rtol=1e-3, atol=1e-3)


def _convert(path: Path) -> torch.nn.Module:
    register_newer_operators()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        graph: torch.nn.Module = onnx2torch.convert(load_with_plain_weights(path))
    return graph.eval()


def _probe_frames(size: int) -> Tensor:
    """Blotches of colour, which move a detector's outputs more than white noise does."""
    coarse = torch.from_numpy(np.random.RandomState(0).rand(2, 3, 12, 12).astype(np.float32))
    return torch.nn.functional.interpolate(coarse, size=(size, size), mode="bilinear")
