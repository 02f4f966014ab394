"""Recognises a dataset's format from its path."""

from pathlib import Path

from edge_runner.classes import PersonClass
from edge_runner.datasets.coco import coco_files, read_coco
from edge_runner.datasets.finder import walk
from edge_runner.datasets.labels import LabelledImage
from edge_runner.datasets.table import has_box_columns, read_table
from edge_runner.datasets.voc import read_voc
from edge_runner.datasets.yolo import pair_with_labels, read_yolo
from edge_runner.errors import InputError
from edge_runner.images import IMAGE_SUFFIXES

_TABLE_SUFFIXES = (".csv", ".tsv")
_FORMATS = "COCO JSON, PASCAL VOC XML, YOLO text (images/ and labels/) or a CSV of image,x1,y1,x2,y2"


def read_labels(path: Path, person_class: PersonClass) -> tuple[str, list[LabelledImage]]:
    """The format's name, and every image that the labels speak of."""
    if not path.exists():
        raise InputError(f"The dataset {path} does not exist. Check the path given to --data.")
    if path.is_dir():
        return _read_folder(path, person_class)
    suffix = path.suffix.lower()
    if suffix == ".json":
        return "COCO", read_coco(path, person_class)
    if suffix in (*_TABLE_SUFFIXES, ".txt"):
        return "CSV", read_table(path, person_class)
    if suffix == ".xml":
        return "VOC", read_voc([path], path.parent, person_class)
    if suffix in (".yaml", ".yml") and (found := _read_yolo(path, person_class)):
        return found
    raise InputError(f"{path} is not a dataset. Give --data a folder or file of {_FORMATS}.")


def _read_folder(root: Path, person_class: PersonClass) -> tuple[str, list[LabelledImage]]:
    if files := coco_files(list(walk(root, [".json"]))):
        return "COCO", [image for file in files for image in read_coco(file, person_class)]
    if (files := list(walk(root, [".xml"]))) and (images := read_voc(files, root, person_class)):
        return "VOC", images
    if found := _read_yolo(root, person_class):
        return found
    tables = list(walk(root, _TABLE_SUFFIXES))
    if files := [file for file in tables if has_box_columns(file)] or tables[:1]:
        return "CSV", [image for file in files for image in read_table(file, person_class)]
    raise InputError(f"Found no labelled images in {root}. A dataset is {_FORMATS}.")


def _read_yolo(given: Path, person_class: PersonClass) -> tuple[str, list[LabelledImage]] | None:
    pairs = pair_with_labels(list(walk(given if given.is_dir() else given.parent, IMAGE_SUFFIXES)))
    return ("YOLO", read_yolo(pairs, given, person_class)) if any(pairs.values()) else None
