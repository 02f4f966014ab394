"""For the scripts that time training: the trainer's own step, and rounds that take their parts in turn."""

import argparse
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch

from edge_runner.datasets.samples import Sample
from edge_runner.datasets.selection import load_datasets
from edge_runner.loading.sources import resolve_source
from host_trainer.attacks.optimiser import PatchOptimiser
from host_trainer.attacks.ranks import Ranks
from host_trainer.attacks.recipe import make_recipe
from host_trainer.pipeline.frames import FrameBank, FrameStorage
from host_trainer.training.tuning import Tuning, use_channels_last
from host_trainer.victims.attacked import attacked_builds
from host_trainer.victims.base import Detector
from host_trainer.victims.loading import load_attacked, torch_device

_DEFAULT_TUNING = Tuning()


@dataclass(frozen=True)
class Training:
    victim: Detector
    frames: FrameBank
    optimiser: PatchOptimiser

    @property
    def device(self) -> torch.device:
        return self.optimiser.patch.device

    def step(self) -> None:
        self.optimiser.step()
        self.optimiser.checked_loss()


def new_parser(description: str | None, rounds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=rounds)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with OMP_NUM_THREADS=1")
    return parser


def whole_batches(options: argparse.Namespace, most: int) -> Sequence[Sample]:
    samples = load_datasets(options.data, "train", limit=most)[0].samples
    if len(samples) < options.batch_size:
        raise SystemExit(f"The train split has only {len(samples)} images. Lower --batch-size.")
    return samples[: len(samples) - len(samples) % options.batch_size]


def start_training(
    options: argparse.Namespace,
    samples: Sequence[Sample],
    storage: FrameStorage | None = None,
    tuning: Tuning | None = _DEFAULT_TUNING,
) -> Training:
    """As edge-train sets up the paper's recipe. Without a tuning, the gradient reaches the whole frame."""
    recipe = make_recipe("suppress", batch_size=options.batch_size)
    (attacked,) = attacked_builds([resolve_source(options.model)])
    device = torch_device(options.device)
    victim = load_attacked(attacked, device)
    if not isinstance(victim, Detector):
        raise SystemExit("Give a detector as --model.")
    if tuning:
        tuning.apply(victim, device)
    else:
        use_channels_last(victim)
    frames = FrameBank(samples, victim.model.frame_size, recipe.resize, storage, victim.model.pad)
    optimiser = PatchOptimiser({victim: frames}, recipe, device, Ranks())
    return Training(victim, frames, optimiser)


def time_in_turn(options: argparse.Namespace, steps: Mapping[str, Callable[[], object]]) -> list[list[float]]:
    """Each step's seconds in every round, after one to warm up."""
    clock = time.process_time if options.cpu_time else time.perf_counter
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(options.rounds + 1):
        for name, step in steps.items():
            started = clock()
            step()
            if options.device.startswith("cuda"):
                torch.cuda.synchronize(options.device)
            seconds[name].append(clock() - started)
    for name, times in seconds.items():
        print(f"{name}: {options.batch_size / statistics.median(times[1:]):.1f} images a second")
    return [times[1:] for times in seconds.values()]


def median_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(numerators, denominators, strict=True))
