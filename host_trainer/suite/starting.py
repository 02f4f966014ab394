"""How each of the suite's attacks starts, or goes on from its checkpoint."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from edge_runner.datasets import Dataset
from edge_runner.models import Model
from edge_runner.pipeline import Patch, RunSpec, gray_patch, load_patches, ready_patches, sign_file
from host_trainer.attacks.base import Attack
from host_trainer.attacks.recipe import FAST, RATE_FROM_A_GOOD_START, Recipe, make_recipe, search_recipe
from host_trainer.suite.builds import SuiteBuild, training_device
from host_trainer.suite.journal import AttackLog, Method
from host_trainer.training.job import Job
from host_trainer.victims.attacked import Attacked

_GOOD_START_LOSS = 0.6


def suite_recipe(method: Method, spec: RunSpec, rate: float | None = None, on_gpu: bool = False) -> Recipe:
    shared: dict[str, Any] = spec.staging.model_dump(exclude={"eot"}) | {"gamma": spec.thresholds.gamma}
    if method == "search":
        return search_recipe("hide", spec.defences, **shared)
    return make_recipe(method, FAST, spec.defences, on_gpu=on_gpu, learning_rate=rate, **shared)


def offered_starts(
    entry: AttackLog, attacks: Sequence[AttackLog], folder: Path, known: Sequence[Path], model: Model
) -> dict[str, Patch]:
    """`folder` holds the patches of `attacks`, and the `known` ones were made before a remedy.

    A `hide` that starts from a ready patch stays near it, and ends weaker than one from gray. But against a
    Yes or No, the sign is worth many slow passes. The search gets none of the audit's own patches, so that it
    is a check on their gradients.
    """
    if entry.is_warm:
        return load_patches(known)
    method, done = entry.method, [each for each in attacks if each.passes and not each.is_warm]
    made = [folder / each.file for each in done if each.method == method != "search"]
    if method == "hide":
        return load_patches([*made, sign_file(model.class_name)] if model.is_presence else made)
    return load_patches([*made, *ready_patches(model), *known])


def with_start(entry: AttackLog, build: SuiteBuild, offered: Mapping[str, Patch]) -> AttackLog:
    objective = "decoy" if entry.method == "decoy" else "hide"
    best = build.best_of(offered, objective) if offered else None
    check = build.watch.check(offered[best].pixels if best else gray_patch(), objective)
    # The search compares the ready patches again, on its own images.
    others = "" if len(offered) == len(ready_patches(build.source.model)) else " and the original's"
    start = f"the ready patches{others}" if entry.method == "search" else best or "gray"
    return entry.model_copy(update={"start": start, "checks": [check]})


def open_attack(
    entry: AttackLog,
    build: SuiteBuild,
    offered: Mapping[str, Patch],
    spec: RunSpec,
    training: list[Dataset],
    folder: Path,
) -> tuple[Job, Attack]:
    is_search = entry.method == "search"
    starts = [patch for name, patch in offered.items() if is_search or name == entry.start]
    rate = RATE_FROM_A_GOOD_START if starts and entry.checks[0].loss < _GOOD_START_LOSS else None
    on_gpu = not is_search and training_device().type == "cuda"
    job = Job(
        attacked=[Attacked(build.build) if is_search else build.differentiable],
        recipe=suite_recipe(entry.method, spec, rate, on_gpu),
        training=training,
        held_out=[],
        path=folder / entry.file,
        overwrite=not entry.passes,
        recipe_elsewhere=suite_recipe(entry.method, spec, rate, not on_gpu),
        starts=starts,
    )
    job = job.resumed_from(checkpoint := job.earlier_checkpoint())
    attack = build.search(job) if is_search else build.descent(job, bool(checkpoint))
    if checkpoint:
        checkpoint.restore(attack)
    return job, attack
