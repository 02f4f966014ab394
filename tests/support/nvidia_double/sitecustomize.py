"""Lets a llama.cpp without CUDA claim a GPU. It then computes on the CPU, with its real code."""

import os

if os.environ.get("DOUBLE_LLAMA_OFFLOAD"):
    import llama_cpp

    llama_cpp.llama_supports_gpu_offload = lambda: True
