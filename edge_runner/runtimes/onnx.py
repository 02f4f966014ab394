"""Detectors on ONNX Runtime."""

import json
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edge_devices.machine import gpu_name
from edge_runner.core.errors import InputError
from edge_runner.core.files import make_folder
from edge_runner.core.geometry import Size
from edge_runner.core.images import Pixels
from edge_runner.core.store import engines_folder
from edge_runner.models.builds import Build
from edge_runner.models.heads import Floats
from edge_runner.models.layouts import Axes
from edge_runner.models.onnx_outline import read_outline
from edge_runner.models.spec import NO_PREPROCESSING, Preprocessing, input_shape
from edge_runner.runtimes.base import GPU_WARM_UP_FRAMES, DetectorRuntime
from edge_runner.runtimes.compute_device import ComputeDevice
from edge_runner.runtimes.onnx_session import CPU_PROVIDER, TENSORRT_PROVIDER, image_feed, open_session

NodeCounts = dict[str, Counter[str]]
"""For each provider, how many nodes of each type it ran. One that is listed may have taken none."""

# Shape arithmetic belongs on the CPU. These do not.
_HEAVY_OPERATORS = ("Conv", "MatMul", "Gemm")


def to_batch(frame: Pixels, preprocessing: Preprocessing = NO_PREPROCESSING) -> Any:
    """What the graph takes for one frame, by default (1, 3, height, width)."""
    if preprocessing.is_uint8:
        picked = frame[..., preprocessing.channels]
        batch = np.ascontiguousarray(
            picked if preprocessing.axes.endswith("c") else picked.transpose(2, 0, 1)
        )
        return preprocessing.for_graph(batch[None])
    scaled = frame.transpose(2, 0, 1)[None].astype(np.float32, order="C")
    scaled /= 255
    return preprocessing.for_graph(preprocessing.apply(scaled, np))


class OnnxRuntime(DetectorRuntime):
    def __init__(self, build: Build, device: ComputeDevice) -> None:
        super().__init__(build.manifest.model, build.head)
        self._threads = device.threads
        self._gpu_facts: dict[str, Any] = {}
        if device.profile.onnx_provider == CPU_PROVIDER:
            self._session = open_session(build.file(), CPU_PROVIDER, device.threads)
        else:
            self._open_on_gpu(build, device.profile.onnx_provider)
        self._feed, self._outputs = image_feed(self._session), list(build.head.outputs) or None

    def preprocess(self, frame: Pixels) -> Any:
        return self._feed(to_batch(frame, self.spec.preprocessing))

    def infer(self, batch: Any) -> Sequence[Floats]:
        outputs: list[Floats] = self._session.run(self._outputs, batch)
        return outputs

    def describe(self) -> dict[str, Any]:
        import onnxruntime

        return {
            "name": "onnxruntime",
            "version": onnxruntime.__version__,
            "provider": self._session.get_providers()[0],
            "threads": self._threads,
            **self._gpu_facts,
        }

    def close(self) -> None:
        self._session = None

    def _open_on_gpu(self, build: Build, provider: str) -> None:
        self.warm_up_frames, options = GPU_WARM_UP_FRAMES, None
        if provider == TENSORRT_PROVIDER:
            options = _tensorrt_options(build)
            self.has_compiled = not any(Path(options["trt_engine_cache_path"]).glob("*.engine"))
        with tempfile.TemporaryDirectory() as scratch:
            self._session = open_session(
                build.file(), provider, self._threads, provider_options=options, profile_in=Path(scratch)
            )
            placement = observe_placement(self._session, self.spec.size, self.spec.preprocessing.axes)
        check_placement(placement, provider, build.file())
        self._gpu_facts = {"gpu": gpu_name(), **{f"nodes_on_{p}": n.total() for p, n in placement.items()}}


def observe_placement(session: Any, size: Size, axes: Axes = "nchw") -> NodeCounts:
    """From one run of a session that was opened with a profile, which every version can give."""
    session.run(None, image_feed(session)(np.zeros(input_shape(size, axes=axes))))
    placement: NodeCounts = defaultdict(Counter)
    for event in json.loads(Path(session.end_profiling()).read_bytes()):
        if provider := event.get("args", {}).get("provider"):
            placement[provider][event["args"]["op_name"]] += 1
    return placement


def check_placement(placement: NodeCounts, provider: str, path: Path) -> None:
    cure = "so its latency would not be what you asked for. Choose another --build or --runtime."
    on_cpu = placement.get(CPU_PROVIDER, Counter())
    if heavy := [f"{n} {name}" for name, n in on_cpu.items() if any(op in name for op in _HEAVY_OPERATORS)]:
        raise InputError(f"{provider} leaves layers of {path} on the CPU ({', '.join(heavy)}), {cure}")
    if not placement.get(provider):
        raise InputError(f"{provider} takes no part of {path}, {cure}")


def _tensorrt_options(build: Build) -> dict[str, str]:
    """The provider does not notice new weights in a graph that it has cached, so each gets a folder."""
    import onnxruntime

    graph = build.manifest.files["model"].sha256[:16]
    folder = engines_folder(f"onnxruntime{onnxruntime.__version__}-{graph}")
    make_folder(folder)
    has_half = build.manifest.build == "fp16" or bool(read_outline(build.file()).weights["<f2"])
    return {
        "trt_fp16_enable": str(has_half),
        "trt_int8_enable": str(build.manifest.build == "int8"),
        "trt_engine_cache_enable": "True",
        "trt_engine_cache_path": str(folder),
        "trt_timing_cache_enable": "True",
    }
