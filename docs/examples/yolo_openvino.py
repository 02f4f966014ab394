"""Ultralytics' OpenVINO export of YOLO11n.

edge-run --model yolo_openvino.py:detect
"""

import sys

import numpy as np
from numpy.typing import NDArray
from suppression import Floats, corners, detections

# Importing OpenVINO sends usage data, unless it finds its telemetry package missing.
sys.modules["openvino_telemetry"] = None
import openvino  # noqa: E402

CLASSES = "coco"
FRAME_SIZE = 640
RESIZE = "letterbox"
DEPENDS_ON = ["yolo11n_int8_openvino_model"]

network = openvino.Core().compile_model("yolo11n_int8_openvino_model/yolo11n.xml", "CPU")


def detect(frame: NDArray[np.uint8]) -> Floats:
    batch = frame.transpose(2, 0, 1)[None].astype(np.float32) / 255
    table = network(batch)[0][0].T
    return detections(corners(table[:, :4]), table[:, 4:])
