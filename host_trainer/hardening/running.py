"""Trains a remedy until its budget is spent, with checkpoints, and writes its ONNX file."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import onnx
import torch

from edge_runner.core import (
    InputError,
    log,
    make_folder,
    progress,
    sole_writer,
    tool_versions,
    write_atomically,
)
from edge_runner.models import REMEDY_KEY, Remedy
from host_trainer.attacks.ranks import Ranks
from host_trainer.hardening.base import RemedyTraining
from host_trainer.hardening.fine_tuning import FineTuning
from host_trainer.hardening.guard_training import GuardTraining
from host_trainer.hardening.job import METHOD, RemedyJob
from host_trainer.pipeline.frames import FrameBank, FrameStorage
from host_trainer.suite.budget import AuditBudget
from host_trainer.suite.builds import training_device
from host_trainer.suite.development import set_aside
from host_trainer.training.by_gradient import computing_for
from host_trainer.training.checkpoint import Checkpoint, checkpoint_path, save_checkpoint
from host_trainer.training.job import check_has_frames
from host_trainer.training.loop import SECONDS_BETWEEN_CHECKPOINTS
from host_trainer.training.tuning import Tuning
from host_trainer.victims.attacked import Attacked, attacked_builds
from host_trainer.victims.base import Detector
from host_trainer.victims.loading import load_attacked, torch_device

_MOST_IMAGES_FOR_THE_ALARM = 400


def train_remedy(job: RemedyJob, budget: AuditBudget, ranks: Ranks) -> None:
    """Under torchrun every rank calls it, and the first writes the files."""
    device = torch_device(ranks.device_name(training_device().type))
    attacked = _differentiable(job)
    with ranks.joined(device), computing_for(attacked, device), ExitStack() as opened:

        def claim() -> Checkpoint | None:
            make_folder(job.folder)
            opened.enter_context(sole_writer(job.path.with_name(f".{job.path.name}.lock"), job.path))
            return job.earlier_checkpoint()

        checkpoint = ranks.on_first(claim)
        ranks.check_agree([job.inputs, budget])
        training = _training(job, attacked, device, ranks)
        if checkpoint:
            checkpoint.restore(training)
            log.info("Going on from %s passes of %s.", f"{training.image_passes:,}", checkpoint.path)
        _run_steps(job, training, budget)
        ranks.on_first(lambda: _write(job, training))


def _differentiable(job: RemedyJob) -> list[Attacked]:
    with _or_ready_patches_alone(job):
        if job.source.model.kind == "vlm":
            raise InputError("Training patches against a VLM takes too long.")
        return attacked_builds([job.source])
    return []


@contextmanager
def _or_ready_patches_alone(job: RemedyJob) -> Iterator[None]:
    """A guard can do without the model's gradient."""
    try:
        yield
    except InputError as error:
        if job.kind != "guard":
            raise
        log.warning("The guard learns from variations of the ready patches alone. %s", error.cause)


def _training(
    job: RemedyJob, attacked: Sequence[Attacked], device: torch.device, ranks: Ranks
) -> RemedyTraining:
    model, recipe = job.source.model, job.recipe
    storage = FrameStorage(folder=job.folder if job.folder.is_dir() else None)
    samples = [sample for dataset in job.training for sample in dataset.samples]
    parts = set_aside(samples, _MOST_IMAGES_FOR_THE_ALARM) if job.kind == "guard" else [samples]
    banks = [FrameBank(part, model.frame_size, recipe.resize, storage, model.pad) for part in parts]
    for bank in banks:
        check_has_frames(bank)
    if job.kind == "model":
        return FineTuning(attacked[0].build, banks[0], recipe, device, ranks)
    victim = None
    with _or_ready_patches_alone(job):
        victim = load_attacked(attacked[0], device) if attacked else None
    assert victim is None or isinstance(victim, Detector)
    if victim:
        Tuning().apply(victim, device)
    return GuardTraining(victim, banks[0], banks[1], recipe, device, ranks)


def _run_steps(job: RemedyJob, training: RemedyTraining, budget: AuditBudget) -> None:
    def spent() -> int:
        """By the first rank's clock, so that all stop together."""
        return int(ranks.gathered(training.seconds)[0] if budget.unit == "seconds" else training.image_passes)

    def save() -> None:
        training.check_is_finite()
        if ranks.is_first:
            save_checkpoint(checkpoint_path(job.path), job.inputs, training)

    ranks, saved = training.ranks, time.monotonic()
    started, title = saved - training.seconds, "Training the guard" if job.kind == "guard" else "Fine-tuning"
    with progress(f"{title}, {budget.unit}", budget.amount, min(used := spent(), budget.amount)) as advance:
        while used < budget.amount:
            training.step()
            training.seconds = time.monotonic() - started
            if (used := spent()) >= budget.amount or time.monotonic() - saved > SECONDS_BETWEEN_CHECKPOINTS:
                save()
                saved = time.monotonic()
            advance(min(used, budget.amount), f"{training.pool.finished} patches so far")


def _write(job: RemedyJob, training: RemedyTraining) -> None:
    training.descent.load(averaged=True)
    graph, recipe = training.graph()
    samples = [sample for dataset in job.training for sample in dataset.samples]
    settings = {name: getattr(job.recipe, name) for name in ("resize", "scale", "seed", "gamma")}
    remedy = Remedy(
        kind=job.kind,
        model=job.source.model.name,
        source_sha256=job.source_sha256,
        size=training.size,
        recipe={"method": METHOD, **settings, **recipe},
        datasets=[dataset.info.name for dataset in job.training],
        training_images=len(samples),
        image_passes=training.image_passes,
        tools=tool_versions("torch"),
        marks=sorted({mark for sample in samples for mark in sample.marks()}),
    )
    metadata = {entry.key: entry.value for entry in graph.metadata_props}
    onnx.helper.set_model_props(graph, metadata | {REMEDY_KEY: remedy.model_dump_json()})
    write_atomically(job.path, graph.SerializeToString())
