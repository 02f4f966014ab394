"""NVIDIA's tegrastats, from Xavier's releases to Thor's."""

import re
import subprocess
import threading

from edge_devices.reading import Reading, real_temperatures

_TEMPERATURE = re.compile(r"(?<!\S)([A-Za-z][\w-]*)@(-?\d+(?:\.\d+)?)C")
# The first figure is the present one; those after it are the average and the maximum since the start.
_RAIL = re.compile(r"(?<!\S)([A-Z][A-Z0-9_]*) +(\d+)(?:mW)?/\d+(?:mW)?(?:/\d+(?:mW)?)?(?!\S)")
_CORES = re.compile(r"\bCPU +\[([^\]]*)\]")
_LOAD_AND_CLOCK = r"(?:(\d+)%)?(?:@\[?(\d+(?:,\d+)*))?"
_NOT_CONNECTED = "NC"


def parse_tegrastats(line: str) -> Reading:
    """One line of tegrastats. Whatever the line lacks is None or empty in the reading."""
    listed = _CORES.search(line)
    cores = [_load_and_clock("", core.strip()) for core in listed[1].split(",")] if listed else []
    gpu_load, gpu_mhz = _load_and_clock(r"\bGR3D_FREQ +", line)
    emc_load, emc_mhz = _load_and_clock(r"\bEMC_FREQ +", line)
    ram, swap = (re.search(rf"\b{name} +(\d+)/(\d+)MB", line) for name in ("RAM", "SWAP"))
    return Reading(
        rails_w={name: int(mw) / 1000 for name, mw in _RAIL.findall(line) if name != _NOT_CONNECTED},
        temperatures_c=real_temperatures({zone: float(value) for zone, value in _TEMPERATURE.findall(line)}),
        cpu_load=tuple(load for load, _ in cores),
        cpu_mhz=tuple(clock for _, clock in cores),
        gpu_load=gpu_load,
        gpu_mhz=gpu_mhz,
        emc_load=emc_load,
        emc_mhz=emc_mhz,
        ram_used_mb=int(ram[1]) if ram else None,
        ram_total_mb=int(ram[2]) if ram else None,
        swap_used_mb=int(swap[1]) if swap else None,
    )


def _load_and_clock(label: str, text: str) -> tuple[float | None, float | None]:
    """Of a GPU's several clocks, the highest. One that is powered down reports 0, which is no clock."""
    found = re.search(label + _LOAD_AND_CLOCK, text)
    load, clocks = found.groups() if found else (None, None)
    return int(load) / 100 if load else None, (max(map(int, clocks.split(","))) or None) if clocks else None


class TegrastatsStream:
    """A tegrastats of our own. Its `--stop` is never used, as that would end other people's too."""

    def __init__(self, tool: str, interval_seconds: float) -> None:
        self._latest = Reading()
        self._has_spoken = threading.Event()
        self._process = subprocess.Popen(
            [tool, "--interval", str(round(1000 * interval_seconds))],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            errors="replace",
        )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        self._has_spoken.wait(timeout=3)

    def read(self) -> Reading:
        return self._latest

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._listener.join(timeout=1)

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                if (reading := parse_tegrastats(line)) != Reading():
                    self._latest = reading
                    self._has_spoken.set()
        # Once it has ended, its last line is no longer the present.
        self._latest = Reading()
        self._has_spoken.set()
