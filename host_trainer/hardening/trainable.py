"""A detector's ONNX graph with convolutions that can learn, and all that the losses read from it."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import onnx
import torch
from torch import Tensor, fx, nn

from edge_runner.core import InputError
from edge_runner.models import Build
from host_trainer.hardening.stored_weights import overwrite, stored_tensors
from host_trainer.training.tuning import use_channels_last
from host_trainer.victims.onnx_detector import OnnxDetector
from host_trainer.victims.onnx_pruning import head_of

_OTHERWISE = "Or leave the model as it is, and add --guard."


class Reading(NamedTuple):
    boxes: Tensor
    """(batch, N, 4) corners."""
    scores: Tensor
    """(batch, N, classes)."""
    column: int
    features: list[Tensor]
    """What its last convolutions read."""

    @property
    def own_scores(self) -> Tensor:
        return self.scores[..., self.column]


class TrainableDetector:
    def __init__(self, build: Build, device: torch.device) -> None:
        self.detector = detector = OnnxDetector(build).requires_grad_(False).eval().to(device)
        self._path, graph = build.file(), detector.table_graph
        if not isinstance(graph, fx.GraphModule):
            raise InputError(
                f"{self._path} gives only the boxes that it picks itself, and fine-tuning needs the score of "
                "every candidate.",
                f"Export it without NMS. {_OTHERWISE}",
            )
        use_channels_last(graph)
        layers = {name: each for name, each in graph.named_children() if _can_learn(each)}
        self._inputs = {
            f"{name}.{part}": source
            for name in layers
            for part, source in zip(("weight", "bias"), detector.layer_inputs[name], strict=False)
        }
        self._names = list(stored_tensors(onnx.load(self._path).graph, self._inputs))
        if not self._names:
            raise InputError(f"{self._path} has no convolution that can be trained.", _OTHERWISE)
        self.weights: list[Tensor] = [graph.get_parameter(name) for name in self._names]
        self._first = [each.detach().cpu().numpy().copy() for each in self.weights]
        self._seen: dict[int, list[Tensor]] = defaultdict(list)
        for number, layer in enumerate(head_of(graph)[0]):
            layer.register_forward_pre_hook(self._keeper(number))

    def __call__(self, frames: Tensor) -> Reading:
        boxes, scores = self.detector.table(frames)
        # A graph with a fixed batch has run once for each frame.
        features = [torch.cat(parts) for parts in self._seen.values()]
        self._seen.clear()
        return Reading(boxes, scores, self.detector.spec.class_id, features)

    def to_onnx(self) -> onnx.ModelProto:
        model = onnx.load(self._path)
        stored = stored_tensors(model.graph, self._inputs)
        for name, first, weight in zip(self._names, self._first, self.weights, strict=True):
            overwrite(stored[name], first, weight.detach().cpu().numpy())
        return model

    def _keeper(self, number: int) -> Callable[[nn.Module, tuple[Tensor, ...]], None]:
        return lambda _, inputs: self._seen[number].append(inputs[0])


def _can_learn(layer: nn.Module) -> bool:
    """Ultralytics takes the mean of a box's bins with a convolution, whose weights are the bins' numbers."""
    return isinstance(layer, nn.Conv2d) and (layer.out_channels > 1 or layer.bias is not None)
