"""The contract that every runtime keeps."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from edge_runner.core.errors import BrokenBuildError
from edge_runner.core.images import Pixels
from edge_runner.core.plugins import RUNTIMES, load_plugin
from edge_runner.models.builds import Build
from edge_runner.models.catalogue import Model
from edge_runner.models.heads import Floats, decode_boxes
from edge_runner.models.layouts import Head
from edge_runner.models.prediction import Prediction, milliseconds
from edge_runner.models.spec import ModelSpec
from edge_runner.runtimes.compute_device import ComputeDevice

TENSORRT = "tensorrt"
# A GPU's clocks take some frames to rise.
GPU_WARM_UP_FRAMES = 50

RuntimeT = TypeVar("RuntimeT", bound="Runtime")


class Runtime(ABC):
    """A context manager: the constructor loads the build, and leaving frees it."""

    warm_up_frames = 5
    has_compiled = False
    """Whether loading had to compile the build first, which takes more memory than running it."""

    def __enter__(self: RuntimeT) -> RuntimeT:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abstractmethod
    def predict(self, frame: Pixels) -> Prediction:
        """From an RGB frame (height, width, 3) to the boxes of the class that is measured, or to text."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Versions and settings that a result must carry."""

    @abstractmethod
    def close(self) -> None: ...


class DetectorRuntime(Runtime):
    """Times the three stages and decodes; a backend fills in the first two."""

    def __init__(self, model: Model, head: Head) -> None:
        self.model, self.head, self.spec = model, head, ModelSpec.of(model, head)

    @abstractmethod
    def preprocess(self, frame: Pixels) -> Any: ...

    @abstractmethod
    def infer(self, batch: Any) -> Sequence[Floats]:
        """The boxes of every class, in the layout of `spec` and in host memory."""

    def raw_outputs(self, frame: Pixels) -> list[Floats]:
        return [np.array(output) for output in self.infer(self.preprocess(frame))]

    def predict(self, frame: Pixels) -> Prediction:
        start = time.perf_counter()
        batch = self.preprocess(frame)
        prepared = time.perf_counter()
        outputs = self.infer(batch)
        inferred = time.perf_counter()
        # NaN passes no threshold, so unchecked it would be counted as an omission.
        if not all(map(_is_finite, outputs)):
            raise BrokenBuildError("its outputs are not finite (NaN or infinity)")
        checked = time.perf_counter()
        boxes = decode_boxes(self.spec, outputs)
        seconds = {
            "preprocess": prepared - start,
            "inference": inferred - prepared,
            "decode": time.perf_counter() - checked,
        }
        return Prediction(boxes=boxes, timings_ms=milliseconds(seconds))


def _is_finite(output: Floats) -> bool:
    """A finite sum is the quickest proof, but a sum can also overflow."""
    return math.isfinite(np.einsum("i->", output.ravel("K"))) or bool(np.isfinite(output).all())


def open_runtime(build: Build, device: ComputeDevice) -> Runtime:
    name = build.manifest.runtime
    if name == "onnxruntime":
        name = device.profile.detector_runtime
    runtime: Runtime = load_plugin(RUNTIMES, name)(build, device)
    return runtime
