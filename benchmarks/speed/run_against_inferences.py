"""A whole edge-run, from its start to its report, against a bare loop of the same inferences.

python benchmarks/speed/run_against_inferences.py --model YOLO.onnx --data DATA --patch PATCH

With one patch, each image gives four frames. The bare loop makes as many `session.run` calls on tensors that
are ready, with the same threads and session options. One inference is also printed as each side timed it,
which shows whether the run disturbs its own measurement.

--inference-ms stands in for an accelerator. It replaces the network with a convolution that takes about that
long, and that gives the real network's outputs for one frame, so that all around it costs what it did.

The runner leaves three savings out on purpose. Reading the next image during an inference would slow the
frame that is being timed. Starting the build's process early would spoil the readings of idle power and
memory. Decoding JPEG at a reduced size would change the pixels.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from pairs import command, in_turn, seconds_of, seconds_of_command
from quick_model import write_quick_model

from edge_devices.machine import usable_cores
from edge_runner.core.protocol import Staging
from edge_runner.datasets.selection import load_datasets
from edge_runner.loading.sources import resolve_source
from edge_runner.pipeline.patches import load_patch
from edge_runner.pipeline.scenes import SceneBuilder
from edge_runner.runtimes.onnx import to_batch
from edge_runner.runtimes.onnx_session import CPU_PROVIDER, open_session

# The bare loop goes round this many images, which keeps its tensors small and in the caches.
_DISTINCT_IMAGES = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--model", "--data", "--patch"):
        parser.add_argument(flag, type=Path, required=True)
    parser.add_argument("--images", type=int, default=500)
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--inference-ms", type=float)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        compare(options, Path(scratch))


def compare(options: argparse.Namespace, scratch: Path) -> None:
    size = resolve_source(options.model).model.frame_size
    builder = SceneBuilder(size, Staging(), {"p": load_patch(options.patch).pixels})
    batches = [
        to_batch(frame.pixels)
        for sample in load_datasets(options.data, "all", limit=_DISTINCT_IMAGES)[0].samples
        for frame in builder.stage(sample, builder.load(sample), builder.treatments).values()
    ]
    if options.inference_ms:
        quick = scratch / options.model.name
        write_quick_model(options.model, batches[0], options.inference_ms, options.threads, quick)
        options.model = quick
    frames = options.images * len(builder.treatments)
    session = open_session(options.model, CPU_PROVIDER, options.threads)
    name = session.get_inputs()[0].name
    recorded: list[float] = []
    bare: list[float] = []
    within_run: list[float] = []

    def infer(index: int) -> float:
        return seconds_of(lambda: session.run(None, {name: batches[index % len(batches)]}))

    def inferences(_: int) -> float:
        for index in range(5):
            infer(index)
        times = list(map(infer, range(frames)))
        bare.append(1000 * statistics.median(times))
        return sum(times)

    def whole_run(_: int) -> float:
        flags = [f"--{flag}={getattr(options, flag)}" for flag in ("model", "data", "patch", "threads")]
        with tempfile.TemporaryDirectory() as out:
            line = command("edge-run", *flags, "--split", "all", "--limit", options.images, "--out", out)
            seconds = seconds_of_command(line)
            (run,) = json.loads(Path(out, "summary.json").read_text())["runs"]
        if run["latency_ms"]["samples"] != frames:
            sys.exit(f"The dataset has {run['images']} usable images, not {options.images}. Lower --images.")
        inference = run["latency_ms"]["stages"]["inference"]
        recorded.append(inference["p50"])
        within_run.append(1000 * seconds / (frames * inference["mean"]))
        return seconds

    in_turn({"edge-run": whole_run, f"{frames} inferences": inferences}, options.rounds)
    inside, alone = statistics.median(recorded), statistics.median(bare)
    print(f"one inference: {inside:.2f} ms as recorded, {alone:.2f} ms in the bare loop")
    # This one does not move when the machine's speed drifts between the two sides.
    print(f"median ratio to the inferences that the run itself timed: {statistics.median(within_run):.3f}")


if __name__ == "__main__":
    main()
