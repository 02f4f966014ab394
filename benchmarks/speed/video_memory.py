"""Peak memory of a whole edge-run on ten times a video, as a ratio: from its file, and from saved labels.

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


def peak_mib(arguments: list[str], store: Path) -> float:
    """Of the command and its child processes together."""
    command = [str(Path(sys.executable).with_name("edge-run")), *arguments]
    environment, peak = os.environ | {"EDGEPATCH_HOME": str(store)}, 0
    process = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(True))))
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    if process.returncode:
        sys.exit(f"edge-run ended with code {process.returncode}.")
    return peak / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--model", "--video", "--patch"):
        parser.add_argument(flag, required=True)
    parser.add_argument("--every")
    options = parser.parse_args()
    shared = ["--model", options.model, "--patch", options.patch]
    shared += ["--every", options.every] if options.every else []
    peaks: dict[str, list[float]] = {"labelling and measuring": [], "measuring": []}
    for times in (1, _TIMES):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            video = repeated(Path(options.video), times, folder / "video.mp4")
            # The second command finds the first one's labels in the store.
            for number, (name, values) in enumerate(peaks.items()):
                values.append(
                    peak_mib([*shared, "--data", str(video), "--out", f"{folder}/{number}"], folder)
                )
                print(f"{times:>2} times the video, {name}: {values[-1]:.1f} MiB", flush=True)
    for name, (short, long) in peaks.items():
        print(f"ratio, {name}: {long / short:.3f}")


if __name__ == "__main__":
    main()
