"""NanoDet-m, whose six outputs fit no layout that EdgePatch knows, on ONNX Runtime.

edge-run --model nanodet.py:detect
"""

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from suppression import Floats, detections

CLASSES = "coco"
FRAME_SIZE = 320
RESIZE = "letterbox"
PAD = 0
DEPENDS_ON = ["nanodet-m-320.onnx"]

STRIDES = (8, 16, 32)
BGR_MEAN = np.array([103.53, 116.28, 123.675], np.float32)
BGR_STD = np.array([57.375, 57.12, 58.395], np.float32)

# The graph lists its weights as inputs, and each would draw a warning.
onnxruntime.set_default_logger_severity(3)
session = onnxruntime.InferenceSession(DEPENDS_ON[0], providers=["CPUExecutionProvider"])
input_name = session.get_inputs()[0].name
output_names = [f"{kind}_pred_stride_{stride}" for kind in ("cls", "dis") for stride in STRIDES]


def detect(frame: NDArray[np.uint8]) -> Floats:
    batch = ((frame[..., ::-1] - BGR_MEAN) / BGR_STD).transpose(2, 0, 1)[None]
    outputs = [output[0] for output in session.run(output_names, {input_name: batch})]
    scores, logits = outputs[:3], outputs[3:]
    boxes = [_boxes(each, stride, frame.shape[1]) for each, stride in zip(logits, STRIDES, strict=True)]
    return detections(np.vstack(boxes), np.vstack(scores))


def _boxes(logits: Floats, stride: int, width: int) -> Floats:
    """Each cell gives a distribution over its distance, in strides, to each of the box's four sides."""
    logits = logits.reshape(len(logits), 4, -1)
    odds = np.exp(logits - logits.max(axis=2, keepdims=True))
    distances = stride * (odds @ np.arange(odds.shape[2])) / odds.sum(axis=2)
    rows, columns = np.divmod(np.arange(len(logits)), width // stride)
    centres = np.column_stack([columns, rows]) * stride + (stride - 1) / 2
    return np.hstack([centres - distances[:, :2], centres + distances[:, 2:]])
