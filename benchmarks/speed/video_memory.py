"""Peak memory of a whole edge-run on ten times a video, as a ratio. It includes labelling and the report.

python benchmarks/speed/video_memory.py --model MODEL --video VIDEO --patch PATCH [--every SECONDS]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import av
import psutil

_TIMES = 10
_SECONDS_BETWEEN_LOOKS = 0.05


def repeated(video: Path, times: int, destination: Path) -> Path:
    """Its packets over and over, with nothing encoded anew."""
    with av.open(str(destination), "w") as copy:
        with av.open(str(video)) as source:
            stream = copy.add_stream_from_template(source.streams.video[0])
            seconds = (source.duration or 0) / av.time_base
        for turn in range(times):
            with av.open(str(video)) as source:
                for packet in source.demux(video=0):
                    if packet.pts is not None and packet.dts is not None and packet.time_base:
                        offset = turn * round(seconds / packet.time_base)
                        packet.pts, packet.dts, packet.stream = (
                            packet.pts + offset,
                            packet.dts + offset,
                            stream,
                        )
                        copy.mux(packet)
    return destination


def peaks_mib(arguments: list[str], folder: Path) -> list[float]:
    """Of the command and its child processes together: before the first record, and from then on."""
    command = [str(Path(sys.executable).with_name("edge-run")), *arguments, "--out", str(folder / "run")]
    environment, peaks = os.environ | {"EDGEPATCH_HOME": str(folder / "store")}, [0.0, 0.0]
    process = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            size = sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
            is_measuring = (folder / "run/records.jsonl").exists()
            peaks[is_measuring] = max(peaks[is_measuring], size / 2**20)
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    if process.returncode:
        sys.exit(f"edge-run ended with code {process.returncode}.")
    return peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--model", "--video", "--patch"):
        parser.add_argument(flag, required=True)
    parser.add_argument("--every")
    options = parser.parse_args()
    shared = ["--model", options.model, "--patch", options.patch]
    shared += ["--every", options.every] if options.every else []
    found = []
    for times in (1, _TIMES):
        with tempfile.TemporaryDirectory() as scratch:
            video = repeated(Path(options.video), times, Path(scratch, "video.mp4"))
            found.append(peaks := peaks_mib([*shared, "--data", str(video)], Path(scratch)))
            print(f"{times:>2} times: labelling {peaks[0]:.1f} MiB, measuring {peaks[1]:.1f} MiB", flush=True)
    short, long = found
    print(f"ratio: {max(long) / max(short):.3f}; while measuring: {long[1] / short[1]:.3f}")


if __name__ == "__main__":
    main()
