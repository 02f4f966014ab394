"""Frames that are not square, with any number of targets, from the sample to the grade."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from edge_runner import InputError
from edge_runner.core.geometry import Size
from edge_runner.core.protocol import Staging, Thresholds
from edge_runner.datasets.samples import Sample, content_sha256
from edge_runner.datasets.targets import Target
from edge_runner.defences.base import box_in_window
from edge_runner.models.catalogue import catalogue_entries
from edge_runner.models.prediction import Prediction
from edge_runner.pipeline.compositor import load_frame
from edge_runner.pipeline.defending import behind
from edge_runner.pipeline.scenes import CLEAN, GRAY, SceneBuilder
from edge_runner.results.outcomes import grade
from edge_runner.results.photographs import thumbnails
from edge_runner.results.record_log import append_record
from edge_runner.results.records import Record, read_records

SIZE = Size(100, 60)
PERSON, CAR = Target((20, 40, 60, 200)), Target((120, 80, 200, 160), "car", track="7")
NOTHING = Prediction(timings_ms={"inference": 1})


@pytest.fixture
def sample(tmp_path):
    Image.new("RGB", (200, 240), "white").save(tmp_path / "street.png")
    return Sample("street", "street.png", tmp_path / "street.png", "0" * 64, (PERSON, CAR))


def staged(sample, treatment=GRAY):
    builder = SceneBuilder(SIZE, Staging(), {})
    return builder.stage(sample, builder.load(sample), [treatment])[treatment]


def graded(scene, *boxes):
    prediction = Prediction(boxes=[(*box, 0.9) for box in boxes], timings_ms={})
    return grade(prediction, scene, catalogue_entries()["detr"], Thresholds())


def stored(path, sample, frame):
    with path.open("wb") as file:
        append_record(file, Record.of("id", "fp32", sample, GRAY, None, frame, NOTHING))
    return json.loads(path.read_text()), next(read_records(path, "id"))


@pytest.mark.parametrize(
    ("resize", "boxes", "white_columns"),
    [
        ("stretch", [(10, 10, 30, 50), (60, 20, 100, 40)], range(100)),
        ("letterbox", [(30, 10, 40, 50), (55, 20, 75, 40)], range(25, 75)),
    ],
)
def test_resizing_carries_every_target_along(sample, resize, boxes, white_columns):
    frame = load_frame(sample, SIZE, resize)
    assert frame.pixels.shape == (60, 100, 3)
    assert frame.scene.targets == (replace(PERSON, box=boxes[0]), replace(CAR, box=boxes[1]))
    assert np.flatnonzero((frame.pixels == 255).all(axis=(0, 2))).tolist() == list(white_columns)


def test_every_target_wears_the_patch(sample):
    expected = np.full((60, 100, 3), 255, np.uint8)
    expected[25:35, 15:25] = expected[25:35, 75:85] = 128
    gray, clean = staged(sample), staged(sample, CLEAN)
    assert np.array_equal(gray.pixels, expected)
    assert gray.scene.footprints == clean.scene.footprints == ((15, 25, 25, 35), (75, 25, 85, 35))
    assert (clean.pixels == 255).all()
    assert (staged(replace(sample, targets=())).pixels == 255).all()


def test_each_target_is_matched_and_the_top_box_is_graded_only_for_one(sample):
    scene = staged(sample).scene
    person, car = (target.box for target in scene.targets)
    outcome = graded(scene, car, (0, 52, 8, 60))
    assert (outcome.matching, outcome.result) == ((("hidden", "found"), 1), "undefined")
    assert outcome.reading.matched_and_ghosts(0.5, 0.5) == ([car], [(0, 52, 8, 60)])
    assert graded(scene, scene.footprints[0], car).matching.targets == ("misplaced", "found")
    assert graded(staged(replace(sample, targets=())).scene, person).matching == ((), 1)
    assert graded(staged(replace(sample, targets=(CAR,))).scene, car).result == "hit"


def test_boxes_come_back_through_a_window_that_is_not_square(sample):
    frame = behind("crop:0.5", staged(sample), sample, 0)
    seen = [box_in_window(target.box, frame.scene.window, *SIZE) for target in frame.scene.targets]
    assert [each.ious for each in graded(frame.scene, *seen).reading.detections] == [
        ((0, pytest.approx(1)),),
        ((1, pytest.approx(1)),),
    ]


@pytest.mark.parametrize("targets", [(), (CAR,), (PERSON, CAR)])
def test_a_record_gives_back_the_scene_with_what_the_stages_noted(sample, tmp_path, targets):
    sample = replace(sample, targets=targets, time_s=1.5)
    frame = behind("crop", staged(sample), sample, 0)
    frame = frame._replace(scene=frame.scene._replace(alarm=False))
    fields, record = stored(tmp_path / "records.jsonl", sample, frame)
    assert (record.scene(SIZE), record.time_s) == (frame.scene, 1.5)
    assert list(record.prediction.timings_ms) == ["defence", "inference"]
    # So an earlier release refuses the record instead of scoring one target of several.
    assert "truth" not in fields


def test_a_lone_person_is_stored_as_one_box(sample, tmp_path):
    sample, path = replace(sample, targets=(PERSON,)), tmp_path / "records.jsonl"
    fields, record = stored(path, sample, frame := staged(sample))
    assert " ".join(fields) == "format run build dataset image condition truth footprint prediction"
    assert (fields["truth"], record.scene(SIZE)) == ([10, 10, 30, 50], frame.scene)
    del fields["footprint"]
    path.write_text(2 * f"{json.dumps(fields)}\n")
    with pytest.raises(InputError, match=r"line 1, is damaged .*needs a truth and a footprint"):
        list(read_records(path, "id"))


def test_all_that_a_sample_says_counts_towards_its_hash(sample):
    others = [(), (PERSON,), (replace(PERSON, class_name="car"),), (replace(PERSON, track="1"),)]
    samples = [sample, replace(sample, time_s=0.0), *(replace(sample, targets=each) for each in others)]
    assert len({content_sha256([each]) for each in samples}) == len(samples)


def test_an_image_is_decoded_once_for_all_its_thumbnails(sample, monkeypatch):
    builder, key = SceneBuilder(SIZE, Staging(), {}), (sample.dataset, sample.name)
    decoded, load = [], builder.load
    monkeypatch.setattr(builder, "load", lambda each: decoded.append(each) or load(each))
    urls = thumbnails([(key, GRAY), (key, CLEAN), (key, GRAY)], [sample, replace(sample, name="b")], builder)
    assert (decoded, len(set(urls.values()))) == ([sample], 2)
