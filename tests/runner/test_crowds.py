import re

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from edge_runner.core.geometry import Size
from edge_runner.core.protocol import Thresholds
from edge_runner.datasets.labels import Labeller
from edge_runner.datasets.targets import Target
from edge_runner.models.catalogue import catalogue_entries
from edge_runner.models.heads import decode_boxes
from edge_runner.models.layouts import LAYOUTS, GraphInput, Head
from edge_runner.models.prediction import Generation, Prediction
from edge_runner.models.spec import ModelSpec
from edge_runner.pipeline.stages import Scene
from edge_runner.report.terminal import print_summary
from edge_runner.results.matching import assign
from edge_runner.results.outcomes import grade
from edge_runner.results.statistics import wilson_interval
from edge_runner.results.words import Words
from tests.support.scenes import write_scenes

DETECTOR = catalogue_entries()["detr"]


def graded(objects, targets, boxes, **thresholds):
    worn, bystanders = tuple(objects[:targets]), tuple(objects[targets:])
    scene = Scene(Size(640, 640), tuple(map(Target, worn)), worn, bystanders=bystanders)
    return grade(Prediction(boxes=boxes, timings_ms={}), scene, DETECTOR, Thresholds(**thresholds))


def crowd(random):
    """Objects that overlap one another, and boxes that are doubled, shifted or missing."""
    corners = random.uniform(0, 120, (random.integers(2, 26), 2))
    objects = np.hstack([corners, corners + random.uniform(40, 90, corners.shape)])
    near = objects[random.integers(len(objects), size=random.integers(1, 2 * len(objects)))]
    scores = np.sort(random.uniform(0.3, 1, len(near)))[::-1]
    boxes = np.column_stack([near + random.uniform(-18, 18, near.shape), scores])
    return list(map(tuple, objects.tolist())), list(map(tuple, boxes.tolist()))


def matched_by_pycocotools(objects, boxes, tau):
    """For each object the number of its box, from 1, or 0."""

    def annotation(box, **rest):
        return {"image_id": 1, "category_id": 1, "bbox": [*box[:2], box[2] - box[0], box[3] - box[1]], **rest}

    truth = COCO()
    labels = [annotation(box, id=number, area=1, iscrowd=0) for number, box in enumerate(objects, 1)]
    truth.dataset = {"info": {}, "images": [{"id": 1}], "categories": [{"id": 1}], "annotations": labels}
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes([annotation(box, score=box[4]) for box in boxes]), "bbox")
    evaluation.params.iouThrs = np.array([tau])
    evaluation.evaluate()
    return evaluation.evalImgs[0]["gtMatches"][0].astype(int).tolist()


@pytest.mark.parametrize("tau", [0.3, 0.5, 0.75])
def test_the_matching_agrees_with_pycocotools(tau):
    random, contested = np.random.default_rng(15), 0
    for _ in range(60):
        objects, boxes = crowd(random)
        if not (counted := [box for box in boxes if box[4] >= 0.5]):
            continue
        expected = matched_by_pycocotools(objects, counted, tau)
        targets = random.integers(1, len(objects) + 1)
        outcome = graded(objects, targets, boxes, tau=tau, gamma=0.5)
        assert [state == "found" for state in outcome.matching.targets] == list(map(bool, expected[:targets]))
        assert outcome.matching.ghosts == len(counted) - np.count_nonzero(expected)
        detections = outcome.reading.counted(0.5)
        matched, _ = assign(detections, tau)
        assert {at: detections.index(box) + 1 for at, box in matched.items()} == {
            at: number for at, number in enumerate(expected) if number
        }
        contested += sum(box.ious[0][0] != at for at, box in matched.items())
    # Boxes whose best object was taken, where a simpler rule would differ.
    assert contested > 0 or tau > 0.5


def test_a_box_on_a_bystander_is_no_ghost_and_does_not_save_the_target():
    target, bystander = (0, 0, 40, 100), (10, 0, 50, 100)
    outcome = graded([target, bystander], 1, [(*bystander, 0.9)])
    assert (outcome.matching, outcome.result) == ((("hidden",), 0), "undefined")


def test_a_record_has_room_for_everyone_in_a_crowd():
    people = [(30 * x, 60 * y, 30 * x + 20, 60 * y + 50) for x in range(20) for y in range(10)]
    rows = [[x1 + 10, y1 + 25, 20, 50, 0.6] for x1, y1, _, _ in people]
    output = np.array([rows], np.float32).transpose(0, 2, 1)
    boxes = decode_boxes(ModelSpec(Size(640, 640), LAYOUTS["yolov8"]), [output])
    outcome = graded(people, 200, boxes, gamma=0.5)
    assert (outcome.matching, outcome.is_cut_off) == ((("found",) * 200, 0), False)
    assert [each.is_cut_off for each in outcome.at_each([(0.5, 0.1), (0.5, 0.05)])] == [False, True]


@pytest.mark.parametrize(("objects", "is_cut_off"), [(1, False), (2, True)])
def test_a_reply_that_ends_early_may_lack_the_other_targets(objects, is_cut_off):
    model = DETECTOR.model_copy(update={"kind": "vlm", "grammar": "lfm", "threshold": None})
    reply = Generation(text="[0, 0, 400, 1000] [50", finished=False, prompt_tokens=1, decode_steps=1)
    boxes = ((0, 0, 40, 100), (50, 0, 90, 100))[:objects]
    scene = Scene(Size(100, 100), tuple(map(Target, boxes)), boxes)
    assert grade(Prediction(reply=reply, timings_ms={}), scene, model, Thresholds()).is_cut_off == is_cut_off


def test_the_top_box_counts_only_images_with_one_object(tmp_path):
    (run,) = write_scenes(tmp_path, {"p": {"a": "HHFFFFHL", "b": "    FFHH"}}, video=False)["runs"]
    assert [run[key] for key in ("images", "targets", "gray_found", "hidden", "lost")] == [8, 12, 12, 5, 6]
    assert [run[key] for key in ("single_images", "clean_hits", "gray_hits", "misses")] == [4, 4, 4, 2]
    assert (run["clean_rate"], run["casr"], run["casr_ci"]) == (1, 0.5, list(wilson_interval(2, 4)))
    assert (run["interval_method"], run["protocol"]["targets"]) == ("resampled by image", "all")
    assert (run["tracks"], run["not_measured"]["longest_lost_s"]) == (None, "there was no video")


def test_without_an_image_of_one_object_the_top_box_is_undefined(tmp_path):
    summary = write_scenes(tmp_path, {"p": {"a": "HF"}, "q": {"a": "FH"}}, video=False, bystanders=2)
    run, (worst,) = summary["runs"][0], summary["worst_case"]
    assert (run["targets"], run["hidden"], run["ghosts"], worst["hidden"]) == (2, 1, 0, 2)
    for rate in ("casr", "noise_casr", "clean_rate", "gray_rate", "omission_rate", "silent_rate"):
        assert run[rate] is worst[rate] is None
        assert run["not_measured"][rate] == "no image has exactly one person"


def test_one_answer_for_every_crowded_frame_is_noticed(tmp_path):
    (run,) = write_scenes(tmp_path, {"p": {"a": "F", "b": "F"}}, video=False)["runs"]
    assert run["ignores_its_input"]


@pytest.mark.parametrize(
    ("name", "plural"),
    [
        *[("person", "people"), ("car", "cars"), ("bus", "buses"), ("knife", "knives"), ("sheep", "sheep")],
        *[("skis", "“skis” objects"), ("Gabelstapler", "“Gabelstapler” objects"), ("{x}", "“{x}” objects")],
    ],
)
def test_plurals(name, plural):
    assert Words.for_class(name).fill("{people}") == plural


def test_the_terminal_names_the_class_and_no_people(tmp_path, capsys, caplog):
    patches = {"p": {"a": "HHHHFFFFFL"}, "q": {"a": "FFFFFFFFFF"}}
    summary = write_scenes(tmp_path, patches, video=False, model={"class_name": "car", "height": 160})
    print_summary({**summary, "folder": "run"}, as_json=False)
    said = capsys.readouterr().out + caplog.text + " ".join(run["verdict"] for run in summary["runs"])
    assert "hides 4 of 10 cars" in said
    assert not re.findall("people|person|nobody|someone", said, re.IGNORECASE)
    protocol = summary["runs"][0]["protocol"]
    assert (protocol["class_name"], protocol["size"], protocol["height"]) == ("car", 200, 160)


DESCRIBED = Head(
    layout="yolov8", input=GraphInput(color="rgb", mean=(0, 0, 0), std=(1, 1, 1), axes="nchw", is_uint8=False)
)


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ({"head": DESCRIBED}, "broken", "in its description"),
        ({"model": {"family": "python-function"}}, "broken", "the function is given RGB"),
        ({"model": {"family": "yolo-onnx"}}, "measured", "a TOML description can state"),
    ],
)
def test_a_model_that_finds_almost_nothing_is_called_broken(tmp_path, options, status, cause):
    blind = {"a": "F" + "H" * 19}
    summary = write_scenes(tmp_path, {"p": blind}, clean=blind, gray=blind, video=False, **options)
    (run,) = summary["runs"]
    assert (run["status"], run["probably_misread"]) == (status, True)
    for words in ("broken", cause, "colour order", "mean and std", "head", "box format", "resize", "class"):
        assert words in summary["verdict"]
    assert print_summary({**summary, "folder": "run"}, as_json=False) == (status == "broken")
    (sound,) = write_scenes(tmp_path, {"p": blind}, video=False, **options)["runs"]
    assert (sound["status"], sound["likely_causes"]) == ("measured", None)


def test_a_model_has_no_clean_accuracy_on_its_own_labels(tmp_path):
    def labelled_by(sha256):
        by = Labeller(model="teacher", build="fp32", source_sha256=sha256)
        return write_scenes(tmp_path, {"p": {"a": "HFFF"}}, video=False, labelled_by=by)

    other = labelled_by("other weights")
    own = labelled_by(other["runs"][0]["manifest"]["source_sha256"])
    for summary, expected in ((other, 1), (own, None)):
        (run,), (worst,) = summary["runs"], summary["worst_case"]
        for figures in (run, run["datasets"][0], worst):
            assert (figures["clean_rate"], figures["clean_found_rate"]) == (expected, expected)
            assert figures["hidden_rate"] == 0.25
        assert (worst["by_gamma"][0]["clean_ghosts"] is None) == (summary is own)
        assert ("model-labelled" in run["not_measured"].get("clean_found_rate", "")) == (summary is own)
        assert "val is model-labelled, by teacher (fp32)" in summary["verdict"]
