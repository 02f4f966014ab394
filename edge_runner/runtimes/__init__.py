"""Runtimes: a frame goes in, scored boxes come out. They know nothing of attacks or metrics."""

from typing import TYPE_CHECKING

from edge_runner.startup import lazy_exports

if TYPE_CHECKING:
    from .base import TENSORRT, DetectorRuntime, Runtime, open_runtime
    from .chat_template import Turns, system_turns
    from .compute_device import ComputeDevice, check_int8_layout, resolve_device
    from .isolated import IsolatedRuntime
    from .libmtmd import quantize_gguf
    from .onnx import OnnxRuntime, to_batch
    from .onnx_session import CPU_PROVIDER, image_feed, input_dtype, open_session
    from .profiles import AUTO, find_profile, portable_device, uses_gpu
    from .vlm import PROMPT_MARK, Prefix, Trace, Turn, VlmRuntime, check_context, greedy_token, render_marked
else:
    __getattr__ = lazy_exports(__name__)
