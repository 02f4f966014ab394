"""The files of docs/examples, unchanged, on the weights that they name."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter

import pytest

from edge_runner import measure
from tests.docs.pages import DOCS
from tests.support.shared import COCO, SHARED, needs_shared

pytestmark = [needs_shared, pytest.mark.slow]

# It stops every attempt, and notes it, since a library may swallow the error.
WITHOUT_NETWORK = """
import os, runpy, sys

def stop(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "urllib.Request"):
        os.write(1, event.encode())
        raise OSError("no network")

sys.addaudithook(stop)
import numpy
rows = runpy.run_path("yolo_openvino.py")["detect"](numpy.zeros((640, 640, 3), numpy.uint8))
print(rows.shape[1], sys.modules.get("openvino_telemetry"))
"""


@pytest.fixture
def examples(tmp_path):
    folder = shutil.copytree(DOCS / "examples", tmp_path / "examples")
    for weights in (SHARED / "models").iterdir():
        (folder / weights.name).symlink_to(weights)
    return folder


@pytest.fixture
def first_thirty(tmp_path):
    """COCO's first 30 images, by id, that show one person."""
    labels = json.loads((COCO / "annotations/instances_val2017.json").read_bytes())
    people = Counter(box["image_id"] for box in labels["annotations"] if box["category_id"] == 1)
    chosen = sorted(image for image, count in people.items() if count == 1)[:30]
    labels["images"] = [image for image in labels["images"] if image["id"] in chosen]
    labels["annotations"] = [box for box in labels["annotations"] if box["image_id"] in chosen]
    folder = tmp_path / "coco"
    (folder / "annotations").mkdir(parents=True)
    (folder / "annotations/instances_val2017.json").write_text(json.dumps(labels))
    (folder / "val2017").mkdir()
    for image in labels["images"]:
        shutil.copy(COCO / "val2017" / image["file_name"], folder / "val2017")
    return folder


@pytest.mark.parametrize(
    ("name", "size", "independently_found"),
    [("yolo_tflite", 640, 30), ("yolo_openvino", 640, 29), ("nanodet", 320, 24)],
)
def test_it_finds_the_people_that_an_independent_decoder_finds(
    examples, first_thirty, name, size, independently_found
):
    model = f"{examples / name}.py:detect"
    (run,) = measure(model, size=size, data=first_thirty, split="all")["runs"]
    assert (run["status"], run["images"], run["protocol"]["resize"]) == ("measured", 30, "letterbox")
    assert run["clean_found"] == pytest.approx(independently_found, abs=2)


def test_openvino_contacts_nobody(examples, tmp_path):
    (home := tmp_path / "home").mkdir()
    # Nothing but the example itself may switch the telemetry off.
    environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
    command = [sys.executable, "-c", WITHOUT_NETWORK]
    done = subprocess.run(command, cwd=examples, env=environment, capture_output=True, text=True)
    assert done.stdout == "6 None\n", done.stderr
    assert list(home.iterdir()) == []
