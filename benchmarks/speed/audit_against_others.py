"""An audit's worst case, against the paper's recipe at 20 epochs and ART's patch attack in the same time.

pip install ".[peers]"
python benchmarks/speed/audit_against_others.py --model YOLO.onnx --data DATA --work FOLDER

Each of the three is kept in the work folder, and is not made again. ART is told where each person stands.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
from trained_patches import trained
from training_against_art import ART_SCALE, art_attack, as_images, converted
from training_steps import new_parser, start_training

from edge_bench import audit_model
from edge_runner import measure
from edge_runner.datasets import load_datasets
from edge_runner.pipeline import Patch, save_patch
from edge_runner.results import HIDDEN, SUMMARY, Metrics, load_run, patch_of, percent

_BUILDS = ["fp32", "int8"]
# That of the audits of `edge-bench harden`, so that one audit serves both.
_SEED = 1
_IMAGES_BETWEEN_LOOKS_AT_THE_CLOCK = 64


def art_patch(options: argparse.Namespace, path: Path) -> None:
    started, random, passes = time.monotonic(), np.random.default_rng(0), 0
    training = start_training(options, load_datasets(options.data, "train")[0].samples)
    attack = art_attack(converted(options.model), training, options.batch_size)
    size = np.array(training.victim.model.frame_size)
    # ART keeps the whole patch inside the frame.
    border = int(max(ART_SCALE) * size.min() / 2) + 2
    while time.monotonic() - started < 60 * options.minutes:
        chosen = random.permutation(len(training.frames))[:_IMAGES_BETWEEN_LOOKS_AT_THE_CLOCK]
        centres = np.zeros((len(chosen), *size[::-1]), bool)
        for mask, index in zip(centres, chosen, strict=True):
            corners = np.reshape(training.frames.scenes[index].targets[0].box, (2, 2))
            x, y = corners.mean(axis=0).clip(border, size - border).astype(int)
            mask[y, x] = True
        nobody = np.tile(np.array([0, 1], np.float32), (len(chosen), 1))
        patch, _ = attack.generate(as_images(training, chosen), nobody, mask=centres)
        passes += len(chosen)
    print(f"ART made {passes:,} image passes.")
    save_patch(path, Patch(np.rint(255 * patch.transpose(1, 2, 0)).astype(np.uint8)))


def show(name: str, build: str, metrics: Metrics) -> None:
    rate = HIDDEN.of(metrics)
    bounds = " to ".join(map(percent, rate.bounds)) if rate else ""
    counts = "hidden {hidden} ({0}), lost {lost} of {gray_found}".format(bounds, **metrics)
    print(f"{build}, {name}: {counts}")


def main() -> None:
    parser = new_parser(__doc__, rounds=1)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--minutes", type=int, default=10)
    options = parser.parse_args()
    audit, paper, art = (options.work / name for name in ("audit", "paper.png", "art.png"))
    if not (audit / SUMMARY).exists():
        started, budget = time.monotonic(), f"{options.minutes}m"
        task: dict[str, Any] = {"build": _BUILDS, "targets": "single", "seed": _SEED}
        audit_model(options.model, options.data, **task, budget=budget, out=audit)
        print(f"The audit took {(time.monotonic() - started) / 60 / options.minutes:.3f} of its budget.")
    if not art.exists():
        art_patch(options, art)
    trained(paper, options.model, options.data, epochs=20)
    summary = load_run(audit).summary
    rivals = measure(options.model, data=options.data, build=_BUILDS, patch=[paper, art])
    for case in summary["worst_case"]:
        show("the audit's worst case", case["build"], case)
    for run in (*summary["runs"], *rivals["runs"]):
        show(patch_of(run)["name"], run["build"], run)


if __name__ == "__main__":
    main()
