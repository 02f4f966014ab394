"""Opens ONNX Runtime sessions on exactly the provider that was asked for."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from edge_runner.errors import InputError, first_line

CPU_PROVIDER = "CPUExecutionProvider"


def open_session(path: Path, provider: str, threads: int, *, optimise: bool = True) -> Any:
    if find_spec("onnxruntime") is None:
        raise InputError(
            "ONNX Runtime is not installed. On a Jetson, install NVIDIA's onnxruntime-gpu wheel for your "
            "JetPack; elsewhere run: pip install onnxruntime"
        )
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Idle threads would spin between frames and take the cores from the process that makes the next one.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    no_provider = InputError(
        f"ONNX Runtime cannot use {provider} here, and a run on the CPU would not be what you asked for. "
        "Install onnxruntime-gpu with matching CUDA libraries, or pass --device cpu."
    )
    if provider not in onnxruntime.get_available_providers():
        raise no_provider
    try:
        session = onnxruntime.InferenceSession(str(path), options, [provider], enable_fallback=False)
    except Exception as error:  # Its exceptions have no base class of their own.
        raise InputError(
            f"{path} is cut off, damaged or not an ONNX model that this ONNX Runtime can run "
            f"({first_line(error)}). Copy or export it again."
        ) from error
    if session.get_providers()[0] != provider:
        raise no_provider
    return session


def input_dtype(session: Any) -> str:
    return "float16" if session.get_inputs()[0].type == "tensor(float16)" else "float32"
