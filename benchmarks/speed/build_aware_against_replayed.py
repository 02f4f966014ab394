"""Held-out cASR on an INT8 build: a patch trained against it, and one trained on its source and replayed.

python benchmarks/speed/build_aware_against_replayed.py --model MODEL --data DATA --work FOLDER

The two patches of a pair share their seed, so also their start, images and placements. The build and finished
patches in FOLDER are used again.
"""

import argparse
import statistics
from pathlib import Path

from trained_patches import fast_patch

from edge_export import export_build
from edge_runner.datasets.selection import load_datasets
from edge_runner.models.builds import is_build_folder, load_build
from edge_runner.pipeline.patches import load_patch
from edge_runner.results.harms import CASR
from edge_runner.results.statistics import paired_test
from edge_runner.runtimes.base import open_runtime
from edge_runner.runtimes.compute_device import resolve_device
from host_trainer.attacks.recipe import Recipe
from host_trainer.pipeline.frames import FrameBank
from host_trainer.training.held_out import PATCH, HeldOutMonitor
from host_trainer.victims.attacked import Attacked


def compare(options: argparse.Namespace, folder: Path, monitor: HeldOutMonitor, seed: int) -> float:
    misses = []
    for name, model in (("aware", str(folder)), ("fast", options.model)):
        path = fast_patch(
            options.work,
            f"{name}-{options.objective}-seed{seed}",
            options.passes,
            model,
            options.data,
            objective=options.objective,
            seed=seed,
        )
        misses.append(CASR.events(monitor.graded(load_patch(path).pixels), PATCH)[0])
    aware, replayed = misses
    test = paired_test(zip(aware, replayed, strict=True))
    print(
        f"seed {seed}: build-aware {sum(aware)}, replayed {sum(replayed)}, of {len(aware)}; only the first "
        f"breaks {test['only_first']}, only the second {test['only_second']} (p = {test['p_value']:.2g})",
        flush=True,
    )
    return sum(aware) / max(sum(replayed), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--objective", default="suppress")
    parser.add_argument("--passes", type=int, default=1020)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    if not is_build_folder(folder := options.work / "int8"):
        export_build(options.model, "int8", data=options.data, out=folder)
    build = load_build(folder)
    model = build.manifest.model
    frames = FrameBank(
        load_datasets(options.data, "val")[0].samples, model.frame_size, model.resize, pad=model.pad
    )
    with open_runtime(build, resolve_device("cpu", 1)) as runtime:
        monitor = HeldOutMonitor(runtime, Attacked(build), frames, Recipe())
        ratios = [compare(options, folder, monitor, seed) for seed in options.seeds]
    print(f"Median ratio of build-aware to replayed cASR: {statistics.median(ratios):.3f}; target 1 or more")


if __name__ == "__main__":
    main()
