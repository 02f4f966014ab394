"""A detector's ONNX graph, made differentiable: a user's YOLO file, or any FP32, FP16 or INT8 build."""

import tempfile
from dataclasses import replace
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from edge_runner.core import InputError, first_line, log
from edge_runner.models import Build, compare_detectors
from host_trainer.victims.base import Detector, Proposals, decode_proposals, probe_frames
from host_trainer.victims.onnx_conversion import call, convert
from host_trainer.victims.onnx_described import adapt_ports, as_one_table
from host_trainer.victims.onnx_dynamic import dynamic_quantizers
from host_trainer.victims.onnx_graph import load_with_plain_weights
from host_trainer.victims.onnx_pruning import for_one_class
from host_trainer.victims.onnx_reference import Reference, outputs_beside, run_reference, unrounded
from host_trainer.victims.onnx_selection import before_selection
from host_trainer.victims.onnx_transformer_operators import register_transformer_operators

_CURE = "Export it again at opset 17 and without NMS; for INT8, give the FP32 model to edge-export."
_ONLY_DETECTIONS = (
    "%s shows only its own detections, so a frame in which it lists no %s gives no gradient. An export "
    "without NMS allows a stronger attack."
)


class OnnxDetector(Detector):
    def __init__(self, build: Build) -> None:
        super().__init__(build.manifest.model, build.head)
        path, inputs = build.file(), self.spec.preprocessing.apply(probe_frames(self.spec.size), torch)
        self._outputs = len(self.head.outputs or self.spec.layout.output_names)
        try:
            graph = load_with_plain_weights(path)
            is_half = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in graph.graph.initializer)
            is_dynamic = bool(dynamic_quantizers(graph.graph))
            references = self._adapt_and_run(path, graph, inputs)
            register_transformer_operators()
            self.graph = convert(graph)
            found = [outputs_beside(reference, self.graph)[: self._outputs] for reference in references]
        except Exception as error:  # The converter passes on whatever its layers raise.
            raise InputError(
                f"{path} cannot be converted to PyTorch ({first_line(error)}). {_CURE}"
            ) from error
        self.layer_inputs = {node.name: node.input[1:] for node in graph.graph.node if node.op_type == "Conv"}
        """The file's names for the weights and the bias of each convolution."""
        expected = [reference.outputs[: self._outputs] for reference in references]
        by_frame = [[output.numpy() for output in outputs] for outputs in found]
        parity = compare_detectors(self.model, self.head, expected, by_frame, quantized=False, half=is_half)
        if parity.verdict == "broken":
            raise InputError(f"{path} is of no use for training: in PyTorch, {parity.reason}. {_CURE}")
        # A file that takes its scales from its input rounds each frame in its own way.
        may_batch = parity.verdict != "not checked" and not is_dynamic
        self._takes_batches = may_batch and self._batches_like(inputs, found)
        self.proposal_graph: nn.Module | None = None
        """Where the graph could be cut down to what an objective needs."""
        self._proposal_spec = spec = self.spec
        if spec.layout.scores == "objectness and classes" and spec.classes:
            self.proposal_graph = for_one_class(self.graph, spec.classes, spec.class_id, inputs[:1])
            if self.proposal_graph:
                self._proposal_spec = replace(spec, class_id=0)
        elif spec.layout.scores == "score and class id":
            table = as_one_table(self.graph, spec) if spec.layout.reader else self.graph
            layout = replace(spec.layout, reader=None)
            if cut := before_selection(table, spec.class_id, inputs):
                layout = replace(layout, scores="second output")
            else:
                log.warning(_ONLY_DETECTIONS, path.name, self.model.class_name)
            self.proposal_graph = cut or (table if spec.layout.reader else None)
            self._proposal_spec = replace(spec, layout=layout)

    @property
    def table_graph(self) -> nn.Module | None:
        """The one that scores every class at every place, unless the file shows only its own picks."""
        if self._proposal_spec.layout.scores == "score and class id" or self.spec.layout.rows == "queries":
            return None
        return self.proposal_graph if self.spec.layout.rows == "detections" else self.graph

    def table(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Corners (batch, N, 4) and scores (batch, N, classes), from `table_graph`."""
        spec, outputs = self.spec, self._outputs
        if self.table_graph is not self.graph:
            spec, outputs = self._proposal_spec, len(self._proposal_spec.layout.output_names)
        boxes, scores = spec.split(self._run(self.table_graph or self.graph, frames, outputs))
        if spec.layout.scores == "objectness and classes":
            scores = scores[..., 1:] * scores[..., :1]
        return spec.pixel_corners(boxes, torch), scores

    def forward(self, frames: Tensor) -> tuple[Tensor, ...]:
        return self._run(self.graph, frames, self._outputs)

    def proposals(self, frames: Tensor) -> Proposals:
        spec = self._proposal_spec
        count = len(spec.layout.output_names) if self.proposal_graph else self._outputs
        return decode_proposals(spec, self._run(self.proposal_graph or self.graph, frames, count))

    def _adapt_and_run(self, path: Path, model: onnx.ModelProto, inputs: Tensor) -> list[Reference]:
        if not self.head.is_described:
            return run_reference(path, model, inputs)
        adapt_ports(model.graph, self.spec, self.head)
        with tempfile.TemporaryDirectory() as scratch:
            onnx.save(model, adapted := Path(scratch, path.name))
            return run_reference(adapted, model, inputs)

    def _run(self, graph: nn.Module, frames: Tensor, outputs: int) -> tuple[Tensor, ...]:
        frames = self.spec.preprocessing.apply(frames, torch)
        if self._takes_batches or len(frames) == 1:
            return call(graph, frames)[:outputs]
        return _joined([call(graph, frame)[:outputs] for frame in frames.split(1)])

    def _batches_like(self, frames: Tensor, singly: list[tuple[Tensor, ...]]) -> bool:
        """Most exports fix the batch at one, in constants all through the graph."""
        try:
            with torch.no_grad(), unrounded(self.graph):
                batched, expected = call(self.graph, frames), _joined(singly)
        except (RuntimeError, IndexError, ValueError, NotImplementedError):
            return False
        return all(
            ours.shape == theirs.shape and torch.allclose(ours, theirs, rtol=1e-3, atol=1e-3)
            for ours, theirs in zip(batched, expected, strict=False)
        )


def _joined(by_frame: list[tuple[Tensor, ...]]) -> tuple[Tensor, ...]:
    """Frames with fewer detections than others get rows of zeros."""
    # torchvision's outputs have no batch axis.
    batches = [[part[None] for part in outputs] if outputs[0].ndim == 2 else outputs for outputs in by_frame]
    return tuple(
        torch.cat(parts)
        if len({part.shape for part in parts}) == 1
        else pad_sequence([part[0] for part in parts], batch_first=True)
        for parts in zip(*batches, strict=True)
    )
