import json

import pytest

from edge_bench import pack_bundle
from edge_runner import InputError, measure, run_bundle
from edge_runner.core.classes import TargetClass, choice_for_labels, class_choice, model_class
from edge_runner.core.geometry import Size
from edge_runner.core.protocol import Thresholds
from edge_runner.datasets.selection import load_datasets
from edge_runner.datasets.targets import Target
from edge_runner.loading.sources import resolve_source
from edge_runner.models.prediction import Generation, Prediction
from edge_runner.pipeline.compositor import make_frame
from edge_runner.pipeline.stages import Scene
from edge_runner.results.outcomes import grade
from tests.support import datasets
from tests.support.commands import assert_refused, json_of, run_command, without_timings
from tests.support.toy_detector import edited

SMALL, LARGE = (2, 2, 12, 22), (20, 10, 100, 90)
WRITERS = [datasets.write_csv, datasets.write_coco, datasets.write_voc, datasets.write_yolo]


def pair():
    (scene,) = datasets.scenes(1)
    return [datasets.Scene(scene.name, scene.image, [LARGE, SMALL])]


def with_small_people(count):
    return [datasets.Scene(s.name, s.image, [*s.boxes, SMALL]) for s in datasets.scenes(count)]


@pytest.mark.parametrize("write", WRITERS)
def test_each_choice_of_targets_in_each_format(tmp_path, write):
    root = write(tmp_path, pair())
    (of_all,), (of_largest,) = (load_datasets(root, "all", targets=t)[0].samples for t in ("all", "largest"))
    assert (of_all.targets, of_all.bystanders) == ((Target(SMALL), Target(LARGE)), ())
    assert (of_largest.targets, of_largest.bystanders) == ((Target(LARGE),), (SMALL,))
    with pytest.raises(InputError, match="With --targets all"):
        load_datasets(root, "all")


@pytest.mark.parametrize(("flag", "bystanders"), [("ignore", [(SMALL,)]), ("iscrowd", [])])
def test_a_crowd_drops_an_image_and_an_ignored_person_does_not(tmp_path, flag, bystanders):
    document = datasets.coco_document(pair())
    document["annotations"][-1][flag] = 1
    root = datasets.write_coco(tmp_path, pair(), document=document)
    (dataset,) = load_datasets(root, "all", targets="all", allow_empty=True)
    assert [sample.bystanders for sample in dataset.samples] == bystanders


@pytest.mark.parametrize(
    ("names", "count", "given", "expected"),
    [
        ({0: "person", 1: "Stop Sign"}, 2, "stop_sign", (1, "stop sign")),
        ({0: "person", 1: "car"}, 2, 1, (1, "car")),
        ({0: "person", 1: "car"}, 2, "0", (0, "person")),
        ({0: "person", 1: "car"}, 2, "vehicle=1", (1, "vehicle")),
        ({}, 80, "car", (2, "car")),
        ({}, 80, 11, (11, "stop sign")),
        ({0: "class0", 1: "class1"}, 2, 1, (1, "class 1")),
    ],
)
def test_a_class_is_looked_up_in_the_model(names, count, given, expected):
    assert tuple(model_class(names, count, class_choice(None, given), "m").values()) == expected


@pytest.mark.parametrize(
    ("person_class", "given", "message"),
    [
        (None, "bus", "has no class 'bus'. Its classes are 0: person, 1: car"),
        (None, "car=0", "'car' is class 1, not 0"),
        (None, 2, "classes 0 to 1 only. Correct --class"),
        (None, " ", "--class is empty"),
        ("guard", "car", "do not go together"),
    ],
)
def test_a_class_that_the_model_lacks_is_refused(person_class, given, message):
    with pytest.raises(InputError, match=message):
        model_class({0: "person", 1: "car"}, 2, class_choice(person_class, given), "m")


def test_labels_are_asked_for_the_name_and_never_for_the_models_number(tmp_path):
    root = datasets.write_coco(tmp_path, pair())
    (dataset,) = load_datasets(root, "all", choice=choice_for_labels(TargetClass("", 7), "dog", 7))
    assert dataset.samples[0].targets == (Target((1, 1, 6, 6), "dog"),)
    with pytest.raises(InputError, match=r"no class 'cat'.*1: dog, 7: person"):
        load_datasets(root, "all", choice=TargetClass("cat", 7))


def test_another_class_gives_the_counts_of_the_same_boxes(toy, blue_patch, tmp_path):
    scenes = datasets.scenes(6)
    people = datasets.write_coco(tmp_path / "people", scenes)
    cars = datasets.write_coco(tmp_path / "cars", scenes, document=datasets.coco_document(scenes, "Car"))
    model = edited(toy, tmp_path / "cars.onnx", names="{0: 'car', 1: 'person'}")
    (expected,) = measure(toy, data=people, patch=blue_patch, split="all")["runs"]
    arguments = ["--model", model, "--data", cars, "--patch", blue_patch, "--split", "all"]
    (run,) = json_of("edge-run", *arguments, "--class", "0")["runs"]
    assert run["hidden"] == expected["hidden"] > 0
    assert run["gray_found"] == expected["gray_found"]
    assert_refused(run_command("edge-run", "--model", model, "--class", "car"), "show no car", "--data")


@pytest.mark.parametrize("targets", ["largest", "all"])
def test_a_bundle_holds_the_whole_scene(toy, blue_patch, tmp_path, targets):
    root = datasets.write_csv(tmp_path / "data", with_small_people(5))
    options = {"data": root, "patch": blue_patch, "split": "all", "targets": targets}
    direct = measure(toy, **options)
    packed = run_bundle(pack_bundle(toy, out=tmp_path / "a.zip", **options)["path"], out=tmp_path / "run")
    keys = ("targets", "gray_found", "hidden", "ghosts", "datasets")
    assert [packed["runs"][0][key] for key in keys] == [
        without_timings(direct)["runs"][0][key] for key in keys
    ]
    assert direct["runs"][0]["targets"] == (10 if targets == "all" else 5)
    assert json.loads((tmp_path / "run/run.json").read_text())["format"] == 3


def test_a_wide_frame_is_padded_at_its_right_with_the_models_level():
    (scene,) = pair()
    frame = make_frame(scene.image, [Target(LARGE)], Size(128, 48), "letterbox-top-left", 0, [SMALL])
    assert frame.pixels[:, :60].any(axis=2).all()
    assert not frame.pixels[:, 60:].any()
    assert (frame.scene.targets[0].box, frame.scene.bystanders) == ((10, 5, 50, 45), ((1, 1, 6, 11),))


def test_a_reply_that_denies_the_class_is_no_malformed_one():
    model = resolve_source("qwen3-vl-2b", target_class="car").model
    reply = Generation(text="There are no cars in the image.", finished=True, prompt_tokens=1, decode_steps=1)
    scene = Scene(model.frame_size, (Target(LARGE, "car"),), (SMALL,))
    assert (
        grade(Prediction(reply=reply, timings_ms={}), scene, model, Thresholds()).why_missing == "no person"
    )
