"""Transformers checkpoints, from Hugging Face or a user's folder, and the hashes that identify them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from edge_runner.core.classes import ClassChoice, model_class
from edge_runner.core.console import log
from edge_runner.core.errors import InputError, first_line, require_extra, unknown_name
from edge_runner.core.files import file_sha256, fingerprint, read_text
from edge_runner.loading.target_class import prompted_class
from edge_runner.models.catalogue import Model, catalogue_entries, family_base

# Architectures that keep the interface of one in the catalogue.
_SAME_FAMILY = {"mm-grounding-dino": "grounding-dino"}
_SETTINGS_FILES = ["*.json", "*.txt", "*.jinja", "*.model"]
_CHECKPOINT_FILES = [*_SETTINGS_FILES, "*.safetensors"]
_OLDER_WEIGHTS = "pytorch_model.bin"
_COPY_IT = "Without a network, copy its folder to this machine and pass that as --model."


def download_checkpoint(repository: str, offline_cure: str = _COPY_IT) -> Path:
    """The local folder of a checkpoint. Once it is cached, nobody is contacted."""
    require_extra("hf", f"The checkpoint {repository}")
    from huggingface_hub import snapshot_download

    with suppress(OSError):
        cached = Path(snapshot_download(repository, allow_patterns=_CHECKPOINT_FILES, local_files_only=True))
        if is_whole(cached):
            return cached
    log.info("Downloading %s from Hugging Face.", repository)
    with hub_errors(repository, offline_cure):
        folder = Path(snapshot_download(repository, allow_patterns=_CHECKPOINT_FILES))
        if not weight_files(folder):
            snapshot_download(repository, allow_patterns=_OLDER_WEIGHTS)
    return folder


@contextmanager
def hub_errors(repository: str, offline_cure: str = _COPY_IT) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The HTTP client's exceptions pass through unwrapped.
        raise InputError(
            f"Cannot download {repository} ({first_line(error)}).",
            f"If it is gated, accept its terms at https://huggingface.co/{repository} and run "
            f"`hf auth login`. {offline_cure}",
        ) from error


def own_checkpoint_model(folder: Path, choice: ClassChoice, prompt: str | None = None) -> Model:
    """A fine-tuned checkpoint takes its settings from the catalogue's entry of the same family."""
    path = folder / "config.json"
    try:
        config = json.loads(read_text(path))
        family = str(config["model_type"])
        labels = {int(index): str(name) for index, name in config.get("id2label", {}).items()}
        side = config.get("vision_config", {}).get("image_size", 0)
        native_size = int(side[0] if isinstance(side, list) else side)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({first_line(error)}). Save the checkpoint again.") from error
    base = family_base(_SAME_FAMILY.get(family, family))
    if base is None or base.is_ultralytics:
        known = {model.family for model in catalogue_entries().values() if not model.is_ultralytics}
        raise unknown_name(f"model_type in {path}:", family, sorted(known | _SAME_FAMILY.keys()))
    model = base.with_own_weights(folder.name, folder_sha256(folder), native_size)
    if model.prompt:
        return prompted_class(model, choice, prompt)
    return model.model_copy(update=model_class(labels, None, choice, str(folder)))


def checkpoint_sha256(folder: Path) -> str:
    weights = weight_files(folder)
    if not weights:
        raise InputError(f"{folder} holds no weights (*.safetensors). Save it again with save_pretrained.")
    return fingerprint([file_sha256(file) for file in [folder / "config.json", *weights]])


def folder_sha256(folder: Path) -> str:
    """Also of the processor, tokenizer and chat template, which users edit in their own checkpoints."""
    small = (file for pattern in _SETTINGS_FILES for file in sorted(folder.glob(f"[!.]{pattern}")))
    return fingerprint([checkpoint_sha256(folder), *map(file_sha256, small)])


def weight_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))


def is_whole(folder: Path) -> bool:
    """An interrupted download leaves a snapshot without its weights, or without some shards."""
    weights = weight_files(folder)
    shards = int(weights[0].stem.rpartition("-of-")[2]) if weights and "-of-" in weights[0].stem else 1
    has_processor = any(folder.glob("*processor_config.json"))
    return len(weights) >= shards and has_processor and (folder / "config.json").is_file()
