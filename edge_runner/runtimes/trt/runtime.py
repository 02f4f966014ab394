"""The TensorRT runtime, for ONNX builds and for users' own engines."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edge_runner.core.errors import InputError
from edge_runner.core.files import file_sha256
from edge_runner.core.images import Pixels
from edge_runner.models.builds import Build
from edge_runner.models.heads import Floats
from edge_runner.models.spec import NO_PREPROCESSING, describe_size, input_shape
from edge_runner.runtimes.base import GPU_WARM_UP_FRAMES, TENSORRT, DetectorRuntime
from edge_runner.runtimes.compute_device import ComputeDevice
from edge_runner.runtimes.onnx import to_batch
from edge_runner.runtimes.profiles import uses_gpu
from edge_runner.runtimes.trt.cache import cached_engine, own_engine
from edge_runner.runtimes.trt.cuda import first_gpu
from edge_runner.runtimes.trt.library import tensorrt


class TensorRtRuntime(DetectorRuntime):
    warm_up_frames = GPU_WARM_UP_FRAMES

    def __init__(self, build: Build, device: ComputeDevice) -> None:
        super().__init__(build.manifest.model, build.head)
        if not uses_gpu(device.profile):
            raise InputError(
                f"{build.file()} runs on a GPU, but the device is {device.profile.name}. "
                "Pass --device cuda or a Jetson's name."
            )
        axes, names = self.spec.preprocessing.axes, self.spec.layout.output_names
        if build.manifest.runtime == TENSORRT:
            self._path, self._engine = build.file(), own_engine(build.file(), self.spec.size, axes)
        else:
            self._engine, self._path, self.has_compiled = cached_engine(build, axes)
        self._outputs = list(build.head.outputs) or (names if len(names) > 1 else [])
        self._check_is_the_models_engine()

    def preprocess(self, frame: Pixels) -> Any:
        batch = self._engine.input
        if self.spec.preprocessing == NO_PREPROCESSING:
            np.divide(frame.transpose(2, 0, 1), np.float32(255), out=batch[0], dtype=np.float32)
        else:
            batch[:] = to_batch(frame, self.spec.preprocessing)

    def infer(self, batch: Any) -> Sequence[Floats]:
        outputs = self._engine.run()
        return [outputs[name] for name in self._outputs] or [detection_table(outputs)]

    def _check_is_the_models_engine(self) -> None:
        takes, preprocessing = self._engine.input, self.spec.preprocessing
        shape = input_shape(self.spec.size, axes=preprocessing.axes)
        fits = takes.shape == shape and takes.dtype.kind == ("u" if preprocessing.is_uint8 else "f")
        if not fits or not set(self._outputs) <= set(self._engine.output_names):
            error = InputError(
                f"{self._path} takes {takes.dtype} {takes.shape} and gives "
                f"{', '.join(self._engine.output_names)}, so it is not an engine of {self.model.name} at "
                f"{describe_size(self.spec.size)}.",
                "Build it again from that model's ONNX file.",
            )
            self.close()
            raise error

    def describe(self) -> dict[str, Any]:
        gpu = first_gpu()
        return {
            "name": "tensorrt",
            "version": tensorrt().__version__,
            "gpu": gpu.name,
            "compute_capability": gpu.capability,
            "cuda_graph": self._engine.uses_cuda_graph,
            # Two engines of one graph may use other kernels, so their records are not mixed.
            "engine_sha256": file_sha256(self._path)[:16],
        }

    def close(self) -> None:
        self._engine.close()


def detection_table(outputs: dict[str, Floats]) -> Floats:
    """An engine may list a segmentation model's masks ahead of its boxes."""
    return min(outputs.values(), key=lambda output: output.ndim != 3)
