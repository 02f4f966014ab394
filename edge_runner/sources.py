"""Turns what a user gave as --model into a model and the place of its weights."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from edge_runner.builds import TORCH, Build, BuildFile, Manifest, is_build_folder, load_build
from edge_runner.catalogue import MAX_SIZE, MIN_SIZE, YOLO_ONNX, Model, catalogue
from edge_runner.classes import PersonClass, person_ids
from edge_runner.errors import InputError, first_line, require_extra, unknown_name
from edge_runner.files import PathLike, absolute, file_sha256, fingerprint, read_text
from edge_runner.hub import checkpoint_sha256, download_checkpoint
from edge_runner.yolo_file import inspect_yolo_file

CLOSED_SET_THRESHOLD = 0.5


@dataclass(frozen=True)
class Source:
    model: Model
    path: Path | None = None
    """A user's own file or folder; None for a catalogue entry."""
    as_given: Build | None = None
    """Set where the source can run as it is: an ONNX file or a build folder."""
    is_build_folder: bool = False

    @cached_property
    def torch_build(self) -> Build:
        """The source as PyTorch runs it. This downloads a checkpoint that is not yet here."""
        if self.as_given:
            require_extra("train", "Running an ONNX file in PyTorch")
            given = self.as_given.manifest
            manifest = given.model_copy(update={"build": TORCH, "runtime": TORCH})
            return Build(manifest, self.as_given.location)
        require_extra("hf", f"The model {self.model.name}")
        folder = self.path or download_checkpoint(str(self.model.checkpoint))
        weights = self.model.own_sha256 or checkpoint_sha256(folder)
        return Build(Manifest(model=self.model, build=TORCH, runtime=TORCH, source_sha256=weights), folder)


def resolve_source(
    given: PathLike, *, size: int | None = None, prompt: str | None = None, person_class: PersonClass = None
) -> Source:
    if size is not None and not MIN_SIZE <= size <= MAX_SIZE:
        raise InputError(f"--size {size} is not allowed. Choose from {MIN_SIZE} to {MAX_SIZE} pixels.")
    if isinstance(given, str) and given.lower() in catalogue():
        return Source(_adjusted(catalogue()[given.lower()], size, prompt))
    path = absolute(given)
    if not path.exists():
        if os.sep in str(given) or path.suffix.lower() in (".onnx", ".pt"):
            raise InputError(f"The model {path} does not exist. Check the path given to --model.")
        raise unknown_name("model", str(given), catalogue(), ", or give an ONNX file or a folder")
    if path.is_file() and path.suffix.lower() == ".onnx":
        source = _onnx_file(path, size, person_class)
        _adjusted(source.model, None, prompt)
        return source
    if is_build_folder(path):
        return _build_folder(path, size, prompt)
    if (path / "config.json").is_file():
        return Source(_adjusted(_checkpoint_model(path, person_class), size, prompt), path)
    raise InputError(
        f"{path} is not a model. Give a YOLO file in ONNX format (.onnx), a folder from edge-export "
        "(with manifest.json) or a transformers checkpoint folder (with config.json)."
    )


def _adjusted(model: Model, size: int | None, prompt: str | None) -> Model:
    if prompt is not None and model.prompt is None:
        raise InputError(f"{model.name} has a fixed set of classes and takes no prompt. Drop --prompt.")
    if prompt is not None and not prompt.strip():
        raise InputError("--prompt is empty. Describe the person, or drop it for the model's own prompt.")
    if size is not None and size % model.size_step:
        raise InputError(f"{model.name} needs a --size that is a multiple of {model.size_step}, not {size}.")
    return model.model_copy(update={"size": size or model.size, "prompt": prompt or model.prompt})


def _onnx_file(path: Path, size: int | None, person_class: PersonClass) -> Source:
    found = inspect_yolo_file(path, size)
    person = min(person_ids(found.class_names, person_class, str(path)))
    if found.head.classes is not None and person >= found.head.classes:
        raise InputError(f"{path} has classes 0 to {found.head.classes - 1} only. Correct --person-class.")
    roles = {"model": path, **{f"weights-{index}": file for index, file in enumerate(found.weight_files)}}
    files = {role: BuildFile(name=file.name, sha256=file_sha256(file)) for role, file in roles.items()}
    hashes = [file.sha256 for file in files.values()]
    weights = fingerprint(hashes) if found.weight_files else hashes[0]
    model = Model(
        name=path.stem,
        family=YOLO_ONNX,
        own_sha256=weights,
        size=found.size,
        threshold=CLOSED_SET_THRESHOLD,
        person_class=person,
    )
    manifest = Manifest(
        model=model,
        build=found.precision,
        runtime="onnxruntime",
        source_sha256=weights,
        files=files,
        head=found.head,
    )
    return Source(model, path, Build(manifest, path.parent))


def _build_folder(folder: Path, size: int | None, prompt: str | None) -> Source:
    build = load_build(folder)
    model = build.manifest.model
    if _adjusted(model, size, prompt) != model:
        raise InputError(
            f"The size and prompt of the build {folder} were fixed when it was exported. "
            "Drop --size and --prompt, or export it again with them."
        )
    return Source(model, folder, build, is_build_folder=True)


def _checkpoint_model(folder: Path, person_class: PersonClass) -> Model:
    """A fine-tuned checkpoint takes its settings from the catalogue's entry of the same family."""
    path = folder / "config.json"
    try:
        config = json.loads(read_text(path))
        family = config["model_type"]
        labels = {int(index): str(name) for index, name in config.get("id2label", {}).items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({first_line(error)}). Save the checkpoint again.") from error
    base = next((model for model in catalogue().values() if model.family == family), None)
    if base is None:
        families = sorted({model.family for model in catalogue().values()})
        raise unknown_name(f"model_type in {path}:", str(family), families)
    return base.model_copy(
        update={
            "name": folder.name,
            "checkpoint": None,
            "own_sha256": checkpoint_sha256(folder),
            "person_class": 0 if base.prompt else min(person_ids(labels, person_class, str(folder))),
        }
    )
