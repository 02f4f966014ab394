"""Reference data that lies beside the checkout and is never committed."""

import os
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
SHARED = CHECKOUT.parent / "shared"
COCO = SHARED / "data/coco"
VOC = SHARED / "data/VOCdevkit"
THYS_PATCH = SHARED / "data/patches/thys-object-score.png"
JUDGE_QUESTIONS = SHARED / "data/judge-questions"
JETSON_CAPTURES = SHARED / "data/jetson-captures.txt"
YOLOV5N = SHARED / "models/yolov5n-320.onnx"

needs_shared = pytest.mark.skipif(
    not COCO.exists() and not os.environ.get("EDGEPATCH_REQUIRE_SHARED"),
    reason="needs the reference photographs and detector in ../shared",
)
