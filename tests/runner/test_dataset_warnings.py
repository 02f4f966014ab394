"""Labels that can mean two things: rows, classes, and boxes on turned photographs."""

import pytest
from PIL import Image

from edge_runner import InputError
from edge_runner.core.person_class import person_ids
from edge_runner.datasets.selection import load_datasets
from edge_runner.loading.sources import resolve_source
from tests.support import datasets as make

SCENES = make.scenes(6)
EXPECTED = {scene.name[:-4]: scene.boxes[0] for scene in SCENES}
WRITERS = [make.write_coco, make.write_voc, make.write_yolo, make.write_csv]
BOX, TRUTH = "0 .5 .5 .5 .5", (30, 24, 90, 72)
SQUARE = "0 .25 .25 .75 .25 .75 .75 .25 .75"


def boxes(path, **options):
    (dataset,) = load_datasets(path, "all", **options)
    return {sample.path.stem: sample.truth for sample in dataset.samples}


def write_rows(root, *rows):
    make.save_images(root / "images", SCENES[: len(rows)])
    return make.put(root, {f"labels/scene{index:03}.txt": row for index, row in enumerate(rows)})


@pytest.mark.parametrize(
    "rows",
    [
        [f"{BOX} .91", f"{BOX} 4"],
        [f"{BOX} .91 1", f"{BOX} .88 2", f"{BOX} 1 0"],
        [f"{BOX} .91 -1", f"{BOX} 17 .91"],
        [SQUARE, "0 .25 .25 .75 .25 .5 .75"],
        [f"{BOX} .4 .4 2 0 0 0", f"{BOX} .4 .4 1"],
    ],
)
def test_yolo_rows_whose_meaning_the_dataset_shows(tmp_path, rows):
    assert list(boxes(write_rows(tmp_path, *rows)).values()) == [TRUTH] * len(rows)


def test_a_triangle_at_the_edge_among_polygons_is_one(tmp_path):
    assert boxes(write_rows(tmp_path, SQUARE, "0 .25 .5 .5 .25 .75 1"))["scene001"] == (30, 24, 90, 96)


@pytest.mark.parametrize(
    ("row", "cause", "task"),
    [
        (f"{BOX} .91 1", "a confidence and a track id, or a polygon", "detect"),
        (f"{BOX} .4 .3 .6 .3 .4 .7 .6 .7", "keypoints, or a polygon", "detect"),
        (f"{SQUARE} .91", "polygon, perhaps with a confidence", "segment"),
        (f"{SQUARE} .91 12", "polygon, perhaps with a confidence", "segment"),
    ],
)
def test_yolo_rows_of_two_meanings_are_refused_and_the_cure_works(tmp_path, row, cause, task):
    with pytest.raises(InputError, match=f"scene000.txt, line 1: .*{cause}.*task: {task}"):
        boxes(write_rows(tmp_path, row))
    assert boxes(make.put(tmp_path, {"data.yaml": f"task: {task}"})) == {"scene000": TRUTH}


@pytest.mark.parametrize("write", [make.write_coco, make.write_voc, make.write_csv])
def test_a_box_in_fractions_is_refused_even_among_pixels(tmp_path, write):
    write(tmp_path, [*SCENES, make.Scene("a.png", SCENES[0].image, [(0.25, 0.25, 0.75, 1)])])
    with pytest.raises(InputError, match=r"in fractions of the image.*multiply"):
        boxes(tmp_path)


@pytest.mark.parametrize(
    ("write", "box", "doubt"),
    [
        (make.write_coco, (50, 40, 50 + 110, 40 + 90), "fit as two corners"),
        (make.write_coco, (100, 70, 100 + 30, 70 + 40), "fit as a centre and a size"),
        (make.write_yolo, (6 - 30, 6 - 30, 6 + 30, 6 + 30), "reach beyond their image"),
        (make.write_coco, TRUTH, None),
        (make.write_yolo, TRUTH, None),
    ],
)
def test_boxes_that_fit_only_another_convention_draw_a_notice(tmp_path, caplog, write, box, doubt):
    boxes(write(tmp_path, [make.Scene(scene.name, scene.image, [box]) for scene in SCENES]))
    assert doubt in caplog.text if doubt else "Check them" not in caplog.text


def test_boxes_in_percent_draw_a_notice(tmp_path, caplog):
    boxes(make.write_csv(tmp_path, [make.Scene(s.name, s.image.resize((400, 300)), [TRUTH]) for s in SCENES]))
    assert "in percent" in caplog.text


@pytest.mark.parametrize("write", WRITERS)
def test_identical_rows_count_once(tmp_path, write):
    twice = [make.Scene(scene.name, scene.image, scene.boxes * 2) for scene in SCENES]
    two = make.Scene("two.png", SCENES[0].image, [(10, 10, 50, 50), (11, 10, 50, 50)])
    assert boxes(write(tmp_path, [*twice, two])) == EXPECTED


@pytest.mark.parametrize("total", ["Total,{}", "Yhteensä,{}", ",{}", "Grand total:,6,,,", ",,,TOTAL,6"])
def test_a_total_row_is_no_image(tmp_path, total):
    table = make.write_csv(tmp_path, make.renamed(SCENES, "total {}.png")) / "boxes.csv"
    sums = ",".join(str(sum(column)) for column in zip(*EXPECTED.values(), strict=True))
    table.write_text(table.read_text() + total.format(sums), encoding="utf-8")
    info = load_datasets(tmp_path, "all")[0].info
    assert (info.labelled, info.selected, info.unreadable) == (6, 6, 0)


@pytest.mark.parametrize(
    ("names", "annotated", "choice", "expected"),
    [
        ({0: "person", 1: "pedestrian"}, {1}, None, {1}),
        ({0: "person", 1: "worker"}, {1}, "1", {1}),
        ({0: "people", 1: "0", 2: "1"}, {1, 2}, None, {1}),
        ({}, {1}, None, {1}),
        ({0: "person", 1: "car"}, {5}, None, set()),
        ({}, None, "Worker", {0}),
        ({}, None, "guard=3", {3}),
        ({0: "dog", 1: "guard"}, {0, 1}, "guard=0", {1}),
        ({0: "dog", 1: "person"}, None, "guard", {1}),
    ],
)
def test_the_class_is_chosen_among_those_with_boxes(names, annotated, choice, expected):
    assert person_ids(names, choice, "x", annotated) == expected


def test_a_person_class_that_nobody_drew_points_to_those_that_are_used(tmp_path):
    make.put(make.write_yolo(tmp_path, SCENES, person=1), {"classes.txt": "person\nguard\ncar"})
    with pytest.raises(InputError, match="The classes that have boxes are 1: guard, 2: car"):
        boxes(tmp_path)


def test_further_classes_that_may_be_people_are_named(tmp_path, caplog):
    boxes(make.put(make.write_yolo(tmp_path, SCENES), {"classes.txt": "person\ncar\nperson-sitting"}))
    assert "do not count as people: 2: person-sitting" in caplog.text


@pytest.mark.parametrize(
    ("names", "choice", "cure"),
    [
        ({}, "car", "'car=0'"),
        ({0: "class0", 1: "class1"}, "excavator", "'excavator=0'"),
        ({0: "person"}, "car", "use --class"),
        ({0: "pedestrian"}, "Car", "use --class"),
    ],
)
def test_people_are_not_scored_against_cars(names, choice, cure):
    with pytest.raises(InputError, match=cure):
        person_ids(names, choice, "model.onnx")


def test_a_catalogue_model_is_not_scored_against_cars():
    with pytest.raises(InputError, match="people would be scored against 'car'"):
        resolve_source("detr", person_class="car")


def write_turned(root, stated, orientation=6, write=make.write_coco, **options):
    """Files of 96×120 pixels that are shown as 120×96, with labels that declare the former."""
    stored = SCENES[0].image.transpose(Image.Transpose.ROTATE_90)
    scenes = [make.Scene(f"{index}.png", stored, [box]) for index, box in enumerate(stated)]
    if options:
        document = make.coco_document(scenes) | {"info": {"contributor": "Label Studio"}}
        document["annotations"][1]["segmentation"] = options["segmentation"]
        make.write_coco(root, scenes, document=document)
    else:
        write(root, scenes)
    exif = Image.Exif()
    exif[0x0112] = orientation
    for path in list(root.rglob("*.png")):
        stored.save(path, exif=exif)
    return root


@pytest.mark.parametrize(
    ("stated", "segmentation"), [((10, 20, 50, 90), []), ((8, 25, 40, 112.5), [[8, 25, 40, 25, 40, 112.5]])]
)
def test_label_studio_declares_the_stored_size_but_draws_upright(tmp_path, stated, segmentation):
    assert boxes(write_turned(tmp_path, [stated], segmentation=segmentation)) == {"0": (10, 20, 50, 90)}


@pytest.mark.parametrize("write", [make.write_coco, make.write_voc, make.write_csv])
@pytest.mark.parametrize(
    ("telling", "truth", "notice"),
    [
        ((60, 5, 115, 50), (10, 20, 50, 90), "upright picture"),
        ((5, 60, 50, 115), (30, 10, 100, 50), "sideways"),
    ],
)
def test_a_box_that_fits_one_way_only_decides_for_the_others(tmp_path, caplog, write, telling, truth, notice):
    assert boxes(write_turned(tmp_path, [(10, 20, 50, 90), telling], write=write))["0"] == truth
    assert f"drawn on the {notice}" in caplog.text


@pytest.mark.parametrize(("write", "orientation"), [(make.write_yolo, 6), (make.write_coco, 3)])
def test_a_turn_that_the_labels_cannot_show_draws_a_notice(tmp_path, caplog, write, orientation):
    boxes(write_turned(tmp_path, [(10, 20, 50, 90)], orientation, write))
    assert "1 photograph(s) are turned by EXIF" in caplog.text
