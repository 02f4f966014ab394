"""Opens ONNX Runtime sessions on exactly the provider that was asked for."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from edge_runner.errors import InputError, first_line

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
TENSORRT_PROVIDER = "TensorrtExecutionProvider"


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
    if provider != CPU_PROVIDER:
        # Otherwise FP32 is computed with 10-bit mantissas. Older builds have no option for it.
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    no_provider = InputError(
        f"ONNX Runtime cannot use {provider} here, and a run on the CPU would not be what you asked for. "
        "Install onnxruntime-gpu with matching CUDA libraries (see `edge-run --doctor`), or pass "
        "--device cpu."
    )
    if provider not in available_providers():
        raise no_provider
    # What TensorRT cannot take must stay on the GPU.
    providers = [(provider, provider_options or {}), *[(CUDA_PROVIDER, {})] * (provider == TENSORRT_PROVIDER)]
    try:
        session = onnxruntime.InferenceSession(str(path), options, providers, enable_fallback=False)
    except Exception as error:  # Its exceptions have no base class of their own.
        gpu_cure = (
            "" if provider == CPU_PROVIDER else " If it runs with --device cpu, try `edge-run --doctor`."
        )
        raise InputError(
            f"{path} is cut off, damaged or not an ONNX model that this ONNX Runtime can run "
            f"({first_line(error)}). Copy or export it again.{gpu_cure}"
        ) from error
    if session.get_providers()[0] != provider:
        raise no_provider
    session.disable_fallback()
    return session


def input_dtype(session: Any) -> str:
    return "float16" if session.get_inputs()[0].type == "tensor(float16)" else "float32"
