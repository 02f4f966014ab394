"""Resolves the models of a study file: their weights, builds, objectives and patches."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from edge_bench import demo
from edge_bench.study.document import Document, Place
from edge_bench.study.parts import PatchAttackSettings, StudyModel, Subject, folder_key
from edge_bench.study.schema import ModelEntry, overridden
from edge_runner.core import InputError, log, unknown_name
from edge_runner.loading import BITS_PER_WEIGHT, Source, check_build_name, resolve_source, spell_size
from edge_runner.models import ONNX_BUILDS, TORCH, YOLO_ONNX, Model, catalogue_entries
from edge_runner.pipeline import SIGN_FILE, load_patch, ready_patches, sign_file
from host_trainer.attacks import DEFAULT_EPOCHS
from host_trainer.victims import check_trainable


def resolve_models(document: Document) -> list[StudyModel]:
    file = document.content
    check_builds(document, ("builds",), file.builds)
    _check_objectives(document, ("objectives",), file.objectives)
    subjects = [_subject(document, index, entry) for index, entry in enumerate(file.models)]
    names = [subject.name for subject in subjects]
    for index, (entry, subject) in enumerate(zip(file.models, subjects, strict=True)):
        if entry.name is None and names.count(subject.name) > 1:
            subjects[index] = replace(subject, name=f"{subject.name}-{spell_size(subject.model.frame_size)}")
    if len(classes := dict.fromkeys(subject.model.class_name for subject in subjects)) > 1:
        message = f"The models would measure {' and '.join(classes)}. Give the class by its name."
        raise document.refusal(("models",), message)
    document.check_distinct("models", [subject.name for subject in subjects], folder_key)
    return [_study_model(document, ("models", i), entry, subjects[i]) for i, entry in enumerate(file.models)]


def check_builds(document: Document, place: Place, builds: list[str]) -> None:
    known = (TORCH, *ONNX_BUILDS, *BITS_PER_WEIGHT)
    document.check_known(place, "build", [build.lower() for build in builds], known)


def given_patches(document: Document, place: Place, names: list[str], model: Model) -> dict[str, Path]:
    patches: dict[str, Path] = {}
    for index, name in enumerate(names):
        path = document.beside(name)
        if not path.exists():
            sign = [sign_file(model.class_name)] if name == SIGN_FILE else []
            path = next(
                (own for own in (*demo.PATCHES.values(), *ready_patches(), *sign) if own.name == name), path
            )
        with document.at(*place, index):
            load_patch(path)
            if patches.setdefault(path.name, path) != path:
                raise InputError(f"Two patches are called {path.name}. Rename one.")
    return patches


def find_model(document: Document, place: Place, name: str) -> str:
    """As --model takes it."""
    path = document.beside(name)
    with document.at(*place):
        if name.lower() in catalogue_entries():
            return name.lower()
        if path.exists() or path.with_name(path.name.rpartition(":")[0] or path.name).is_file():
            return str(path)
        if path.name != name or ":" in name or path.suffix.lower() in (".onnx", ".toml", ".gguf", ".pt"):
            raise InputError(f"The model {path} does not exist. Paths start from the study file's folder.")
        raise unknown_name("model", name, catalogue_entries(), ", or give a file or a folder")


def _subject(document: Document, index: int, entry: ModelEntry, prompt: str | None = None) -> Subject:
    given = find_model(document, ("models", index, "model"), entry.model)
    options: dict[str, Any] = {
        "size": entry.size,
        "task": document.content.task,
        "prompt": prompt or entry.prompt,
        "system_prompt": entry.system_prompt,
        "person_class": document.content.person_class,
        "target_class": document.content.target_class,
    }
    with document.at("models", index, "model", siblings=("size", "prompt", "system_prompt")):
        source = resolve_source(given, **options)
    return Subject(
        entry.name or source.model.name,
        given,
        source,
        options,
        document.content.resize or source.model.resize,
    )


def _study_model(document: Document, place: Place, entry: ModelEntry, subject: Subject) -> StudyModel:
    file, model = document.content, subject.model
    decoding = entry.model_dump(include={"max_tokens", "context"}, exclude_none=True)
    unfit = {
        **(dict.fromkeys(decoding, "writes no text") if model.kind != "vlm" else {}),
        **({"max_tokens": "says only Yes or No"} if entry.max_tokens and model.is_presence else {}),
        **({"gamma": "gives no scores"} if entry.gamma and model.writes_boxes else {}),
        **({"paraphrases": "takes no prompt"} if entry.paraphrases and not model.prompt else {}),
    }
    for key, reason in unfit.items():
        raise document.refusal((*place, key), f"{subject.name} {reason}. Drop {key}.")
    prompts = model.paraphrases if entry.paraphrases is None else entry.paraphrases
    rewordings = [
        replace(_subject(document, int(place[1]), entry, prompt), name=subject.name)
        for prompt in dict.fromkeys(prompts)
        if file.sweeps.prompts and prompt != model.prompt
    ]
    own = entry.training
    is_build_aware = bool(file.training.build_aware if own.build_aware is None else own.build_aware)
    objectives = _objectives(document, place, entry, subject, is_build_aware)
    settings = {name: overridden(file.training.settings(name), own.settings(name)) for name in objectives}
    attacks = [PatchAttackSettings(name, settings[name], is_build_aware) for name in objectives]
    patches = given_patches(document, (*place, "patches"), entry.patches, model)
    builds = _builds(document, place, entry, subject)
    return StudyModel(subject, rewordings, builds, attacks, patches, decoding, entry.gamma)


def _check_objectives(document: Document, place: Place, objectives: list[str]) -> None:
    document.check_known(place, "objective", objectives, DEFAULT_EPOCHS)
    if "decoy" in objectives and document.content.task == "presence":
        raise document.refusal(place, "A decoy draws false boxes, and the presence task has none. Give hide.")
    if objectives and not document.content.training.data:
        raise document.refusal(place, 'Training needs images. Add data = ["..."] under [training].')


def _objectives(
    document: Document, place: Place, entry: ModelEntry, subject: Subject, is_build_aware: bool
) -> list[str]:
    _check_objectives(document, (*place, "objectives"), entry.objectives or [])
    objectives = document.content.objectives if entry.objectives is None else entry.objectives
    try:
        if objectives:
            _check_can_train(subject.source, is_build_aware)
    except InputError as error:
        if entry.objectives:
            raise document.refusal((*place, "objectives"), error) from error
        log.warning("No patch is trained for %s. %s", subject.name, error)
        return []
    return list(dict.fromkeys(objectives))


def _check_can_train(source: Source, is_build_aware: bool) -> None:
    check_trainable(source)
    given = source.as_given.manifest if source.as_given else None
    if given is None or (given.build, given.model.family) == ("fp32", YOLO_ONNX):
        return
    if given.model.kind == "vlm" and not given.model.checkpoint:
        raise InputError(
            f"Cannot train through the {given.build} build {source.path} without the checkpoint that it was "
            "made from. Give that as the model."
        )
    if not is_build_aware:
        raise InputError(
            f"Cannot train through the {given.build} build {source.path} unless training.build_aware = true."
        )


def _builds(document: Document, place: Place, entry: ModelEntry, subject: Subject) -> list[str]:
    """A model's own list must fit it. From the study's list it takes those that do."""
    check_builds(document, (*place, "builds"), entry.builds or [])
    wanted = [build.lower() for build in entry.builds or document.content.builds]
    fitting = []
    for index, build in enumerate(wanted):
        try:
            _check_can_have(subject.source, build)
            fitting.append(build)
        except InputError as error:
            if entry.builds:
                raise document.refusal((*place, "builds", index), error) from error
    if wanted and not fitting:
        log.warning("%s has none of the builds %s, so it gets its default.", subject.name, ", ".join(wanted))
    return list(dict.fromkeys(fitting))


def _check_can_have(source: Source, build: str) -> None:
    given = source.as_given.manifest.build if source.as_given else None
    if build == given:
        return
    check_build_name(source.model, build, TORCH)
    if source.is_only_a_build or given not in (None, "fp32"):
        raise InputError(f"{source.path} is a finished {given} build. Give the model that it was made from.")
