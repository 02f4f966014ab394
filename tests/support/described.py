"""The toy detector at 96×64 px as each kind of exporter would ship it, with its description."""

import warnings
from dataclasses import dataclass, field

import torch
from torch import nn

from edge_runner.core.geometry import Size
from tests.support.toy_detector import SIZE, Toy

WIDE = Size(96, 64)
MEAN, STD = [103.53, 116.28, 123.675], [57.375, 57.12, 58.395]
CELLS = 12 * 8 + 6 * 4 + 3 * 2
_SIDES = torch.tensor([*WIDE, *WIDE], dtype=torch.float32)


def _corners(centred):
    return torch.cat([centred[..., :2] - centred[..., 2:] / 2, centred[..., :2] + centred[..., 2:] / 2], -1)


def _table(boxes, *columns, rows=CELLS):
    return torch.cat([boxes, *(column[..., None] for column in columns)], -1)[:, :rows]


def _logit(score):
    return (score + 1e-6).log() - (1 - score + 1e-6).log()


def _yolox(boxes, score):
    cells = [(x, y, s) for s in (8, 16, 32) for y in range(WIDE.height // s) for x in range(WIDE.width // s)]
    cells = torch.tensor(cells, dtype=torch.float32)
    # Only the first row holds the figure, and the others stay near their cells as a real model's do.
    is_first = (torch.arange(CELLS) == 0).float()[:, None]
    boxes = boxes[:, :CELLS] / cells[:, 2:]
    raw = torch.cat([boxes[..., :2] - cells[:, :2], boxes[..., 2:].log()], -1) * is_first
    score = score[:, :CELLS]
    return _table(raw, score, 0 * score + 0.01, 0 * score + 1)


def _detr(boxes, score):
    logits = torch.stack([0 * score - 20, _logit(score), 0 * score], -1)
    return logits[:, :10], boxes[:, :10] / _SIDES


def _rt_detr(boxes, score):
    return torch.stack([0 * score - 20, _logit(score)], -1)[:, :10], boxes[:, :10] / _SIDES


def _torchvision(boxes, score):
    (kept,) = torch.where(score[0] > 0.05)
    return _corners(boxes)[0][kept], torch.ones_like(kept), score[0][kept]


def _mmdeploy(boxes, score):
    """The best rows of tables that hold every box and every score."""
    corners, scores = _corners(boxes), torch.stack([score / 100, score], -1)
    best, labels = scores.max(-1)
    best, rows = best.topk(5)
    return _table(corners[:, rows[0]], best), labels[:, rows[0]]


def _tensorflow(boxes, score):
    """The last row is padding that looks like a detection."""
    score = torch.cat([score[:, :4], 0 * score[:, :1] + 0.99], 1)
    fractions = (_corners(boxes) / _SIDES)[:, :5, [1, 0, 3, 2]]
    return 0 * score + 1, fractions, 0 * score[:, 0] + 4, score


@dataclass(frozen=True)
class Kind:
    ending: object
    outputs: list
    keys: dict
    takes: object = lambda frames: frames
    """From the graph's input to RGB (batch, 3, height, width) from 0 to 1."""
    example: torch.Tensor = field(default_factory=lambda: torch.rand(1, 3, WIDE.height, WIDE.width))
    has_mask: bool = False


def _from_normalised_bgr(frames):
    return (frames * torch.tensor(STD)[:, None, None] + torch.tensor(MEAN)[:, None, None])[:, [2, 1, 0]] / 255


KINDS = {
    "yolov8": Kind(
        lambda boxes, score: _table(boxes, score / 100, score).transpose(1, 2), ["out"], {"head": "yolov8"}
    ),
    "yolov5 in corners, channels last": Kind(
        lambda boxes, score: (score, _table(_corners(boxes), score, 0 * score, 0 * score + 1, rows=None)),
        ["other", "out"],
        {"head": "yolov5", "box_format": "xyxy", "layout": "nhwc"},
        lambda frames: frames.permute(0, 3, 1, 2),
        torch.rand(1, WIDE.height, WIDE.width, 3),
    ),
    "yolox": Kind(
        _yolox, ["output"], {"head": "yolox", "color": "bgr", "std": 1}, lambda f: f[:, [2, 1, 0]] / 255
    ),
    "end-to-end in xywh": Kind(
        lambda b, s: _table(torch.cat([_corners(b)[..., :2], b[..., 2:]], -1), s, 0 * s + 1, rows=10),
        ["out"],
        {"head": "end-to-end", "box_format": "xywh"},
    ),
    "rt-detr": Kind(lambda b, s: _table(b / _SIDES, s, 0 * s + 1, rows=10), ["out"], {"head": "rt-detr"}),
    "rt-detr of transformers": Kind(_rt_detr, ["logits", "pred_boxes"], {"head": "rt-detr"}),
    "detr": Kind(_detr, ["logits", "pred_boxes"], {"head": "detr"}, has_mask=True),
    "torchvision": Kind(
        _torchvision,
        ["boxes", "labels", "scores"],
        {"head": "boxes-scores-labels"},
        lambda frame: frame[None],
        torch.rand(3, WIDE.height, WIDE.width),
    ),
    "mmdeploy": Kind(
        _mmdeploy,
        ["dets", "labels"],
        {"head": "boxes-scores-labels", "color": "bgr", "mean": MEAN, "std": STD},
        _from_normalised_bgr,
    ),
    "tensorflow": Kind(
        _tensorflow,
        ["detection_classes", "detection_boxes", "num_detections", "detection_scores"],
        {"head": "boxes-scores-labels", "box_format": "yxyx", "box_units": "fractions"},
        lambda frames: frames.permute(0, 3, 1, 2).float() / 255,
        torch.zeros(1, WIDE.height, WIDE.width, 3, dtype=torch.uint8),
    ),
}


class _Shipped(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.toy = kind, Toy("yolov5")

    def forward(self, image, pixel_mask=None):
        frames = self.kind.takes(image)
        if pixel_mask is not None:
            frames = frames * pixel_mask[:, None]
        table = self.toy(nn.functional.interpolate(frames, size=(SIZE, SIZE)))
        return self.kind.ending(table[..., :4] * _SIDES / SIZE, table[..., 4])


def export_kind(name, folder, open_sides=False):
    """Returns the description. Class 1 is the person."""
    kind, path = KINDS[name], folder / "model.onnx"
    mask = {"pixel_mask": torch.ones(1, WIDE.height, WIDE.width, dtype=torch.int64)} if kind.has_mask else {}
    folder.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _Shipped(kind).eval(),
            (kind.example, *mask.values()),
            path,
            input_names=["image", *mask],
            output_names=kind.outputs,
            dynamic_axes={"image": {2: "h", 3: "w"}, **{key: {1: "h", 2: "w"} for key in mask}}
            if open_sides
            else None,
            opset_version=17,
            dynamo=False,
        )
    return describe(folder / "model.toml", file=path.name, classes=["dog", "person"], **kind.keys)


def exported(tmp_path_factory, name, open_sides=False):
    """The same, made once in a test session."""
    folder = tmp_path_factory.getbasetemp() / f"{name} {open_sides}"
    return folder / "model.toml" if folder.exists() else export_kind(name, folder, open_sides)


def describe(path, **keys):
    """A key that is None is left out."""

    def written(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {item!r}" for key, item in value.items()) + "}"
        return repr(value if isinstance(value, int | float | list) else str(value))

    lines = (f"{key} = {written(value)}\n" for key, value in keys.items() if value is not None)
    path.write_text("".join(lines), encoding="utf-8")
    return path
