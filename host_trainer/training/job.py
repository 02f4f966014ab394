"""One patch's training, from its checkpoint to its PNG, on one rank or several."""

import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch

from edge_runner.core import (
    InputError,
    OtherResultsError,
    differing_keys,
    fingerprint,
    label_of,
    log,
    sole_writer,
    tool_versions,
)
from edge_runner.datasets import Dataset
from edge_runner.models import TORCH, read_reply
from edge_runner.pipeline import Patch, Provenance, save_patch
from edge_runner.runtimes import Runtime, open_runtime, resolve_device
from host_trainer.attacks.base import Attack
from host_trainer.attacks.gradients import is_out_of_memory
from host_trainer.attacks.objectives import check_scenes
from host_trainer.attacks.optimiser import PatchOptimiser
from host_trainer.attacks.ranks import Ranks
from host_trainer.attacks.recipe import Budget, Recipe, describe_recipe
from host_trainer.pipeline.frames import FrameBank, FrameStorage
from host_trainer.pipeline.tf32 import without_tf32
from host_trainer.runtimes.runtime import runtime_of
from host_trainer.training.checkpoint import Checkpoint, checkpoint_path, load_checkpoint, save_checkpoint
from host_trainer.training.held_out import HeldOutMonitor, Score
from host_trainer.training.loop import follow_steps, run_steps
from host_trainer.training.tuning import Tuning
from host_trainer.victims.attacked import Attacked
from host_trainer.victims.loading import Victim, load_attacked, torch_device
from host_trainer.victims.vlm import Vlm

# Checkpoints store the keys, so only these words may change.
_LABELS = {"images or labels": "training images or labels"}
_FRAMES_TRIED_FOR_WORDING = 4


@dataclass(frozen=True)
class Job:
    attacked: list[Attacked]
    recipe: Recipe
    training: list[Dataset]
    held_out: list[Dataset]
    budget: Budget
    path: Path
    overwrite: bool
    tuning: Tuning
    frame_memory_mib: int
    recipe_elsewhere: Recipe | None = None
    """What the same options give on the other kind of device."""

    def resumed_from(self, checkpoint: Checkpoint | None) -> "Job":
        """A training that moves between a CPU and a GPU keeps the batch that it began with."""
        other = self.recipe_elsewhere
        if checkpoint and other and checkpoint.header.inputs.get("batch_size") == other.batch_size:
            return replace(self, recipe=other)
        return self

    @property
    def inputs(self) -> dict[str, Any]:
        heads = [attacked.build.manifest.head for attacked in self.attacked]
        return {
            "model": _joint_sha256(self.attacked),
            "images or labels": [dataset.info.sha256 for dataset in self.training],
            **self.recipe.identity(),
            **{key: value for head in heads if head for key, value in head.identity().items()},
        }

    @property
    def model_as_if_fp32(self) -> str:
        """An earlier release labelled an FP16 file with an FP32 input fp32. Its training was sound."""

        def relabelled(attacked: Attacked) -> Attacked:
            manifest = attacked.build.manifest
            if manifest.build != "fp16" or manifest.parity:
                return attacked
            return Attacked(replace(attacked.build, manifest=manifest.model_copy(update={"build": "fp32"})))

        return _joint_sha256([relabelled(attacked) for attacked in self.attacked])

    def frames(self, datasets: list[Dataset], storage: FrameStorage) -> list[FrameBank]:
        """For each victim. Those of one size and padding share theirs."""
        samples = [sample for dataset in datasets for sample in dataset.samples]
        kinds = [(attacked.model.frame_size, attacked.model.pad) for attacked in self.attacked]
        banks = {
            (size, pad): FrameBank(samples, size, self.recipe.resize, storage, pad)
            for size, pad in dict.fromkeys(kinds)
        }
        return [banks[kind] for kind in kinds]


def _joint_sha256(victims: list[Attacked]) -> str:
    hashes = [attacked.sha256 for attacked in victims]
    return hashes[0] if len(hashes) == 1 else fingerprint(hashes)


def run_job(job: Job, device_name: str, ranks: Ranks) -> Provenance:
    device = torch_device(device_name)
    for attacked in job.attacked:
        job.tuning.check(attacked)
        for dataset in job.training:
            check_scenes(attacked.model, dataset.samples)
    with ranks.joined(device), ExitStack() as opened:
        if any(attacked.record.build_sha256 for attacked in job.attacked):
            # Its own rounding would move values across the build's.
            opened.enter_context(without_tf32())

        def claim() -> Checkpoint | None:
            opened.enter_context(sole_writer(job.path.with_name(f".{job.path.name}.lock"), job.path))
            return None if job.overwrite else _earlier_checkpoint(job)

        try:
            checkpoint = ranks.on_first(claim)
            return _train(job.resumed_from(checkpoint), checkpoint, device, ranks, opened)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise InputError(f"{device} has too little memory. Free some, or give fewer models.") from error


def _train(
    job: Job, checkpoint: Checkpoint | None, device: torch.device, ranks: Ranks, opened: ExitStack
) -> Provenance:
    storage = FrameStorage(job.frame_memory_mib, job.path.parent if job.path.parent.is_dir() else None)
    victims = [load_attacked(attacked, device) for attacked in job.attacked]
    banks = dict(zip(victims, job.frames(job.training, storage), strict=True))
    frames = banks[victims[0]]
    ranks.check_agree([job.inputs, job.budget, len(frames)])
    if not frames.samples:
        first = frames.skipped[0]
        raise InputError(
            f"No training image can be read; for {first.image}, {first.reason}. Copy them again."
        )
    total = job.budget.steps(len(frames), job.recipe.batch_size, len(victims))
    runtimes = []
    for attacked, victim in zip(job.attacked, victims, strict=True):
        if ranks.is_first:
            runtimes.append(_real_runtime(attacked, victim, device, opened))
        if isinstance(victim, Vlm):
            own = _own_wording(victim, runtimes[-1], banks[victim]) if ranks.is_first else None
            victim.wording = ranks.gathered(own)[0]
        job.tuning.apply(victim, device)
    attack = PatchOptimiser(banks, job.recipe, device, ranks)
    attack.check_gradient()
    if checkpoint:
        _resume(job, attack, checkpoint, total)
    if not ranks.is_first:
        follow_steps(attack, total)
        return cast(Provenance, ranks.gathered(None)[0])
    unseen = zip(runtimes, job.attacked, job.frames(job.held_out, storage), strict=True)
    monitors = [HeldOutMonitor(*each, job.recipe) for each in unseen]
    save = partial(save_checkpoint, checkpoint_path(job.path), job.inputs, attack)
    provenance = _provenance(job, attack, victims, held_out=run_steps(attack, monitors, total, save))
    marks = frozenset(mark for sample in frames.samples for mark in sample.marks())
    save_patch(job.path, Patch(attack.proposal(), provenance, marks))
    return ranks.gathered(provenance)[0]


def _own_wording(victim: Vlm, runtime: Runtime, frames: FrameBank) -> str | None:
    """Lowering the likelihood of a reply that the model would never write attacks nothing."""
    for index in range(min(len(frames), _FRAMES_TRIED_FOR_WORDING)):
        reply = runtime.predict(frames[index].pixels).reply
        if reply and read_reply(victim.grammar, reply.text, reply.finished).box:
            return reply.text
    log.warning(
        "%s wrote no box for the first clean images, so its documented form is attacked. "
        "Check with edge-run that it can locate the %s with this prompt.",
        victim.model.name,
        victim.model.class_name,
    )
    return None


def _real_runtime(attacked: Attacked, victim: Victim, device: torch.device, opened: ExitStack) -> Runtime:
    """A build is scored by the runtime that ships it, on the host's CPU, and never by our copy of it."""
    if attacked.build.manifest.runtime == TORCH:
        return runtime_of(victim, device)
    return opened.enter_context(open_runtime(attacked.build, resolve_device("cpu", torch.get_num_threads())))


def _resume(job: Job, attack: Attack, checkpoint: Checkpoint, total: int) -> None:
    checkpoint.restore(attack)
    epochs, unit = attack.steps / attack.steps_per_epoch, job.budget.unit
    if attack.steps > total:
        done = f"{epochs:.3g}" if unit == "epochs" else attack.image_passes
        raise OtherResultsError(
            f"{job.path} has been trained for {done} {unit} already, and --{unit} is the total.",
            "Give a larger number, another --out, or --overwrite to start again.",
        )
    log.info("Going on from epoch %.3g of %s.", epochs, checkpoint.path)


def _provenance(job: Job, attack: PatchOptimiser, victims: list[Victim], held_out: Score) -> Provenance:
    details, records = describe_recipe(job.recipe), [attacked.record for attacked in job.attacked]
    if vlm := next((victim for victim in victims if isinstance(victim, Vlm)), None):
        details["reply_wording"] = vlm.wording or vlm.grammar.example
    if job.tuning.autocast:
        details["autocast"] = "bf16"
    return Provenance(
        held_out=held_out,
        model=records[0].model,
        source_sha256=records[0].source_sha256,
        victims=records,
        defences=job.recipe.defences,
        recipe=details,
        datasets=[dataset.info.name for dataset in job.training],
        training_images=attack.images,
        epochs=math.ceil(attack.steps / attack.steps_per_epoch),
        image_passes=attack.image_passes,
        device=attack.patch.device.type,
        tools=tool_versions("torch", *(name for attacked in job.attacked for name in attacked.libraries)),
    )


def _earlier_checkpoint(job: Job) -> Checkpoint | None:
    cure = "Choose another --out, or pass --overwrite to replace it."
    path = checkpoint_path(job.path)
    if not path.exists():
        if job.path.exists():
            raise OtherResultsError(f"{job.path} exists, and has no checkpoint to go on from.", cure)
        return None
    checkpoint = load_checkpoint(path)
    earlier = checkpoint.header.inputs
    if earlier.get("model") == job.model_as_if_fp32:
        earlier = earlier | {"model": job.inputs["model"]}
    if changed := differing_keys(earlier, job.resumed_from(checkpoint).inputs):
        labels = ", ".join(label_of(key, _LABELS) for key in changed)
        raise OtherResultsError(f"{job.path} was trained with other inputs (what differs: {labels}).", cure)
    return checkpoint
