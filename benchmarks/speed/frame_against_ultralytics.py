"""The stages around an inference: our runtime against Ultralytics' `predict`, on the same ONNX file.

python benchmarks/speed/frame_against_ultralytics.py --model yolo11n.onnx --data DATA

Both sides get the same frames as arrays, run the graph in the same ONNX Runtime, and keep the person boxes.
Each side's time is its whole call, less the inference that it reports. The stages that each side times itself
are printed too.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from pairs import in_turn, seconds_of

from edge_runner.datasets.selection import load_datasets
from edge_runner.loading.sources import resolve_source
from edge_runner.pipeline.compositor import load_frame
from edge_runner.runtimes.compute_device import resolve_device
from edge_runner.runtimes.onnx import OnnxRuntime


def main() -> None:
    # Only now, as importing edge_runner switches off Ultralytics' online checks.
    from ultralytics import YOLO

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--frames", type=int, default=5, help="that each side takes before the other's turn")
    options = parser.parse_args()
    path = options.model
    source = resolve_source(path)
    assert source.as_given
    model, samples = source.model, load_datasets(options.data, "all", limit=options.frames)[0].samples
    frames = [load_frame(sample, model.frame_size, "stretch").pixels for sample in samples]
    bgr_frames = [np.ascontiguousarray(frame[..., ::-1]) for frame in frames]
    ours, theirs = OnnxRuntime(source.as_given, resolve_device("cpu")), YOLO(str(path), task="detect")
    settings = {"imgsz": model.size, "conf": model.threshold, "classes": [model.person_class]}
    stages: dict[str, list[dict[str, float]]] = {"edgepatch": [], "ultralytics": []}

    def our_frame(index: int) -> None:
        stages["edgepatch"].append(ours.predict(frames[index]).timings_ms)

    def their_frame(index: int) -> None:
        (result,) = theirs.predict(bgr_frames[index], device="cpu", verbose=False, **settings)
        stages["ultralytics"].append(result.speed)

    def timer(name: str, predict: Callable[[int], None]) -> Callable[[int], float]:
        def around(index: int) -> float:
            return seconds_of(partial(predict, index)) - stages[name][-1]["inference"] / 1000

        # The median leaves out a turn's first frame, beside which the other's threads may still spin.
        return lambda _: float(np.median([around(index) for index in range(len(frames))]))

    sides = {"edgepatch": our_frame, "ultralytics": their_frame}
    in_turn({name: timer(name, predict) for name, predict in sides.items()}, options.rounds, warm_up=1)
    for name, taken in stages.items():
        medians = (f"{stage} {np.median([each[stage] for each in taken]):.2f}" for stage in taken[0])
        print(f"{name}, ms by its own clock: {', '.join(medians)}")


if __name__ == "__main__":
    main()
