"""Opens ONNX Runtime sessions on exactly the provider that was asked for."""

import os
import re
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from edge_runner.core.errors import InputError, first_line
from edge_runner.models.spec import mask_shape
from edge_runner.runtimes import gpu_libraries

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
TENSORRT_PROVIDER = "TensorrtExecutionProvider"


class ProviderError(InputError):
    """A GPU provider cannot be used, and the model's file is not to blame."""

    def __str__(self) -> str:
        return (
            f"{self.cause}, and a run on the CPU would not be what you asked for. To fix it: {self.remedy}. "
            "Or pass --device cpu."
        )


def available_providers() -> list[str]:
    if find_spec("onnxruntime") is None:
        return []
    import onnxruntime

    return list(onnxruntime.get_available_providers())


def open_session(
    path: Path,
    provider: str,
    threads: int,
    *,
    optimise: bool = True,
    provider_options: dict[str, str] | None = None,
    profile_in: Path | None = None,
    save_optimised: Path | None = None,
) -> Any:
    if find_spec("onnxruntime") is None:
        raise InputError(
            "ONNX Runtime is not installed. On a Jetson, `edge-run --doctor` says where to get it; "
            "elsewhere run: pip install onnxruntime"
        )
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Idle threads would spin between frames and take the cores from the process that makes the next one.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if save_optimised:
        options.optimized_model_filepath = str(save_optimised)
    if profile_in:
        options.enable_profiling, options.profile_file_prefix = True, str(profile_in / "profile")
    if provider not in available_providers():
        raise ProviderError(f"This ONNX Runtime has no {provider}", gpu_libraries.how_to_get_gpu_providers())
    if provider != CPU_PROVIDER:
        # Otherwise FP32 is computed with 10-bit mantissas. Older builds have no option for it.
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
        gpu_libraries.preload(with_tensorrt=provider == TENSORRT_PROVIDER)
    # What TensorRT cannot take must stay on the GPU.
    providers = [(provider, provider_options or {}), *[(CUDA_PROVIDER, {})] * (provider == TENSORRT_PROVIDER)]
    try:
        session = onnxruntime.InferenceSession(str(path), options, providers, enable_fallback=False)
    except Exception as error:  # Its exceptions have no base class of their own.
        if provider == CPU_PROVIDER:
            raise InputError(
                f"{path} is cut off, damaged or not an ONNX model that this ONNX Runtime can run "
                f"({first_line(error)}). Copy or export it again."
            ) from error
        # Only a file that the CPU refuses too is to blame.
        open_session(path, CPU_PROVIDER, threads, optimise=False)
        # CUDA's own reason follows a C++ signature that fills any first line.
        said = re.search(r"CU\w+ failure [^;]+", str(error))
        raise _provider_error(provider, said[0].strip() if said else first_line(error)) from error
    if session.get_providers()[0] != provider:
        raise _provider_error(provider, "it gave the model to another provider")
    session.disable_fallback()
    return session


def _provider_error(provider: str, reason: str) -> ProviderError:
    if library := gpu_libraries.missing_library(gpu_libraries.provider_load_error(provider)):
        return ProviderError(
            f"ONNX Runtime's {provider} cannot find {library}", gpu_libraries.how_to_get(library)
        )
    return ProviderError(
        f"ONNX Runtime cannot start {provider} ({reason})",
        "check that the driver is new enough for this CUDA, and that the GPU is visible and has memory free",
    )


def input_dtype(session: Any) -> str:
    return _dtype(session.get_inputs()[0])


def image_feed(session: Any) -> Callable[[Any], dict[str, Any]]:
    """Makes all that the session takes from one preprocessed frame."""
    (image, *masks), dtype = session.get_inputs(), input_dtype(session)

    def feed(batch: Any) -> dict[str, Any]:
        ones = {mask.name: np.ones(mask_shape(mask.shape, batch.shape), _dtype(mask)) for mask in masks}
        return {image.name: batch.astype(dtype, copy=False), **ones}

    return feed


def _dtype(declared: Any) -> str:
    name = str(declared.type).removeprefix("tensor(").removesuffix(")")
    return "float32" if name == "float" else name
