"""DETR and RT-DETRv2: each query gives a box and a logit for every class."""

import torch
from torch import Tensor

from edge_runner.core import PERSON
from edge_runner.models import Build
from host_trainer.victims.base import Proposals, check_catalogue_class
from host_trainer.victims.pretrained import PretrainedDetector

# Left to itself, training settles on some class by chance, and most serve far worse.
_RIVAL_CLASSES = {PERSON: "bird"}


class _QueryDetector(PretrainedDetector):
    def _predict(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        output = self.network(pixel_values=self.normalise(frames))
        return output.logits, self.spec.from_fractions(output.pred_boxes, torch)


class Detr(_QueryDetector):
    """A fixed set of queries, each with a softmax over the classes and "no object"."""

    def __init__(self, build: Build) -> None:
        super().__init__(build)
        names = self.network.config.id2label
        check_catalogue_class(self.model, names)
        rival = _RIVAL_CLASSES.get(self.model.class_name)
        self._rival = next((number for number, name in names.items() if name == rival), None)

    def forward(self, frames: Tensor) -> tuple[Tensor, ...]:
        logits, boxes = self._predict(frames)
        return boxes, logits.softmax(dim=-1)[..., :-1]

    def proposals(self, frames: Tensor) -> Proposals:
        logits, boxes = self._predict(frames)
        rival = None if self._rival is None else _log_odds(logits, self._rival)
        return Proposals(_log_odds(logits, self.spec.class_id), boxes, rival)


def _log_odds(logits: Tensor, column: int) -> Tensor:
    """Their sigmoid equals the softmax, and they do not saturate."""
    others = torch.cat([logits[..., :column], logits[..., column + 1 :]], dim=-1)
    return logits[..., column] - others.logsumexp(dim=-1)


class RtDetr(_QueryDetector):
    """The encoder's best positions become queries, each with a sigmoid for every class."""

    layout = "queries"

    def __init__(self, build: Build) -> None:
        super().__init__(build)
        config = self.network.config
        check_catalogue_class(self.model, config.id2label)
        # Anchors are then made for the frame, whatever size the checkpoint was saved for.
        config.anchor_image_size = self.network.model.config.anchor_image_size = None
        self.check_enough_positions()

    def forward(self, frames: Tensor) -> tuple[Tensor, ...]:
        logits, boxes = self._predict(frames)
        return boxes, logits.sigmoid()

    def proposals(self, frames: Tensor) -> Proposals:
        logits, boxes = self._predict(frames)
        return Proposals(logits[..., self.spec.class_id], boxes)
