"""The description that a refusal offers for an ONNX file, filled in as far as the file shows."""

import json
from contextlib import suppress

import numpy as np

from edge_runner.core.geometry import Size
from edge_runner.loading.class_names import COCO, COCO_BY_ID
from edge_runner.loading.described_outputs import NamedOutputs, role_names
from edge_runner.loading.description import BUILT_IN_HEADS
from edge_runner.loading.onnx_file import OnnxFile, probe_pixels
from edge_runner.loading.onnx_ports import listed
from edge_runner.loading.yolo_layout import V5_ANCHORS, are_undecoded, cell_counts
from edge_runner.models.layouts import Axes
from edge_runner.models.spec import Preprocessing
from edge_runner.runtimes.onnx import to_batch

AS_A_FUNCTION = "Call it from a Python function, and give --model x.py:detect (see docs/python-models.md)."

_USUAL_PIXELS: dict[str, object] = {
    "color": "rgb",
    "mean": [0, 0, 0],
    "std": [255, 255, 255],
    "resize": "stretch",
}
_PIXELS_OF_HEAD: dict[str, dict[str, object]] = {
    "yolox": {"color": "bgr", "std": [1, 1, 1], "resize": "letterbox-top-left"},
    "yolov5": {"resize": "letterbox"},
    "yolov8": {"resize": "letterbox"},
    "detr": {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]},
}
_NOTES = {
    "head": ", ".join(BUILT_IN_HEADS),
    "classes": '"coco", "coco91", a list of names, or a file of them',
    "size": "width by height",
    "color": "rgb or bgr",
    "mean": "(pixel - mean) / std, on pixels from 0 to 255",
    "resize": "stretch, letterbox or letterbox-top-left",
    "box_format": "xyxy, yxyx, xywh or cxcywh",
    "box_units": "pixels or fractions",
}


def what_to_write(file: OnnxFile, default_size: Size) -> str:
    """The remedy for a file that is not recognised."""
    if (image := file.image) is None:
        return f"A description needs one colour image in float or uint8 as its input. {AS_A_FUNCTION}"
    axes = image.possible_axes[0]
    width, height = image.side(axes, "w"), image.side(axes, "h")
    size = Size(width or default_size.width, height or default_size.height)
    outputs = _probe(file, axes, size)
    shown = _shown_by_outputs(outputs, size)
    if not shown and sum(values.ndim >= 3 for values in outputs.values()) > 2:
        return (
            f"No built-in head reads its {len(outputs)} outputs, which are still to be put together, as "
            f"NanoDet's are. {AS_A_FUNCTION}"
        )
    entries: dict[str, object] = {"file": file.path.name, "head": "", "classes": "", **shown}
    if file.metadata.names:
        del entries["classes"]
    entries |= {"size": f"{size.width}x{size.height}", "layout": "nhwc" if axes.endswith("c") else "nchw"}
    pixels = _USUAL_PIXELS | _PIXELS_OF_HEAD.get(str(entries["head"]), {})
    if image.type == "uint8":
        del pixels["mean"], pixels["std"]
    lines = [
        f"# It takes {listed(file.inputs)!r}",
        f"# and gives {listed(file.outputs)!r}.",
        *_lines(entries),
        "# The file cannot show the rest. Check it against the code that runs the model.",
        *_lines(pixels),
    ]
    name = file.path.with_suffix(".toml").name
    return f"Complete this description, save it beside the file as {name}, and give that as --model:\n\n" + (
        "\n".join(lines)
    )


def _probe(file: OnnxFile, axes: Axes, size: Size) -> NamedOutputs:
    preprocessing = Preprocessing(axes=axes, is_uint8=file.inputs[0].type == "uint8")
    # A graph that does not run at this size leaves more to fill in.
    with suppress(Exception):
        return file.run(to_batch(next(probe_pixels(size)), preprocessing))
    return {}


def _shown_by_outputs(outputs: NamedOutputs, size: Size) -> dict[str, object]:
    """Empty where there is no sign of any head."""
    if {"boxes", "labels"} <= (roles := role_names("boxes-scores-labels", list(outputs))).keys():
        is_tensorflow = roles["boxes"].startswith("detection_boxes")
        box_format, units = ("yxyx", "fractions") if is_tensorflow else ("xyxy", "pixels")
        return {"head": "boxes-scores-labels", "outputs": roles, "box_format": box_format, "box_units": units}
    if len(roles := role_names("detr", list(outputs))) == 2:
        logits = outputs[roles["logits"]].shape[-1]
        known = {len(COCO_BY_ID) + 1: ("detr", "coco91"), len(COCO): ("rt-detr", "coco")}
        head, classes = known.get(logits, ("", ""))
        return {"head": head, "classes": classes, "outputs": roles}
    if len(outputs) >= 3 and any(values.ndim < 3 for values in outputs.values()):
        return {"outputs": {"boxes": "", "scores": "", "labels": ""}}
    tables = [values[0] for values in outputs.values() if values.ndim == 3 and len(values)]
    if len(tables) != 1:
        return {}
    (rows, columns), cells = tables[0].shape, cell_counts(size)
    if rows in cells and are_undecoded(np.asarray(tables[0][:, :4]), size):
        head, count = "yolox", columns - 5
    elif rows / V5_ANCHORS in cells:
        head, count = "yolov5", columns - 5
    else:
        head, count = ("yolov8", rows - 4) if columns in cells else ("", 0)
    return {"head": head, "classes": "coco" if count == len(COCO) else ""}


def _lines(entries: dict[str, object]) -> list[str]:
    def written(value: object) -> str:
        if isinstance(value, dict):
            return f"{{ {', '.join(f'{key} = {written(item)}' for key, item in value.items())} }}"
        return json.dumps(value, ensure_ascii=False)

    lines = {key: f"{key} = {written(value)}" for key, value in entries.items()}
    return [f"{line:<28}  # {_NOTES[key]}" if key in _NOTES else line for key, line in lines.items()]
