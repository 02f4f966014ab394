"""The contract that every differentiable detector keeps."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from edge_runner.core import InputError, Size
from edge_runner.models import Head, Model, ModelSpec

_SMALLEST_SCORE = 1e-12
# RT-DETR's checkpoints spell six of COCO's classes as PASCAL VOC does.
_VOC_SPELLINGS = {
    "motorbike": "motorcycle",
    "aeroplane": "airplane",
    "sofa": "couch",
    "pottedplant": "potted plant",
    "diningtable": "dining table",
    "tvmonitor": "tv",
}


@dataclass(frozen=True)
class Proposals:
    logits: Tensor
    """(batch, N); their sigmoid is the score of the class that is measured."""
    boxes: Tensor
    """(batch, N, 4) corners in frame pixels."""
    rival_class: Tensor | None = None
    """(batch, N) logits of a class that a patch can pass the target off as, where one is known."""


class Detector(nn.Module, ABC):
    """Takes frames (batch, 3, height, width), RGB from 0 to 1."""

    def __init__(self, model: Model, head: Head) -> None:
        super().__init__()
        self.model, self.head, self.spec = model, head, ModelSpec.of(model, head)

    @abstractmethod
    def forward(self, frames: Tensor) -> tuple[Tensor, ...]:
        """The raw outputs that `spec` describes. This is what gets exported and scored."""

    def proposals(self, frames: Tensor) -> Proposals:
        """What an objective works on. A family that can reach its own logits gives those."""
        return decode_proposals(self.spec, self(frames))


def decode_proposals(spec: ModelSpec, outputs: Sequence[Tensor]) -> Proposals:
    boxes, columns = spec.split(outputs, spec.class_id + 1)
    return Proposals(logits_of(spec.class_scores(columns).float()), spec.pixel_corners(boxes, torch))


def logits_of(scores: Tensor) -> Tensor:
    """A graph's outputs come after its sigmoids. Rounding can pass 0 or 1."""
    scores = scores + (scores.clamp(0, 1) - scores).detach()
    return (scores + _SMALLEST_SCORE).log() - (1 - scores + 1e-7).log()


def probe_frames(size: Size) -> Tensor:
    """Blotches of colour, which move a detector's outputs more than white noise does."""
    coarse = torch.from_numpy(np.random.RandomState(0).rand(2, 3, 12, 12).astype(np.float32))
    return torch.nn.functional.interpolate(coarse, size=(size.height, size.width), mode="bilinear")


def check_catalogue_class(model: Model, names: Mapping[int, str]) -> None:
    """The catalogue states each class's number. Were it wrong, every figure would be of another class."""
    expected, found = model.catalogue_classes.get(model.person_class), names.get(model.person_class)
    if expected and found and _VOC_SPELLINGS.get(found.lower(), found.lower()) != expected:
        raise InputError(
            f"Class {model.person_class} of {model.checkpoint} is '{found}', where the catalogue expects the "
            f"{expected}. Pass the checkpoint's own file or folder as --model."
        )
