"""Turns what a user gave as --model into a model and the place of its weights."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from edge_runner.core.classes import ClassChoice, TargetClass, class_choice
from edge_runner.core.errors import InputError, require_extra, unknown_name
from edge_runner.core.files import PathLike, absolute, file_sha256
from edge_runner.core.geometry import Size
from edge_runner.core.person_class import PersonClass, check_means_a_person
from edge_runner.core.plugins import FAMILIES, plugin_names
from edge_runner.core.stored import from_options
from edge_runner.loading.engine_file import ENGINE_SUFFIXES, inspect_engine_file
from edge_runner.loading.gguf.own_files import own_gguf_build, projector_beside
from edge_runner.loading.hub import checkpoint_sha256, download_checkpoint, own_checkpoint_model
from edge_runner.loading.onnx_source import ONNX_SUFFIXES, onnx_build
from edge_runner.loading.pt_file import ONE_TO_ONE_SUFFIX, own_pt_model
from edge_runner.loading.pt_source import download_official
from edge_runner.loading.rereading import reread
from edge_runner.models.builds import TORCH, Build, Manifest, is_build_folder, load_build
from edge_runner.models.catalogue import MAX_SIZE, MIN_SIZE, YOLO_WORLD, Model, catalogue_entries
from edge_runner.models.families import plugin_model
from edge_runner.runtimes.base import TENSORRT


@dataclass(frozen=True)
class Source:
    model: Model
    path: Path | None = None
    """A user's own file or folder; None for a catalogue entry."""
    as_given: Build | None = None
    """Set where the source can run as it is: an ONNX or GGUF file, or a build folder."""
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
    size: int | None = None,
    prompt: str | None = None,
    system_prompt: str | None = None,
    person_class: PersonClass = None,
    target_class: str | int | None = None,
    projector: PathLike | None = None,
    max_tokens: int | None = None,
    context: int | None = None,
) -> Source:
    if size is not None and not MIN_SIZE <= size <= MAX_SIZE:
        remedy = f"Choose from {MIN_SIZE} to {MAX_SIZE} pixels."
        raise InputError(f"--size {size} is not allowed.", remedy, option="--size")
    if projector is not None and not str(given).lower().endswith(".gguf"):
        cause = "--projector goes with a .gguf file as --model."
        raise InputError(cause, "Drop it, or give that file.", option="--model")
    choice = class_choice(person_class, target_class)
    source = _find(given, Size.square(size) if size else None, prompt, choice, projector)
    model = _adjusted(source.model, size, prompt, max_tokens, context)
    if system_prompt is not None:
        model = _with_system_prompt(model, system_prompt)
    if source.as_given is None:
        return replace(source, model=model)
    if is_build_folder(absolute(given)) and model.build_identity() != source.model.build_identity():
        raise InputError(
            f"The build {source.path} was made for another --size or --prompt, and they are fixed in it. "
            "Drop them, or export it again with them.",
            option=("--size", "--prompt"),
        )
    return replace(source, model=model, as_given=source.as_given.with_model(model))


def _find(
    given: PathLike,
    size: Size | None,
    prompt: str | None,
    choice: ClassChoice,
    projector: PathLike | None,
) -> Source:
    if isinstance(given, str) and given.lower() in catalogue_entries():
        check_means_a_person(None if prompt or isinstance(choice, TargetClass) else choice, given)
        return Source(catalogue_entries()[given.lower()])
    path = absolute(given)
    one_to_one = path.name.lower().endswith(f".pt{ONE_TO_ONE_SUFFIX}")
    file_name, _, family = path.name.rpartition(":")
    if one_to_one:
        path = path.with_name(file_name)
    elif file_name and not path.exists() and path.with_name(file_name).is_file():
        path = path.with_name(file_name)
        return Source(plugin_model(path, family, choice), path)
    if not path.exists():
        raise _not_found(str(given), path)
    suffix = path.suffix.lower() if path.is_file() else None
    if suffix in ONNX_SUFFIXES:
        return Source.of(onnx_build(path, size, choice), path, is_only_a_build=False)
    if suffix in ENGINE_SUFFIXES:
        return Source.of(inspect_engine_file(path, size).as_build(path, TENSORRT, choice), path)
    if suffix == ".pt":
        return Source(own_pt_model(path, one_to_one, prompt, choice), path)
    if suffix == ".gguf":
        check_means_a_person(None if prompt or isinstance(choice, TargetClass) else choice, path.name)
        projector = projector_beside(path) if projector is None else absolute(projector)
        return Source.of(own_gguf_build(path, projector), path)
    if is_build_folder(path):
        return Source.of(reread(load_build(path)), path)
    if (path / "config.json").is_file():
        return Source(own_checkpoint_model(path, choice), path)
    raise InputError(
        f"{path} is not a model. Give a YOLO file (.onnx, .engine or Ultralytics' .pt), a VLM's .gguf file, "
        "a folder from edge-export (with manifest.json) or a transformers folder (with config.json). "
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
    if os.sep in given or ":" in given or path.suffix.lower() in (".onnx", ".gguf", ".pt", *ENGINE_SUFFIXES):
        remedy = "Check the path given to --model."
        return InputError(f"The model {path} does not exist.", remedy, option="--model")
    return unknown_name("model", given, catalogue_entries(), ", or give a file or a folder")


def _adjusted(
    model: Model, size: int | None, prompt: str | None, max_tokens: int | None, context: int | None
) -> Model:
    if prompt is not None and model.prompt is None and model.family != YOLO_WORLD:
        raise _needless("--prompt", f"{model.name} has a fixed set of classes and takes no prompt.")
    if prompt is not None and not prompt.strip():
        remedy = "Describe the person, or drop it for the model's own prompt."
        raise InputError("--prompt is empty.", remedy, option="--prompt")
    if model.kind != "vlm" and (max_tokens, context) != (None, None):
        remedy = "Drop --max-tokens and --context."
        raise InputError(f"{model.name} writes no text.", remedy, option=("--context", "--max-tokens"))
    if size not in (None, model.size) and not model.size_step:
        raise _needless("--size", f"{model.name} has a fixed input of {model.size} px.")
    if size is not None and model.size_step and size % model.size_step:
        cause = f"{model.name} needs a --size that is a multiple of {model.size_step}, not {size}."
        raise InputError(cause, option="--size")
    changes = {"size": size, "prompt": prompt, "max_tokens": max_tokens, "context": context}
    return from_options(Model, **model.model_dump() | {k: v for k, v in changes.items() if v is not None})


def _with_system_prompt(model: Model, given: str) -> Model:
    """An empty one takes away that of a catalogue entry or a build."""
    text = given.replace("\r\n", "\n").removeprefix("\ufeff").strip()
    if text and (model.kind != "vlm" or model.family == "paligemma"):
        raise _needless("--system-prompt", f"{model.name} is no chat model, so it has no system turn.")
    return model.model_copy(update={"system_prompt": text or None})


def _needless(flag: str, cause: str) -> InputError:
    return InputError(cause, f"Drop {flag}.", option=flag)
