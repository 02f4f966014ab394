"""Peak memory of a whole edge-run on ten times the images, as a ratio.

python benchmarks/speed/runner_memory.py --model MODEL --data DATA --patch PATCH [--images 50]
"""

import argparse
import json
import subprocess
import sys
import tempfile

# The command's own process reads its peak last, after the report is written.
_RUN = """
import json, sys, edge_runner, edge_devices.machine
(run,) = edge_runner.measure(**json.loads(sys.argv[1]))["runs"]
print(json.dumps([run["images"], edge_devices.machine.peak_memory_mb(), run["peak_memory_mb"]]))
"""


def peak_memory(options: dict[str, str], images: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        request = json.dumps({**options, "split": "all", "limit": images, "out": out})
        measured, command, runtime = json.loads(
            subprocess.check_output([sys.executable, "-c", _RUN, request])
        )
    if measured != images:
        sys.exit(f"The dataset has {measured} usable images, not {images}. Lower --images.")
    print(f"{images:>6} images: command {command:.1f} MiB + runtime {runtime:.1f} MiB")
    return float(command + runtime)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--model", "--data", "--patch"):
        parser.add_argument(flag, required=True)
    parser.add_argument("--images", type=int, default=50, help="the smaller count")
    options = vars(parser.parse_args())
    images = options.pop("images")
    few, many = (peak_memory(options, count) for count in (images, 10 * images))
    print(f"ratio: {many / few:.3f}")


if __name__ == "__main__":
    main()
