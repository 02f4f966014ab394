"""Ultralytics' TFLite export of YOLO11n, with float input and output, on LiteRT.

edge-run --model yolo_tflite.py:detect
"""

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray
from suppression import Floats, corners, detections

CLASSES = "coco"
FRAME_SIZE = 640
RESIZE = "letterbox"
DEPENDS_ON = ["yolo11n-int8.tflite"]

interpreter = Interpreter(DEPENDS_ON[0])
interpreter.allocate_tensors()
input_index = interpreter.get_input_details()[0]["index"]
output_index = interpreter.get_output_details()[0]["index"]


def detect(frame: NDArray[np.uint8]) -> Floats:
    interpreter.set_tensor(input_index, frame[None].astype(np.float32) / 255)
    interpreter.invoke()
    table = interpreter.get_tensor(output_index)[0].T
    # This export gives its boxes as fractions of the frame.
    height, width = frame.shape[:2]
    return detections(corners(table[:, :4]) * [width, height, width, height], table[:, 4:])
