"""What the present machine is, and how much memory this process has needed."""

import platform
import sys
from pathlib import Path

import psutil

MIB = 2**20
DEVICE_TREE = Path("/proc/device-tree")


def describe_machine() -> dict[str, str | int | None]:
    return {
        "board": board_model(),
        "processor": _proc_field("/proc/cpuinfo", "model name") or platform.processor() or None,
        "architecture": platform.machine(),
        "system": platform.system(),
        "cores": usable_cores(),
        "memory_mb": psutil.virtual_memory().total // MIB,
    }


def board_model() -> str | None:
    return next(iter(_device_tree_strings("model")), None)


def board_socs() -> list[str]:
    """Module and chip ids, such as tegra234. Unlike the model's name, these are the same in every release."""
    return [entry.rpartition(",")[2] for entry in _device_tree_strings("compatible")]


def usable_cores() -> int:
    """Physical cores, less those that `taskset` or a container withholds."""
    cores = psutil.cpu_count(logical=False) or psutil.cpu_count() or 1
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):
        cores = min(cores, len(process.cpu_affinity()))
    return cores


def peak_memory_mb() -> float:
    """The largest resident size that this process has had, in MiB."""
    # On Linux, getrusage would report the parent's peak, which survives exec.
    if high_water_mark := _proc_field("/proc/self/status", "VmHWM"):
        return int(high_water_mark.split()[0]) / 1024
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / MIB
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / MIB if sys.platform == "darwin" else peak / 1024


def _device_tree_strings(name: str) -> list[str]:
    try:
        return [text for text in (DEVICE_TREE / name).read_text(errors="replace").split("\0") if text]
    except OSError:
        return []


def _proc_field(file: str, key: str) -> str | None:
    try:
        lines = Path(file).read_text(errors="replace").splitlines()
    except OSError:
        return None
    for line in lines:
        name, _, value = line.partition(":")
        if name.strip() == key:
            return value.strip()
    return None
