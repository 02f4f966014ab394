"""Detectors on ONNX Runtime."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edge_runner.builds import Build
from edge_runner.errors import InputError
from edge_runner.heads import Floats
from edge_runner.images import Pixels
from edge_runner.onnx_session import input_dtype, open_session
from edge_runner.runtimes.base import DetectorRuntime
from edge_runner.targets import Target


def to_batch(frame: Pixels) -> Floats:
    """(1, 3, size, size) from 0 to 1, which every ONNX build takes."""
    batch = frame.transpose(2, 0, 1)[None].astype(np.float32, order="C")
    batch /= 255
    return batch


class OnnxRuntime(DetectorRuntime):
    def __init__(self, build: Build, target: Target) -> None:
        if build.manifest.head is None:
            raise InputError(f"The manifest in {build.location} has no 'head'. Export the build again.")
        super().__init__(build.manifest.model, build.manifest.head)
        self._target = target
        self._session = open_session(build.file(), target.profile.onnx_provider, target.threads)
        self._input = self._session.get_inputs()[0].name
        self._dtype = input_dtype(self._session)

    def preprocess(self, frame: Pixels) -> Any:
        return to_batch(frame).astype(self._dtype, copy=False)

    def infer(self, batch: Any) -> Sequence[Floats]:
        outputs: list[Floats] = self._session.run(None, {self._input: batch})
        return outputs

    def describe(self) -> dict[str, Any]:
        import onnxruntime

        return {
            "name": "onnxruntime",
            "version": onnxruntime.__version__,
            "provider": self._session.get_providers()[0],
            "threads": self._target.threads,
        }

    def close(self) -> None:
        self._session = None
