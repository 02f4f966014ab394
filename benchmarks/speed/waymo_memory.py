"""Peak memory of reading ten times the Waymo frames from one made-up file, as a ratio.

python benchmarks/speed/waymo_memory.py [--frames 100] [--frames-per-row-group 50]
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow
from PIL import Image
from pyarrow.parquet import write_table

_FRAME_BYTES = 350_000
_READ = """
import sys, edge_bench.data.get, edge_devices.machine
got = edge_bench.data.get.get_dataset("waymo", source=sys.argv[1], out=sys.argv[1] + "/out")
print(got["usable"], edge_devices.machine.peak_memory_mb())
"""


def write_segment(root: Path, frames: int, per_row_group: int) -> None:
    picture = io.BytesIO()
    Image.new("RGB", (64, 64)).save(picture, "JPEG")
    keys = {
        "key.segment_context_name": ["segment"] * frames,
        "key.frame_timestamp_micros": list(range(frames)),
        "key.camera_name": [1] * frames,
    }
    box = {"type": 2, "box.center.x": 32.0, "box.center.y": 32.0, "box.size.x": 20.0, "box.size.y": 40.0}
    images = [picture.getvalue() + os.urandom(_FRAME_BYTES) for _ in range(frames)]
    components: dict[str, dict[str, object]] = {
        "camera_image": {"[CameraImageComponent].image": images},
        "camera_box": {f"[CameraBoxComponent].{name}": [value] * frames for name, value in box.items()},
        "stats": {"[StatsComponent].time_of_day": ["Day"] * frames},
    }
    for name, columns in components.items():
        (root / name).mkdir()
        write_table(pyarrow.table(keys | columns), root / name / "a.parquet", row_group_size=per_row_group)


def peak_memory(frames: int, per_row_group: int) -> float:
    with tempfile.TemporaryDirectory() as root:
        write_segment(Path(root), frames, per_row_group)
        kept, peak = map(float, subprocess.check_output([sys.executable, "-c", _READ, root]).split())
    print(f"{kept:>6.0f} frames, {frames * _FRAME_BYTES / 1e6:.0f} MB: {peak:.1f} MiB")
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=100, help="the smaller count")
    parser.add_argument("--frames-per-row-group", type=int, default=50)
    options = parser.parse_args()
    few, many = (peak_memory(n, options.frames_per_row_group) for n in (options.frames, 10 * options.frames))
    print(f"ratio: {many / few:.3f}")


if __name__ == "__main__":
    main()
