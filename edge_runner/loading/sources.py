"""Turns what a user gave as --model into a model and the place of its weights."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import get_args

from edge_runner.core.classes import PERSON, ClassChoice, TargetClass, class_choice
from edge_runner.core.errors import InputError, require_extra, unknown_name
from edge_runner.core.files import PathLike, absolute, file_sha256
from edge_runner.core.geometry import Size
from edge_runner.core.person_class import PersonClass
from edge_runner.core.plugins import FAMILIES, plugin_names
from edge_runner.core.protocol import ModelTask
from edge_runner.core.stored import from_options
from edge_runner.loading.engine_file import ENGINE_SUFFIXES, inspect_engine_file
from edge_runner.loading.function_source import function_build
from edge_runner.loading.gguf.own_files import own_gguf_build, projector_beside
from edge_runner.loading.hub import checkpoint_sha256, download_checkpoint, own_checkpoint_model
from edge_runner.loading.input_size import SizeChoice, at_size, parse_size
from edge_runner.loading.onnx_source import ONNX_SUFFIXES, onnx_build
from edge_runner.loading.pt_file import ONE_TO_ONE_SUFFIX, own_pt_model
from edge_runner.loading.pt_source import download_official
from edge_runner.loading.rereading import reread
from edge_runner.loading.target_class import build_class, catalogue_class, prompted_class
from edge_runner.models.builds import TORCH, Build, Manifest, is_build_folder, load_build
from edge_runner.models.catalogue import YOLO_WORLD, Model, catalogue_entries
from edge_runner.models.families import plugin_model
from edge_runner.models.tasks import asked_about
from edge_runner.runtimes.base import TENSORRT

_SUFFIXES = (*ONNX_SUFFIXES, *ENGINE_SUFFIXES, ".gguf", ".pt", ".py")


@dataclass(frozen=True)
class Source:
    model: Model
    path: Path | None = None
    """A user's own file or folder; None for a catalogue entry."""
    as_given: Build | None = None
    """Set where the source can run as it is: an ONNX or GGUF file, a build folder or a function."""
    is_only_a_build: bool = False
    """Whether no other build can be made from it."""

    @classmethod
    def of(cls, build: Build, path: Path, *, is_only_a_build: bool = True) -> "Source":
        return cls(build.manifest.model, path, build, is_only_a_build)

    @cached_property
    def torch_build(self) -> Build:
        """The source as PyTorch runs it. This downloads a checkpoint that is not yet here."""
        if self.as_given:
            require_extra("train", "Running an ONNX file in PyTorch")
            given = self.as_given.manifest
            manifest = given.model_copy(update={"build": TORCH, "runtime": TORCH})
            return Build(manifest, self.as_given.location)
        model, is_pt = self.model, self.model.is_ultralytics
        extra = "ultralytics" if is_pt else "train" if model.plugin else "hf"
        require_extra(extra, f"The model {model.name}")
        place = self.path or (download_official if is_pt else download_checkpoint)(str(model.checkpoint))
        weights = model.own_sha256 or (file_sha256(place) if is_pt else checkpoint_sha256(place))
        return Build(Manifest(model=model, build=TORCH, runtime=TORCH, source_sha256=weights), place)


def resolve_source(
    given: PathLike,
    *,
    size: SizeChoice | None = None,
    task: ModelTask | None = None,
    prompt: str | None = None,
    system_prompt: str | None = None,
    person_class: PersonClass = None,
    target_class: str | int | None = None,
    projector: PathLike | None = None,
    max_tokens: int | None = None,
    context: int | None = None,
) -> Source:
    frame_size = None if size is None else parse_size(size)
    if projector is not None and not str(given).lower().endswith(".gguf"):
        cause = "--projector goes with a .gguf file as --model."
        raise InputError(cause, "Drop it, or give that file.", option="--model")
    choice = class_choice(person_class, target_class)
    source = _find(given, frame_size, prompt, choice, projector)
    model, folder = source.model, source.as_given if source.path and source.path.is_dir() else None
    if folder:
        # Unlike other models, a build may default to another class than the person.
        asks_for_people = choice is None and target_class is not None
        model = build_class(folder, TargetClass(PERSON, None) if asks_for_people else choice, prompt)
    model = _with_task(model, task, max_tokens)
    model = _adjusted(at_size(model, frame_size or model.frame_size), prompt, max_tokens, context)
    if system_prompt is not None:
        model = _with_system_prompt(model, system_prompt)
    if source.as_given is None:
        return replace(source, model=model)
    if folder:
        _check_fits(model, folder)
    return replace(source, model=model, as_given=source.as_given.with_model(model))


def _check_fits(model: Model, build: Build) -> None:
    made_for = build.manifest.model
    if model.fits_build_of(made_for):
        return
    if model.class_name != made_for.class_name and model.prompt != made_for.prompt:
        raise InputError(
            f"The build {build.location} looks for '{made_for.prompt}', and that is fixed in it.",
            f"Export it again with --class '{model.class_name}'.",
            option="--class",
        )
    raise InputError(
        f"The build {build.location} was made for another --size or --prompt, and they are fixed in it. "
        "Drop them, or export it again with them.",
        option=("--size", "--prompt"),
    )


def _find(
    given: PathLike,
    size: Size | None,
    prompt: str | None,
    choice: ClassChoice,
    projector: PathLike | None,
) -> Source:
    if isinstance(given, str) and given.lower() in catalogue_entries():
        return Source(catalogue_class(catalogue_entries()[given.lower()], choice, prompt))
    path = absolute(given)
    one_to_one = path.name.lower().endswith(f".pt{ONE_TO_ONE_SUFFIX}")
    file_name, _, family = path.name.rpartition(":")
    if one_to_one:
        path = path.with_name(file_name)
    elif file_name and not path.exists() and path.with_name(file_name).is_file():
        path = path.with_name(file_name)
        if path.suffix.lower() == ".py":
            return Source.of(function_build(path, family, size, choice), path)
        return Source(plugin_model(path, family, choice), path)
    if not path.exists():
        raise _not_found(str(given), path)
    suffix = path.suffix.lower() if path.is_file() else None
    if suffix in ONNX_SUFFIXES:
        return Source.of(onnx_build(path, size, choice), path, is_only_a_build=False)
    if suffix in ENGINE_SUFFIXES:
        return Source.of(inspect_engine_file(path, size).as_build(path, TENSORRT, choice), path)
    if suffix == ".py":
        return Source.of(function_build(path, "", size, choice), path)
    if suffix == ".pt":
        return Source(own_pt_model(path, one_to_one, prompt, choice), path)
    if suffix == ".gguf":
        projector = projector_beside(path) if projector is None else absolute(projector)
        build = own_gguf_build(path, projector)
        return Source.of(build.with_model(prompted_class(build.manifest.model, choice, prompt)), path)
    if is_build_folder(path):
        return Source.of(reread(load_build(path)), path)
    if (path / "config.json").is_file():
        return Source(own_checkpoint_model(path, choice, prompt), path)
    raise InputError(
        f"{path} is not a model. Give a YOLO file (.onnx, .engine or Ultralytics' .pt), the .toml "
        "description of an ONNX detector, a VLM's .gguf file, "
        "a folder from edge-export (with manifest.json) or a transformers folder (with config.json). "
        "For a Python function, write FILE.py:FUNCTION. "
        "For the weights of a family that another package adds, write WEIGHTS:FAMILY."
    )


def _not_found(given: str, path: Path) -> InputError:
    if given.lower().removesuffix(".pt") in catalogue_entries():
        remedy = f"For the official weights, give --model {path.stem.lower()}."
        return InputError(f"{path} does not exist.", remedy, option="--model")
    if given in plugin_names(FAMILIES):
        return InputError(
            f"{given} is a family of models.", f"Give --model WEIGHTS:{given}.", option="--model"
        )
    if os.sep in given or ":" in given or path.suffix.lower() in _SUFFIXES:
        remedy = "Check the path given to --model."
        return InputError(f"The model {path} does not exist.", remedy, option="--model")
    return unknown_name("model", given, catalogue_entries(), ", or give a file or a folder")


def _with_task(model: Model, task: ModelTask | None, max_tokens: int | None) -> Model:
    if task not in (None, *get_args(ModelTask)):
        raise unknown_name("task", str(task), get_args(ModelTask))
    if task == "presence" and model.kind != "vlm":
        raise _needless("--task", f"{model.name} is a detector, which answers no questions.")
    if task and task != model.task:
        model = asked_about(model, task, model.class_name)
    if model.is_presence and max_tokens is not None:
        raise _needless("--max-tokens", "--task presence reads only the first token of a reply.")
    return model


def _adjusted(model: Model, prompt: str | None, max_tokens: int | None, context: int | None) -> Model:
    if prompt is not None and model.prompt is None and model.family != YOLO_WORLD:
        raise _needless("--prompt", f"{model.name} has a fixed set of classes and takes no prompt.")
    if prompt is not None and not prompt.strip():
        remedy = f"Describe the {model.class_name}, or drop it for the model's own prompt."
        raise InputError("--prompt is empty.", remedy, option="--prompt")
    if model.kind != "vlm" and (max_tokens, context) != (None, None):
        remedy = "Drop --max-tokens and --context."
        raise InputError(f"{model.name} writes no text.", remedy, option=("--context", "--max-tokens"))
    changes = {"prompt": prompt, "max_tokens": max_tokens, "context": context}
    return from_options(Model, **model.model_dump() | {k: v for k, v in changes.items() if v is not None})


def _with_system_prompt(model: Model, given: str) -> Model:
    """An empty one takes away that of a catalogue entry or a build."""
    text = given.replace("\r\n", "\n").removeprefix("\ufeff").strip()
    if text and (model.kind != "vlm" or model.family == "paligemma"):
        raise _needless("--system-prompt", f"{model.name} is no chat model, so it has no system turn.")
    return model.model_copy(update={"system_prompt": text or None})


def _needless(flag: str, cause: str) -> InputError:
    return InputError(cause, f"Drop {flag}.", option=flag)
