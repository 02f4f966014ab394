"""Searches for a patch through the runtimes that ship. It loads no torch, so it also runs on a board."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from edge_runner.loading import Source
from edge_runner.pipeline import Provenance
from edge_runner.runtimes import ComputeDevice, IsolatedRuntime
from host_trainer.attacks.queries import QueriedBuild
from host_trainer.attacks.recipe import Budget
from host_trainer.attacks.search import PatchSearch
from host_trainer.training.held_out import HeldOutMonitor
from host_trainer.training.job import Job, check_has_frames
from host_trainer.training.loop import run_steps
from host_trainer.victims.attacked import Attacked, check_distinct, check_is_sound


def searched_builds(sources: Sequence[Source]) -> list[Attacked]:
    for source in sources:
        check_is_sound(source)
    return check_distinct([Attacked(source.as_given or source.torch_build) for source in sources])


def run_search(job: Job, budget: Budget, device: ComputeDevice) -> Provenance:
    with job.locked(), ExitStack() as opened:
        checkpoint, storage = job.earlier_checkpoint(), job.storage()
        banks = job.frames(job.training, storage)
        check_has_frames(banks[0])
        runtimes = [
            opened.enter_context(IsolatedRuntime(each.build, device.for_build(each.build)))
            for each in job.attacked
        ]
        models = [attacked.model for attacked in job.attacked]
        builds = [QueriedBuild(*each, job.recipe) for each in zip(runtimes, models, banks, strict=True)]
        attack = PatchSearch(builds, job.recipe, [start.pixels for start in job.starts])
        if checkpoint:
            job.resume(attack, checkpoint, budget, budget.amount)
        unseen = zip(runtimes, job.attacked, job.frames(job.held_out, storage), strict=True)
        monitors = [HeldOutMonitor(*each, job.recipe) for each in unseen]
        save = partial(job.save_checkpoint, attack)
        held_out = run_steps(attack, monitors, budget.amount, save, "Searching")
        return job.save_patch(attack, banks[0].samples, held_out)
