"""Cuts the choice of detections off an end-to-end graph.

Its output lists only the best pairs of a box and a class. Once a target's pair has dropped out, nothing would
hold its score down, and no gradient could raise a box that is not listed yet.
"""

import copy
from itertools import product
from typing import Any

import torch
from torch import Tensor, fx

from host_trainer.victims.onnx_conversion import call

_ROWS_TRACED = 20


def before_selection(graph: fx.GraphModule, class_id: int, frames: Tensor) -> fx.GraphModule | None:
    """A copy that gives every box (1, N, 4) and all scores (1, N, classes), or None if it has no such tables.

    They are known by their values: the leading rows of the output must come from them, on each of `frames`.
    """
    cut = copy.deepcopy(graph)
    first, *others = (_sources(cut, class_id, frame) for frame in frames.split(1))
    pairs = [pair for pair in first if all(pair in other for other in others)]
    if not pairs:
        return None
    cut.graph.output_node().args = (max(pairs, key=first.__getitem__),)
    cut.graph.eliminate_dead_code()
    cut.delete_all_unused_submodules()
    cut.recompile()
    return cut


class _TableRecorder(fx.Interpreter):
    def __init__(self, graph: fx.GraphModule) -> None:
        super().__init__(graph)
        self.tables: dict[fx.Node, Tensor] = {}

    def run_node(self, n: fx.Node) -> Any:
        value = super().run_node(n)
        if isinstance(value, Tensor) and value.is_floating_point() and value.ndim == 3 and len(value) == 1:
            self.tables[n] = value[0]
        return value


def _sources(graph: fx.GraphModule, class_id: int, frame: Tensor) -> dict[tuple[fx.Node, fx.Node], int]:
    """Each pair of tables that the output could be drawn from, with its number of rows."""
    recorder = _TableRecorder(graph)
    with torch.no_grad():
        outputs = call(recorder.run, frame)
    listed = outputs[0][0]
    leading = listed[listed[:, 4] > 0][:_ROWS_TRACED]
    if not len(leading):
        return {}
    classes, found = leading[:, 5].long(), {}
    needed = max(class_id, int(classes.max())) + 1
    for (box_node, boxes), (score_node, scores) in product(recorder.tables.items(), repeat=2):
        if boxes.shape == (len(scores), 4) and scores.shape[1] >= needed:
            has_box = (boxes[:, None] == leading[:, :4]).all(dim=2)
            if (has_box & (scores[:, classes] == leading[:, 4])).any(dim=0).all():
                found[box_node, score_node] = len(boxes)
    return found
