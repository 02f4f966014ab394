"""Measures a build on the device and on the CPU, and compares every count."""

import math
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import torch

from edge_bench.demo import PATCHES
from edge_export import export_build
from edge_runner import EdgePatchError, measure
from edge_runner.models.builds import TORCH
from edge_runner.runtimes.onnx_session import CUDA_PROVIDER, TENSORRT_PROVIDER, available_providers
from gpu_check.running import FAILED
from gpu_check.settings import Findings, Settings, UnavailableError

COUNTS = (
    *("images", "clean_found", "gray_found", "gray_hits", "hidden", "lost", "misses", "ghosts"),
    *("noise_hidden", "noise_lost", "noise_misses", "clean_ghosts", "gray_ghosts"),
)
# Rounding can move a score across γ. As a share of the images, or of a count that is larger.
_TOLERANCE = {"fp32": 0.01, "fp16": 0.03, "int8": 0.05}
_PROVIDER_OF = {"onnxruntime": CUDA_PROVIDER, "onnxruntime-tensorrt": TENSORRT_PROVIDER}


def compare_counts(on_device: Findings, on_cpu: Findings, precision: str) -> Findings:
    for run in (on_device, on_cpu):
        if run["status"] != "measured":
            return {"fault": f"{run['status']} on {run['device']['profile']}: {run['error']}"}
    counts = {key: {"device": on_device[key], "cpu": on_cpu[key]} for key in COUNTS}
    differing = [key for key in COUNTS if on_device[key] != on_cpu[key]]
    beyond = [
        key
        for key in differing
        if key == "images"
        or abs(on_device[key] - on_cpu[key])
        > math.ceil(_TOLERANCE[precision] * max(on_cpu["images"], on_cpu[key]))
    ]
    fault = f"{', '.join(beyond)} differ from the CPU's" if beyond else None
    if not on_cpu["gray_found"]:
        fault = "nobody is found under gray on the CPU, so equal counts would show nothing"
    return {"fault": fault, "differing": differing, "counts": counts}


def check_runtime(runtime: str, settings: Settings) -> Iterator[Findings]:
    """The CPU's side is always ONNX Runtime. Gives the findings so far after each build."""
    _check_available(runtime, settings.device)
    # ONNX Runtime's CUDA provider has no integer convolutions.
    precisions = {TORCH: ["fp32"], "onnxruntime": ["fp32", "fp16"]}.get(runtime, ["fp32", "fp16", "int8"])
    builds: Findings = {}
    for precision in precisions:
        try:
            builds[precision] = _check_build(runtime, precision, settings)
        except EdgePatchError as error:
            builds[precision] = {"fault": str(error)}
        faults = [f"{name}: {build['fault']}" for name, build in builds.items() if build["fault"]]
        yield {"builds": builds} | ({"status": FAILED, "reason": "; ".join(faults)} if faults else {})


def _check_available(runtime: str, device: str) -> None:
    if device == "cpu":
        if "tensorrt" in runtime:
            raise UnavailableError("TensorRT needs a GPU")
    elif runtime == "tensorrt" and not find_spec("tensorrt"):
        raise UnavailableError("tensorrt is not installed")
    elif runtime in _PROVIDER_OF and _PROVIDER_OF[runtime] not in available_providers():
        raise UnavailableError(f"ONNX Runtime has no {_PROVIDER_OF[runtime]}")


def _check_build(runtime: str, precision: str, settings: Settings) -> Findings:
    work = Path(settings.work)
    build = work / precision
    if precision != "fp32" and not build.exists():
        export_build(settings.model, precision, data=settings.data, out=build, device="jetson-orin")
    # Where training failed, another patch still lets the counts be compared.
    patch = settings.patch if settings.patch.is_file() else PATCHES["decoy"]

    def run(name: str, device: str, runtime: str | None = None, in_torch: bool = False) -> Findings:
        summary = measure(
            settings.model if precision == "fp32" else build,
            device=device,
            runtime=runtime,
            build=TORCH if in_torch else precision,
            patch=patch,
            data=settings.data,
            split="all",
            limit=settings.images,
            # This heeds OMP_NUM_THREADS. On a busy machine, a thread for each core takes many times as long.
            threads=torch.get_num_threads(),
            out=work / f"run-{name}-{precision}",
        )
        return dict(summary["runs"][0])

    flag = {TORCH: None, "onnxruntime": "onnxruntime-cuda"}.get(runtime, runtime)
    on_device = run(runtime, settings.device, None if settings.device == "cpu" else flag, runtime == TORCH)
    return {
        **compare_counts(on_device, run("reference", "cpu"), precision),
        "patch": patch.name,
        **{key: on_device[key] for key in ("runtime", "device_parity", "peak_memory_mb", "latency_ms")},
    }
