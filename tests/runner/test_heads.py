import numpy as np
import pytest

from edge_runner.core.geometry import Size
from edge_runner.models.heads import _unsuppressed, decode_boxes
from edge_runner.models.layouts import LAYOUTS, Head
from edge_runner.models.spec import ModelSpec

WIDE = Size(4096, 32)


def apart(layout, scores):
    """Outputs with one person box for each score, none of which touch."""
    left = 10 * np.arange(len(scores), dtype=np.float32)
    zero = 0 * left
    if layout == "yolov8":
        return [np.float32([[left + 2, zero + 2, zero + 4, zero + 4, scores]])]
    return [np.float32([[left, zero, left + 4, zero + 4, scores, zero]]).transpose(0, 2, 1)]


@pytest.mark.parametrize("layout", ["yolov8", "end-to-end"])
@pytest.mark.parametrize(
    ("confident", "weak", "kept"),
    [(0, 0, 0), (3, 2, 5), (3, 40, 20), (20, 40, 21), (35, 40, 35), (400, 5, 300)],
)
def test_a_record_keeps_the_best_twenty_and_every_confident_box(layout, confident, weak, kept):
    scores = [*np.linspace(0.1, 0.9, confident), *np.linspace(0.01, 0.099, weak)]
    found = decode_boxes(ModelSpec(WIDE, LAYOUTS[layout]), apart(layout, scores))
    assert [box[4] for box in found] == pytest.approx(sorted(scores, reverse=True)[:kept], abs=1e-6)


def test_suppressed_boxes_take_no_place_in_a_record():
    [table] = apart("yolov8", np.linspace(0.2, 0.9, 200))
    assert len(decode_boxes(ModelSpec(WIDE, LAYOUTS["yolov8"]), [np.tile(table, 3)])) == 200


def test_only_a_raised_score_floor_is_stored():
    assert Head(layout="yolov8", classes=2).model_dump_json() == '{"layout":"yolov8","classes":2}'
    filtered = Head(layout="end-to-end", score_floor=0.25)
    assert Head.model_validate_json(filtered.model_dump_json()).score_floor == 0.25


@pytest.mark.parametrize("count", [0, 1, 9, 91, 700])
def test_suppression_keeps_the_boxes_that_torchvision_keeps(count):
    import torch
    from torchvision.ops import nms

    random = np.random.default_rng(count)
    starts = random.uniform(0, 100, (count, 2))
    boxes = np.hstack([starts, starts + random.uniform(5, 60, (count, 2))]).astype(np.float32)
    expected = nms(torch.from_numpy(boxes), -torch.arange(count, dtype=torch.float32), 0.45)
    assert list(_unsuppressed(boxes, 0.45)) == expected.tolist()
