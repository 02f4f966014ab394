"""What the scripts that time one thing against another share."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path


def command(name: str, *arguments: object) -> list[str]:
    return [str(Path(sys.executable).with_name(name)), *map(str, arguments)]


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def seconds_of_command(line: list[str]) -> float:
    start = time.perf_counter()
    done = subprocess.run(line, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def in_turn(pair: Mapping[str, Callable[[int], float]], rounds: int, *, warm_up: int = 0) -> None:
    """Prints the median of the first's time over the second's. Each takes the round and gives seconds."""
    times: dict[str, list[float]] = {name: [] for name in pair}
    for number in range(warm_up + rounds):
        # So that neither always inherits the other's caches and clocks.
        for name in list(pair)[:: -1 if number % 2 else 1]:
            times[name].append(pair[name](number))
    for name, taken in times.items():
        print(f"{name}: {1000 * statistics.median(taken[warm_up:]):,.2f} ms")
    ratios = [first / second for first, second in zip(*times.values(), strict=True)][warm_up:]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"median ratio: {statistics.median(ratios):.3f} ({spread}, {rounds} pairs)")
