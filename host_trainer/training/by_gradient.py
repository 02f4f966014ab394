"""Trains a patch through PyTorch's copy of its victims, on one rank or several."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import cast

import torch

from edge_runner.core import InputError, log
from edge_runner.models import TORCH, read_reply
from edge_runner.pipeline import Provenance
from edge_runner.runtimes import Runtime, open_runtime, resolve_device
from host_trainer.attacks.gradients import is_out_of_memory
from host_trainer.attacks.objectives import check_scenes
from host_trainer.attacks.optimiser import PatchOptimiser
from host_trainer.attacks.queries import QueriedBuild
from host_trainer.attacks.ranks import Ranks
from host_trainer.attacks.recipe import Budget
from host_trainer.attacks.sampling import found_shares
from host_trainer.pipeline.frames import FrameBank
from host_trainer.pipeline.tf32 import without_tf32
from host_trainer.runtimes.runtime import runtime_of
from host_trainer.training.checkpoint import Checkpoint
from host_trainer.training.held_out import HeldOutMonitor
from host_trainer.training.job import Job, check_has_frames
from host_trainer.training.loop import follow_steps, run_steps
from host_trainer.training.tuning import Tuning
from host_trainer.victims.attacked import Attacked
from host_trainer.victims.loading import Victim, load_attacked, torch_device
from host_trainer.victims.vlm import Vlm

_FRAMES_TRIED_FOR_WORDING = 4


def run_job(job: Job, budget: Budget, tuning: Tuning, device_name: str, ranks: Ranks) -> Provenance:
    device = torch_device(device_name)
    for attacked in job.attacked:
        tuning.check(attacked)
        for dataset in job.training:
            check_scenes(attacked.model, dataset.samples)
    with ranks.joined(device), computing_for(job.attacked, device), ExitStack() as opened:

        def claim() -> Checkpoint | None:
            opened.enter_context(job.locked())
            return job.earlier_checkpoint()

        checkpoint = ranks.on_first(claim)
        return _train(job.resumed_from(checkpoint), budget, tuning, checkpoint, device, ranks, opened)


@contextmanager
def computing_for(victims: Sequence[Attacked], device: torch.device) -> Iterator[None]:
    # TF32's own rounding would move values across a build's.
    with without_tf32() if any(attacked.record.build_sha256 for attacked in victims) else nullcontext():
        try:
            yield
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise InputError(f"{device} has too little memory. Free some, or give fewer models.") from error


def ready_for_training(
    victim: Victim, queried: QueriedBuild | None, tuning: Tuning, device: torch.device, ranks: Ranks
) -> None:
    """Only the first rank has the build to ask."""
    if isinstance(victim, Vlm) and victim.model.writes_boxes:
        own = _own_wording(victim, queried.runtime, queried.frames) if queried else None
        victim.wording = ranks.gathered(own)[0]
    tuning.apply(victim, device)


def _train(
    job: Job,
    budget: Budget,
    tuning: Tuning,
    checkpoint: Checkpoint | None,
    device: torch.device,
    ranks: Ranks,
    opened: ExitStack,
) -> Provenance:
    storage = job.storage()
    victims = [load_attacked(attacked, device) for attacked in job.attacked]
    banks = dict(zip(victims, job.frames(job.training, storage), strict=True))
    frames = banks[victims[0]]
    ranks.check_agree([job.inputs, budget, len(frames)])
    check_has_frames(frames)
    total = budget.steps(len(frames), job.recipe.batch_size, len(victims))
    builds: list[QueriedBuild] = []
    for attacked, victim in zip(job.attacked, victims, strict=True):
        if ranks.is_first:
            runtime = _real_runtime(attacked, victim, device, opened)
            builds.append(QueriedBuild(runtime, attacked.model, banks[victim], job.recipe))
        ready_for_training(victim, builds[-1] if builds else None, tuning, device, ranks)
    needs_shares = job.recipe.objective == "hide" and not checkpoint
    shares = ranks.on_first(partial(found_shares, builds)) if needs_shares else None
    attack = PatchOptimiser(banks, job.recipe, device, ranks, shares, job.start)
    attack.check_gradient()
    if checkpoint:
        job.resume(attack, checkpoint, budget, total)
    if not ranks.is_first:
        follow_steps(attack, total)
        return cast(Provenance, ranks.gathered(None)[0])
    unseen = zip(
        (build.runtime for build in builds), job.attacked, job.frames(job.held_out, storage), strict=True
    )
    monitors = [HeldOutMonitor(*each, job.recipe) for each in unseen]
    held_out = run_steps(attack, monitors, total, partial(job.save_checkpoint, attack))
    details = {"autocast": "bf16"} if tuning.autocast else {}
    return ranks.gathered(job.save_patch(attack, frames.samples, held_out, **details))[0]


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
