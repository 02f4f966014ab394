"""`train_patch`: from a user's options to a patch file. It loads torch only once they are checked."""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from edge_runner.core import (
    Camera,
    InputError,
    ModelTask,
    PathLike,
    PersonClass,
    Resize,
    Targets,
    Thresholds,
    absolute,
    as_list,
    fingerprint,
    slug,
)
from edge_runner.datasets import load_datasets
from edge_runner.loading import Source, patches_folder, resolve_source
from edge_runner.models import Model
from edge_runner.pipeline import Patch, load_patch, ready_patches, with_ready_patches
from edge_runner.runs import check_all_are_used, check_thresholds, selection_for
from edge_runner.runtimes import resolve_device
from host_trainer.attacks.ranks import these_ranks
from host_trainer.attacks.recipe import (
    PAPER,
    SEARCH_QUERIES,
    Budget,
    Recipe,
    make_budget,
    make_recipe,
    search_recipe,
)
from host_trainer.pipeline.frames import DEFAULT_FRAME_MEMORY_MIB
from host_trainer.training.by_search import run_search, searched_builds
from host_trainer.training.job import Job
from host_trainer.victims.attacked import Attacked, attacked_builds, check_trainable

_MAX_HELD_OUT_IMAGES = 128
_OF_GRADIENTS = (
    *("recipe", "start", "epochs", "passes", "batch_size", "learning_rate", "source", "autocast", "compile"),
)


def train_patch(
    model: PathLike | Sequence[PathLike],
    data: PathLike | Sequence[PathLike],
    *,
    out: PathLike | None = None,
    objective: str | None = None,
    recipe: str | None = None,
    start: PathLike | None = None,
    search: bool = False,
    queries: int | None = None,
    epochs: int | None = None,
    passes: int | None = None,
    defence: str | Sequence[str] | None = None,
    source: PathLike | Sequence[PathLike] | None = None,
    seed: int = 0,
    device: str = "cpu",
    batch_size: int | None = None,
    learning_rate: float | None = None,
    patch_size: int | None = None,
    scale: float | None = None,
    camera: Camera = "none",
    gamma: float | None = None,
    resize: Resize | None = None,
    size: int | str | tuple[int, int] | None = None,
    task: ModelTask | None = None,
    prompt: str | None = None,
    system_prompt: str | None = None,
    limit: int | None = None,
    exclude: PathLike | None = None,
    person_class: PersonClass = None,
    target_class: str | int | None = None,
    targets: Targets | None = None,
    every: float | None = None,
    labels_from: PathLike | None = None,
    frame_memory: int = DEFAULT_FRAME_MEMORY_MIB,
    autocast: bool = False,
    compile: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Train a patch on the `train` split, as `edge-train` does with the flags of the same names.

    `model` is a source model or a build, or a list of them for one patch against all.
    A length is the total: with a checkpoint of the same inputs beside `out`, training goes on.
    Under torchrun every rank calls it, and they share each batch.
    Returns the provenance that the PNG carries, plus `path`. Bad input raises `InputError`.
    """
    given = dict(locals())
    _check_fit_the_method(given)
    objective = objective or ("hide" if search or task == "presence" else "suppress")
    recipe_for = partial(
        partial(search_recipe, objective) if search else partial(make_recipe, objective, recipe),
        as_list(defence),
        camera=camera,
        gamma=gamma,
        seed=seed,
        batch_size=batch_size,
        learning_rate=learning_rate,
        patch_size=patch_size,
        scale=scale,
        resize=resize or "stretch",
    )
    on_gpu = device.startswith("cuda") and not search
    settings = recipe_for(on_gpu=on_gpu)
    models = as_list(model)
    if not models:
        raise InputError("Training needs a model. Pass --model.")
    if search:
        budget = Budget("queries", SEARCH_QUERIES if queries is None else queries)
    else:
        has_gpu_batch = on_gpu and batch_size is None
        budget = make_budget(settings, epochs, passes, len(models), has_gpu_batch=has_gpu_batch)
    if frame_memory < 0:
        raise InputError(f"--frame-memory {frame_memory} is not allowed. Give 0 or more MiB.")
    ranks = these_ranks()
    if search and ranks.count > 1:
        raise InputError("--search runs in one process.", "Start it without torchrun.", option="--search")
    device = ranks.device_name(device)
    compute = resolve_device(device) if search else None
    sources = [
        resolve_source(
            each,
            size=size,
            task=task,
            prompt=prompt,
            system_prompt=system_prompt,
            person_class=person_class,
            target_class=target_class,
        )
        for each in models
    ]
    for each in sources:
        check_thresholds(each.model, Thresholds(gamma=gamma), each.as_given)
        if each.model.is_presence and objective == "decoy":
            cause = "A decoy draws false boxes, and --task presence has none."
            raise InputError(cause, "Give --objective hide.", option="--objective")
        if not search:
            check_trainable(each)
    own_resize = resize or _shared(sources, "resize", "--resize")
    _shared(sources, "class_name", "--class")
    starts = [] if start is None else [_load_start(start, sources[0].model)]
    recipe_for = partial(recipe_for, resize=own_resize, start_sha256=starts[0].sha256 if starts else None)
    settings, elsewhere = (recipe_for(on_gpu=flag) for flag in (on_gpu, not on_gpu))
    path = None if out is None else absolute(out)
    if path and (path.suffix.lower() != ".png" or path.is_dir()):
        raise InputError(f"--out {path} must be a .png file, because other formats change the pixels.")
    load = partial(load_datasets, data, **selection_for(sources[0], given))
    training = load("train", limit=limit)
    if not training:
        raise InputError("Training needs images. Pass --data.")
    check_all_are_used(given, training)
    held_out_limit = max(1, min(limit or _MAX_HELD_OUT_IMAGES, _MAX_HELD_OUT_IMAGES // len(training)))
    held_out = load("val", limit=held_out_limit, allow_empty=True)
    if compute:
        attacked, starts = searched_builds(sources), [*map(load_patch, ready_patches(sources[0].model))]
        path = path or _stored_path(attacked, settings, targets)
        job = Job(attacked, settings, training, held_out, path, overwrite, frame_memory, starts=starts)
        return {**run_search(job, budget, compute).model_dump(mode="json"), "path": str(path)}
    if device != "cpu" and find_spec("torch"):
        from host_trainer.victims.loading import torch_device

        # Refused before gigabytes of weights are downloaded.
        torch_device(device)
    attacked = attacked_builds(sources, as_list(source))
    path = path or _stored_path(attacked, settings, targets)
    from host_trainer.training.by_gradient import run_job
    from host_trainer.training.tuning import Tuning

    job = Job(attacked, settings, training, held_out, path, overwrite, frame_memory, elsewhere, starts)
    provenance = run_job(job, budget, Tuning(autocast, compile), device, ranks)
    return {**provenance.model_dump(mode="json"), "path": str(path)}


def _check_fit_the_method(given: Mapping[str, Any]) -> None:
    if not given["search"] and given["queries"] is not None:
        raise InputError("--queries sets the length of a search.", "Add --search.", option="--queries")
    for name in _OF_GRADIENTS if given["search"] else ():
        if given[name] is not None and given[name] is not False:
            flag = f"--{name.replace('_', '-')}"
            remedy = "Drop it. --queries sets the length of a search."
            raise InputError(f"{flag} is for training by gradient, not for --search.", remedy, option=flag)


def _load_start(start: PathLike, model: Model) -> Patch:
    first, *others = with_ready_patches(start, model)
    if others:
        raise InputError(
            f"'{start}' stands for several patches.", "Give one file, or sign.", option="--start"
        )
    return load_patch(absolute(first))


def _shared(sources: list[Source], setting: str, flag: str) -> Any:
    first, *others = values = dict.fromkeys(getattr(source.model, setting) for source in sources)
    if others:
        cause = f"One patch is trained in one way, but these models have {' and '.join(values)}."
        raise InputError(cause, f"Choose with {flag}.", option=flag)
    return first


def _stored_path(attacked: list[Attacked], recipe: Recipe, targets: Targets | None) -> Path:
    """Among the first model's patches, under a name that keeps different attacks apart."""
    first, *others = attacked
    parts = [recipe.objective, *([recipe.name] if recipe.name != PAPER else []), *recipe.defences]
    if recipe.camera != "none":
        parts.append(f"{recipe.camera}-camera")
    if recipe.gamma is not None:
        parts.append(f"gamma-{recipe.gamma:g}")
    if recipe.start_sha256:
        parts.append(f"from-{recipe.start_sha256[:6]}")
    if targets not in (None, "single"):
        parts.append(f"{targets}-targets")
    if first.record.build_sha256:
        parts.append(first.record.build)
    if others:
        parts.append(f"{len(attacked)}-models")
    if others or first.record.build_sha256 or first.model.system_prompt:
        parts.append(fingerprint([each.sha256 for each in attacked])[:6])
    return patches_folder(first.model) / f"{slug('-'.join(parts), 120)}.png"
