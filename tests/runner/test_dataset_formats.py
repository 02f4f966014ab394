import json
import unicodedata
from functools import partial

import pytest

from edge_runner import InputError
from edge_runner.datasets.selection import load_datasets
from tests.support import datasets as make

SCENES = make.scenes(6)
EXPECTED = {scene.name[:-4]: scene.boxes[0] for scene in SCENES}


def boxes(path, **options):
    (dataset,) = load_datasets(path, "all", **options)
    return {sample.path.stem: sample.truth for sample in dataset.samples}


def roboflow_coco(root, items):
    document = make.coco_document(items, "PERSON")
    document["categories"].insert(0, {"id": 0, "name": "person", "supercategory": "none"})
    return make.write_coco(root, items, "train/_annotations.coco.json", "train", document)


LAYOUTS = {
    "coco": make.write_coco,
    "coco-roboflow": roboflow_coco,
    "coco-cvat": partial(
        make.write_coco, labels="annotations/instances_default.json", images="images/default"
    ),
    "coco-cvat-flat": partial(make.write_coco, labels="annotations/instances_default.json", images="images"),
    "voc": make.write_voc,
    "voc-beside": partial(make.write_voc, labels=".", images="."),
    "yolo": make.write_yolo,
    "yolo-subsets": partial(make.write_yolo, labels="labels/val", images="images/val"),
    "yolo-roboflow": partial(make.write_yolo, labels="train/labels", images="train/images"),
    "yolo-cvat": partial(make.write_yolo, labels="obj_train_data", images="obj_train_data"),
    "csv": make.write_csv,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_boxes(tmp_path, layout):
    assert boxes(LAYOUTS[layout](tmp_path / "set", SCENES)) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("layout", ["coco", "voc", "yolo", "csv"])
def test_files_from_windows_and_macos_change_nothing(tmp_path, layout, encoding):
    root = LAYOUTS[layout](tmp_path / "set", SCENES)
    for path in [path for path in root.rglob("*") if path.is_file()]:
        if path.suffix != ".png":
            path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
        (path.parent / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\x16\7")
        path.rename(path.with_suffix(path.suffix.upper()))
    assert boxes(root) == EXPECTED


@pytest.mark.parametrize("layout", ["coco", "voc", "yolo", "csv"])
def test_accents_match_in_either_unicode_form_and_boxes_are_clipped(tmp_path, layout):
    scene = make.Scene("café.png", SCENES[0].image, [(-10, 20.5, 60, 130)])
    root = LAYOUTS[layout](tmp_path / "set", [scene])
    (image,) = root.rglob("*.png")
    image.rename(image.with_name(unicodedata.normalize("NFD", image.name)))
    assert list(boxes(root).values()) == [(0, 20.5, 60, 96)]


def test_a_label_file_can_be_named_directly(tmp_path):
    assert boxes(make.write_coco(tmp_path / "a", SCENES) / "annotations/instances_val.json") == EXPECTED
    assert boxes(make.write_csv(tmp_path / "b", SCENES) / "boxes.csv") == EXPECTED


def test_coco_ignores_captions_and_sets_whose_images_were_not_downloaded(tmp_path):
    root = make.write_coco(tmp_path / "set", SCENES)
    (root / "annotations/instances_train.json").write_text("never parsed")
    (root / "annotations/captions_val.json").write_text(json.dumps({"images": [], "annotations": []}))
    assert boxes(root) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        "image;x1;y1;x2;y2\nscene000.png;10,5;20;60,25;80\n",
        'Boxes, March\n\n Image , X1 , Y1 , X2 , Y2 \n\n,,,,\nscene000.png,"10,5",20,"60,25",80\n\n',
        "sep=;\nY2;note;X1;Y1;X2;IMAGE\n80;a, b;10.5;20;60.25;scene000.png\n",
        "filename\txmin\tymin\txmax\tymax\nC:\\photos\\scene000.png\t1.05e1\t20\t60.25\t80",
        "image,x1,y1,x2,y2,class\nscene000.png,10.500,20,60.250,80,Person\nscene000.png,1,1,5,5,dog\n",
        "image;x1;y1;x2;y2\nscene000.png;10,500;20,0;60,250;80\n",
        "```csv\nimage,x1,y1,x2,y2\nscene000.png,10.5,20,60.25,80\n```\n",
        "image,x1,y1,x2,y2\n,px,px,px,px\nscene000.png,\uff11\uff10\uff0e\uff15,20,60.25,80\n",
    ],
)
def test_csv_as_spreadsheets_save_it(tmp_path, text):
    (make.write_csv(tmp_path, SCENES[:1]) / "boxes.csv").write_text(text, encoding="utf-8")
    assert boxes(tmp_path) == {"scene000": (10.5, 20, 60.25, 80)}
    assert load_datasets(tmp_path, "all")[0].info.labelled == 1


@pytest.mark.parametrize("typed", ["Person.", "\uff50\uff45\uff52\uff53\uff4f\uff4e"])
def test_a_second_person_counts_however_the_class_was_typed(tmp_path, typed):
    rows = ["scene000.png,1,2,30,40,person", "scene001.png,1,2,30,40,person", f"scene001.png,5,5,9,9,{typed}"]
    make.put(
        make.write_csv(tmp_path, SCENES[:2]), {"boxes.csv": "\n".join(["image,x1,y1,x2,y2,class", *rows])}
    )
    assert list(boxes(tmp_path)) == ["scene000"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("scene000.png,10,twenty,60,80", "line 2: a box needs four numbers"),
        (",10,20,60,80", "line 2: the image column is empty"),
        ("scene000.png,10,20,60", "line 2: a box needs four numbers"),
        ("scene000.png,10,20,inf,80", "line 2: a box needs four numbers"),
        ("scene000.png,50,20,30,40", "line 2: .* not a width and a height"),
        ("scene000.png,10,5,20,60,25,80", "line 2 has more cells"),
        ('scene000.png,10,20,"1,060",80', "line 2: '1,060' may be 1060 or 1.060"),
        ("scene000.png,0.1,0.2,0.6,0.8", "in pixels"),
    ],
)
def test_a_bad_csv_row_is_refused_with_its_place(tmp_path, row, cause):
    (make.write_csv(tmp_path, SCENES[:1]) / "boxes.csv").write_text(f"image,x1,y1,x2,y2\n{row}\n")
    with pytest.raises(InputError, match=f"boxes.csv.*{cause}"):
        boxes(tmp_path)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("data.yaml", "names: [car, Person, dog]"),
        ("data.yaml", "names:\n  0: car\n  1: pedestrian"),
        ("data.yaml", "nc:\xa03\nnames:\n\xa0\xa00: car\n\xa0\xa01: person"),
        ("classes.txt", "car\nperson\ndog\n"),
    ],
)
def test_yolo_class_names_locate_the_person(tmp_path, file, text):
    make.put(make.write_yolo(tmp_path, SCENES, person=1), {file: text})
    assert boxes(tmp_path) == boxes(tmp_path / "images") == EXPECTED


def test_without_names_person_is_class_0_with_a_notice_unless_overridden(tmp_path, caplog):
    (make.write_yolo(tmp_path, SCENES, person=1) / "data.yaml").write_text("names: ['0', '1', '2']")
    assert boxes(tmp_path, choice="1") == EXPECTED
    with pytest.raises(InputError, match="6 with no person"):
        boxes(tmp_path)
    assert "taking class 0 as the person" in caplog.text


def test_named_classes_without_a_person_are_not_guessed(tmp_path):
    make.write_coco(tmp_path, SCENES, document=make.coco_document(SCENES, "worker"))
    with pytest.raises(InputError, match=r"1: dog, 7: worker.*--person-class"):
        boxes(tmp_path)
    assert boxes(tmp_path, choice="Worker") == boxes(tmp_path, choice=7) == EXPECTED


def test_a_yolo_polygon_becomes_its_bounding_box(tmp_path):
    (make.write_yolo(tmp_path, SCENES[:1]) / "labels/scene000.txt").write_text("0 .25 .5 .5 .25 .75 .75")
    assert boxes(tmp_path) == {"scene000": (30, 24, 90, 72)}


@pytest.mark.parametrize(
    ("layout", "file", "text", "cause"),
    [
        ("coco", "annotations/instances_val.json", '{"images": [{"id', "cut off"),
        ("coco", "annotations/instances_val.json", "[1, 2]", "not COCO"),
        ("voc", "Annotations/scene000.xml", "<annotation><size>", "cut off"),
        ("voc", "Annotations/scene000.xml", '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "not plain XML"),
        ("yolo", "labels/scene000.txt", "0 30 40 20 20", "fractions"),
        ("yolo", "labels/scene000.txt", "\n0 0.5 0.5", "line 2"),
        ("csv", "boxes.csv", "a,b\n1,2", "no header row"),
    ],
)
def test_damaged_labels_name_the_file_and_the_cause(tmp_path, layout, file, text, cause):
    (LAYOUTS[layout](tmp_path, SCENES) / file).write_text(text)
    with pytest.raises(InputError, match=f"{file}.*{cause}"):
        boxes(tmp_path)


def test_yolo_keypoints_are_no_polygon_and_the_given_yaml_decides(tmp_path):
    (make.write_yolo(tmp_path, SCENES[:1]) / "labels/scene000.txt").write_text("1 .5 .5 .5 .5 .1 .1 .2 .2")
    (tmp_path / "a.yaml").write_text("names: [person, car]")
    (tmp_path / "b.yaml").write_text("names: [helmet, person]\nkpt_shape: [2, 2]")
    assert boxes(tmp_path / "b.yaml") == {"scene000": (30, 24, 90, 72)}
    with pytest.raises(InputError, match="different classes"):
        boxes(tmp_path)


@pytest.mark.parametrize(
    ("row", "cause"),
    [("240,192,person", "is 240×192 pixels"), ("120,96,", "has no class"), ("50,60,person", None)],
)
def test_a_csvs_size_and_class_columns_are_heeded(tmp_path, row, cause):
    rows = [
        "image,width,height,class_name,x1,y1,x2,y2",
        f"scene000.png,{row},10,20,60,80",
        "scene000.png,,,dog,1,1,5,5",
    ]
    (make.write_csv(tmp_path, SCENES[:1]) / "boxes.csv").write_text("\n".join(rows))
    if cause is None:
        assert boxes(tmp_path) == {"scene000": (10, 20, 60, 80)}
    else:
        with pytest.raises(InputError, match=cause):
            boxes(tmp_path)
