"""Recognises a dataset's format from its path."""

import re
from pathlib import Path

from edge_runner.core.classes import ClassChoice
from edge_runner.core.console import log
from edge_runner.core.errors import InputError
from edge_runner.core.files import MAX_LABEL_BYTES, absolute, read_text
from edge_runner.core.images import IMAGE_SUFFIXES
from edge_runner.datasets import other_formats
from edge_runner.datasets.coco import coco_files, labelled_video, read_coco
from edge_runner.datasets.finder import fold, walk
from edge_runner.datasets.labels import Labels, some_of
from edge_runner.datasets.matching import match_leftovers
from edge_runner.datasets.mot import SEQINFO, is_mot_folder, mot_frames, read_mot
from edge_runner.datasets.table import has_box_columns, read_tables
from edge_runner.datasets.unlabelled import Unlabelled
from edge_runner.datasets.video import VIDEO_SUFFIXES, is_video
from edge_runner.datasets.voc import read_voc
from edge_runner.datasets.yolo import has_label_files, read_yolo_description, read_yolo_folder, read_yolo_list
from edge_runner.datasets.yolo_settings import YAML_SUFFIXES, read_settings, yaml_files

_TABLE_SUFFIXES = (".csv", ".tsv")
_FORMATS = (
    "a folder of photographs, a video, a MOT folder, or labels as COCO JSON, PASCAL VOC XML, YOLO text "
    "(images/ and labels/) or a CSV of image,x1,y1,x2,y2"
)
_LABEL_FOLDERS = ("annotations", "labels")
_MASK_FOLDER = re.compile(r"segmentation(class|object)|masks?")


def videos_within(path: Path) -> list[Path]:
    """Where a folder holds nothing else: its MOT folders, its videos' labels, and its videos without any."""
    if not path.is_dir() or is_mot_folder(path):
        return []
    files = list(walk(path, [".ini", *VIDEO_SUFFIXES]))
    sequences = {file.parent for file in files if fold(file.name) == SEQINFO}
    videos = [file for file in files if is_video(file) and sequences.isdisjoint(file.parents)]
    if not (videos or sequences):
        return []
    labelled = {file: labelled_video(file) for file in coco_files(list(walk(path, [".json"])))}
    images = (image for image in walk(path, IMAGE_SUFFIXES) if sequences.isdisjoint(image.parents))
    if None in labelled.values() or any(images):
        return []
    return [*sorted(sequences), *labelled, *(video for video in videos if video not in labelled.values())]


def read_labels(path: Path, choice: ClassChoice) -> Labels | Unlabelled:
    if not path.exists():
        raise InputError(f"The dataset {path} does not exist. Check the path given to --data.")
    if is_video(path):
        return Unlabelled(path)
    if is_mot_folder(path):
        return read_mot(path, choice) or Unlabelled(
            path, {frame.path: frame.time_s for frame in mot_frames(path).values() if frame.is_found}
        )
    labels = _read_folder(path, choice) if path.is_dir() else _read_file(path, choice)
    if videos := [file.name for file in walk(path, VIDEO_SUFFIXES)]:
        log.warning("%s: only its images are used. Give each video as --data: %s.", path, some_of(videos))
    if labels is None:
        return _without_labels(path)
    if labels.layout != "YOLO" and not labels.has_times:
        _find_unlabelled(labels, path)
    return labels


def _without_labels(path: Path) -> Unlabelled:
    texts = [
        file for file in (walk(path, other_formats.SUFFIXES) if path.is_dir() else [path]) if file.is_file()
    ]
    other_formats.refuse_known_format(texts)
    if not (photographs := _photographs(path)):
        raise InputError(f"Found no labelled images in {path}. Give --data {_FORMATS}.")
    if texts:
        names = some_of([file.name for file in texts])
        log.warning("%s: these files hold no labels in a format that is read: %s.", path, names)
    return Unlabelled(path, dict.fromkeys(photographs))


def _read_file(path: Path, choice: ClassChoice) -> Labels | None:
    suffix = path.suffix.lower()
    if suffix == ".json":
        return read_coco([path], choice)
    if suffix == ".xml":
        return _if_any(read_voc([path], path.parent, choice))
    if suffix in (*YAML_SUFFIXES, ".data"):
        return _if_any(read_yolo_description(path, choice))
    if suffix == ".txt" and not has_box_columns(path) and _lists_images(path):
        return _if_any(read_yolo_list(path, choice))
    if suffix in (*_TABLE_SUFFIXES, ".txt"):
        return _read_table(path, choice)
    raise InputError(f"{path} is not a dataset. Give --data {_FORMATS}.")


def _read_folder(root: Path, choice: ClassChoice) -> Labels | None:
    if files := coco_files(list(walk(root, [".json"]))):
        return read_coco(files, choice)
    if labels := _if_any(read_voc(list(walk(root, [".xml"])), root, choice)):
        return labels
    if has_label_files(walk(root, IMAGE_SUFFIXES)):
        return read_yolo_folder(root, choice)
    tables = list(walk(root, _TABLE_SUFFIXES))
    if files := [file for file in tables if has_box_columns(file)]:
        return read_tables(files, choice)
    if labels := _if_any(read_yolo_folder(root, choice)):
        return labels
    if len(described := [file for file in yaml_files(root) if read_settings(file).subsets]) == 1:
        return _if_any(read_yolo_description(described[0], choice))
    return _read_table(tables[0], choice) if tables else None


def _read_table(path: Path, choice: ClassChoice) -> Labels:
    if not has_box_columns(path):
        other_formats.refuse_known_format([path])
    return read_tables([path], choice)


def _if_any(labels: Labels) -> Labels | None:
    return labels if labels.images else None


def _lists_images(path: Path) -> bool:
    first_line = read_text(path, MAX_LABEL_BYTES).lstrip().partition("\n")[0]
    return not first_line or Path(first_line.strip()).suffix.lower() in IMAGE_SUFFIXES


def _find_unlabelled(labels: Labels, given: Path) -> None:
    """A folder answers for every image in it, and a label file for those beside the ones that it labels."""
    here = given if given.is_dir() else given.parent
    root = here.parent if fold(here.name) in _LABEL_FOLDERS else here
    if not all(image.is_found for image in labels.images):
        match_leftovers(labels.images, _photographs(root))
    if given.suffix.lower() == ".xml":
        return
    labelled = {absolute(image.path) for image in labels.images if image.is_found}
    beside = (
        file for folder in {path.parent for path in labelled} for file in walk(folder, IMAGE_SUFFIXES, 0)
    )
    labels.unlabelled = sorted({*beside, *_photographs(given)} - labelled)


def _photographs(root: Path) -> list[Path]:
    """VOC keeps masks as pictures, under the names of the photographs."""
    return [
        file
        for file in walk(root, IMAGE_SUFFIXES)
        if not any(_MASK_FOLDER.fullmatch(part.lower()) for part in file.parts[len(root.parts) : -1])
    ]
