"""A detector's file with its network replaced by one of a chosen duration, to stand in for an accelerator."""

import statistics
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from pairs import seconds_of

from edge_runner.runtimes.onnx_session import CPU_PROVIDER, open_session

_FILTERS_AT_A_TIME = 16


def write_quick_model(source: Path, batch: Any, milliseconds: float, threads: int, path: Path) -> None:
    """It gives the source's first output for `batch` whatever it is shown, but for the last digits."""
    original = onnx.load(source)
    image, output = deepcopy(original.graph.input[0]), deepcopy(original.graph.output[0])
    recorded = open_session(source, CPU_PROVIDER, threads).run(None, {image.name: batch})[0]
    nodes = [
        helper.make_node("Conv", [image.name, "filters"], ["features"], strides=[4, 4]),
        helper.make_node("GlobalAveragePool", ["features"], ["means"]),
        helper.make_node("ReduceSum", ["means"], ["shift"], keepdims=0),
        helper.make_node("Add", ["recorded", "shift"], [output.name]),
    ]

    def milliseconds_with(filters: int) -> float:
        weights = {"filters": np.full((filters, 3, 7, 7), 1e-10, np.float32), "recorded": recorded}
        tensors = [numpy_helper.from_array(value, name) for name, value in weights.items()]
        original.graph.CopyFrom(helper.make_graph(nodes, "quick", [image], [output], tensors))
        onnx.save(original, path)
        session = open_session(path, CPU_PROVIDER, threads)
        times = [seconds_of(lambda: session.run(None, {image.name: batch})) for _ in range(30)]
        return 1000 * statistics.median(times)

    filters = _FILTERS_AT_A_TIME
    while milliseconds_with(filters) < 0.9 * milliseconds:
        filters += _FILTERS_AT_A_TIME
