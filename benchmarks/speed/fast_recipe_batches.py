"""Hidden, lost and cASR of the fast recipe at several batches and rates, after equal image passes.

python benchmarks/speed/fast_recipe_batches.py --model MODEL --data DATA --work FOLDER --choose 1:0.1 8:0.1
python benchmarks/speed/fast_recipe_batches.py --model MODEL --data DATA --work FOLDER 1:0.1 8:0.1

With --choose, patches train on two thirds of `train` and are scored on the rest, so `val` stays unseen.
Finished patches in FOLDER are used again, so give each model and dataset a folder of its own.

The rate for a batch of 8 was chosen with `--choose --passes 816` and one seed, on YOLOv5n and the COCO
sample. Of 64 people, 1:0.1 hid 33, 8:0.1 hid 36, 8:0.2 hid 37 and 8:0.4 hid 32. The rate of 0.1 is as good
as 0.2, and further from the decline.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from trained_patches import fast_patch, held_out

from edge_runner.datasets.selection import load_datasets
from edge_runner.loading.sources import resolve_source
from host_trainer.attacks.ranks import Ranks
from host_trainer.attacks.recipe import FAST, FAST_PASSES, Budget, Recipe, make_recipe
from host_trainer.training.by_gradient import run_job
from host_trainer.training.held_out import describe_held_out
from host_trainer.training.job import Job
from host_trainer.training.tuning import Tuning
from host_trainer.victims.attacked import attacked_builds


def batch_and_rate(text: str) -> tuple[int, float]:
    batch_size, rate = text.split(":")
    return int(batch_size), float(rate)


def trial_patch(options: argparse.Namespace, name: str, recipe: Recipe, passes: int) -> Path:
    path: Path = options.work / f"trial-{name}-{passes}.png"
    if not path.is_file():
        (train,) = load_datasets(options.data, "train")
        cut = len(train.samples) * 2 // 3
        taught, unseen = (replace(train, samples=part) for part in (train.samples[:cut], train.samples[cut:]))
        attacked, budget = attacked_builds([resolve_source(options.model)]), Budget("passes", passes)
        run_job(Job(attacked, recipe, [taught], [unseen], path), budget, Tuning(), options.device, Ranks())
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("settings", type=batch_and_rate, nargs="+", metavar="BATCH:RATE")
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--choose", action="store_true")
    parser.add_argument("--objective", default="suppress")
    parser.add_argument("--passes", type=int, default=FAST_PASSES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    for batch_size, rate in options.settings:
        name = f"{options.objective}-batch{batch_size}-rate{rate}-seed{options.seed}"
        chosen = {"batch_size": batch_size, "learning_rate": rate, "seed": options.seed}
        if options.choose:
            path = trial_patch(options, name, make_recipe(options.objective, FAST, **chosen), options.passes)
        else:
            given = options.passes, options.model, options.data
            chosen |= {"objective": options.objective, "device": options.device}
            path = fast_patch(options.work, name, *given, **chosen)
        print(f"{name}, {options.passes} passes: {describe_held_out(held_out(path))}", flush=True)


if __name__ == "__main__":
    main()
