"""Ultralytics' detectors from a .pt file: YOLOv8, 11 and 26 with either head, and YOLO-World."""

import os
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from edge_runner.core import InputError, first_line, log
from edge_runner.loading import cache_folder, download_checkpoint, numbered_names, spell_size
from edge_runner.models import YOLO_ONE_TO_ONE, Build, Head, Model, corners
from host_trainer.victims.base import Detector, Proposals, check_catalogue_class
from host_trainer.victims.pretrained import load_network, load_processor, prompt_tokens

TEXT_TOWER = "openai/clip-vit-base-patch32"


class Yolo(Detector):
    def __init__(self, build: Build) -> None:
        model, path = build.manifest.model, build.location
        network = _load(path)
        size, stride = model.frame_size, int(network.stride.max())
        if size.width % stride or size.height % stride:
            raise InputError(
                f"{model.name} needs a --size that is a multiple of {stride}, not {spell_size(size)}."
            )
        names = numbered_names(getattr(network, "names", None))
        layer, is_one_to_one = network.model[-1], model.family == YOLO_ONE_TO_ONE
        _keep_one_head(layer, is_one_to_one)
        if model.prompt is None:
            check_catalogue_class(model, names)
        else:
            network.txt_feats, layer.nc = _embedding(model, network.txt_feats, names), 1
        super().__init__(model, Head(layout="one-to-one" if is_one_to_one else "yolov8", classes=layer.nc))
        # A text tower that was saved along with the detector is of no further use.
        network.clip_model = None
        self.network = network.fuse(verbose=False)

    def forward(self, frames: Tensor) -> tuple[Tensor, ...]:
        table, _ = self.network(frames)
        if self.head.layout == "yolov8":
            return (table,)
        rows = table.transpose(1, 2)
        return corners(rows, torch), rows[..., 4:]

    def proposals(self, frames: Tensor) -> Proposals:
        table, raw = self.network(frames)
        return Proposals(raw["scores"][:, self.spec.class_id], corners(table[:, :4].transpose(1, 2), torch))


def _load(path: Path) -> Any:
    """Ultralytics must not download, install, report or change a user's settings."""
    _import_privately()
    from ultralytics.nn import tasks

    try:
        with (
            # The first would also drop any apostrophe from the path.
            mock.patch("ultralytics.utils.downloads.attempt_download_asset", str),
            mock.patch.object(tasks, "check_requirements"),
        ):
            network, _ = tasks.load_checkpoint(str(path))
    except ModuleNotFoundError as error:
        raise InputError(
            f"{path} refers to code that is not installed ({first_line(error)}). Install the package that it "
            "was saved with, or export it to ONNX there and give that file."
        ) from error
    except Exception as error:  # Unpickling can raise anything.
        raise InputError(
            f"Ultralytics cannot load {path} ({first_line(error)}). Copy it again, or upgrade ultralytics."
        ) from error
    return network


def _import_privately() -> None:
    """Importing it writes a settings file and prints to stdout. A program that has done so keeps its own."""
    if "ultralytics" in sys.modules:
        return
    with mock.patch.dict(os.environ, YOLO_CONFIG_DIR=str(cache_folder()), YOLO_VERBOSE="false"):
        import ultralytics

    if ultralytics.settings["sync"]:
        ultralytics.settings.update(sync=False)


def _keep_one_head(layer: Any, one_to_one: bool) -> None:
    """The chosen head becomes the only one, and ends before its top 300 are picked.

    That step would hide a weakened target from the loss, and TensorRT 10.3 cannot build it in INT8.
    """
    if one_to_one:
        layer.cv2, layer.cv3 = layer.one2one_cv2, layer.one2one_cv3
    for name in ("one2one_cv2", "one2one_cv3"):
        if hasattr(layer, name):
            delattr(layer, name)
    layer.end2end = layer.export = layer.dynamic = layer.xyxy = False
    layer.shape = None


def _embedding(model: Model, stored: Tensor, names: dict[int, str]) -> Tensor:
    """(1, 1, width). The file's own, if its vocabulary has the prompt; CLIP reads lower case only."""
    prompt = str(model.prompt).strip().lower()
    if stored.shape[1] == len(names):
        for index, name in names.items():
            if name.strip().lower() == prompt:
                return stored[:1, int(index)][:, None].float().clone()
    log.info("The file of %s has no embedding of '%s', so CLIP makes one.", model.name, prompt)
    cure = "Without a network, choose one of the model's own class names as --prompt."
    return _clip_embedding(download_checkpoint(TEXT_TOWER, cure), prompt)


def _clip_embedding(folder: Path, prompt: str) -> Tensor:
    clip = load_network("CLIPModel", folder)
    limit = clip.config.text_config.max_position_embeddings
    tokens = prompt_tokens(load_processor(folder), prompt, limit, "CLIP")
    with torch.no_grad():
        text: Tensor = clip.text_projection(clip.text_model(input_ids=tokens.input_ids).pooler_output)
    return torch.nn.functional.normalize(text, dim=-1)[None]
