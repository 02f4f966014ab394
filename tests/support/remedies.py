"""Remedies with set weights, for the toy detector."""

import onnx
import torch
from torch import nn

from edge_runner.models import REMEDY_KEY, Remedy
from tests.support.toy_detector import SIZE, edited


def remedy_metadata(kind, marks=(), size=(SIZE, SIZE)):
    remedy = Remedy(
        kind=kind, model="toy", source_sha256="0" * 64, size=size, recipe={}, datasets=[],
        training_images=len(marks), image_passes=1, tools={}, marks=sorted(marks),
    )  # fmt: skip
    return {REMEDY_KEY: remedy.model_dump_json()}


def write_guard(path, bar=0.6, masks=True, marks=(), size=(SIZE, SIZE)):
    """It masks blue cells of 4 px, and raises its alarm where blue exceeds red and green by `bar`."""
    layer = nn.Conv2d(3, 2, 4, 4).requires_grad_(False)
    layer.weight[:] = torch.tensor([-10.0, -10, 20])[:, None, None] / 16
    layer.bias[:] = torch.tensor([-8 if masks else -99, -20 * bar])
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(layer, (torch.rand(1, 3, *size[::-1]),), path, opset_version=17, dynamo=False)
    return edited(path, path, **remedy_metadata("guard", marks, size))


def marked_as_hardened(toy, path, marks=()):
    own = {entry.key: entry.value for entry in onnx.load(toy).metadata_props}
    return edited(toy, path, **own, **remedy_metadata("model", marks))
