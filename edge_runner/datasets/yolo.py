"""YOLO text: images/ and labels/, or a text file beside each image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from edge_runner.classes import PersonClass, person_ids
from edge_runner.datasets.finder import FileFinder
from edge_runner.datasets.labels import LabelledImage, check_corners
from edge_runner.errors import InputError, first_line
from edge_runner.files import read_text
from edge_runner.geometry import Box

_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "labels/classes.txt", "_darknet.labels")
# A box may hang over the edge, but a value beyond this is in pixels.
_LARGEST_FRACTION = 2.0


@dataclass(frozen=True)
class _Settings:
    names: dict[int, str]
    has_keypoints: bool = False
    """Without this, a box followed by keypoints cannot be told from a polygon."""


def pair_with_labels(images: Sequence[Path]) -> dict[Path, Path | None]:
    finder = FileFinder()
    return {image: _label_file(finder, image) for image in images}


def read_yolo(pairs: dict[Path, Path | None], given: Path, person_class: PersonClass) -> list[LabelledImage]:
    """`given` is the dataset's folder or its YAML file."""
    label_folders = sorted({label.parent for label in pairs.values() if label})
    settings = _read_yaml(given) if given.is_file() else _find_settings(given, label_folders)
    people = person_ids(settings.names, person_class, str(given))
    return [
        # By YOLO's convention an image without a label file shows nothing.
        LabelledImage(
            image, label or image, _read_boxes(label, people, settings) if label else [], normalised=True
        )
        for image, label in pairs.items()
    ]


def _label_file(finder: FileFinder, image: Path) -> Path | None:
    name = f"{image.stem}.txt"
    images_folder = next((folder for folder in image.parents if folder.name.lower() == "images"), None)
    if images_folder:
        relative = Path("labels", image.parent.relative_to(images_folder), name)
        if found := finder.find(images_folder.parent, str(relative)):
            return found
    return finder.find(image.parent, name)


def _read_boxes(path: Path, people: set[int], settings: _Settings) -> list[Box]:
    boxes = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        fields = line.partition("#")[0].split()
        if not fields:
            continue
        where = f"{path}, line {number}"
        try:
            label, *values = (float(field.replace(",", ".")) for field in fields)
            valid = label.is_integer() and len(values) >= 4 and all(map(math.isfinite, values))
        except ValueError:
            valid = False
        if not valid:
            raise InputError(f"{where}: expected 'class cx cy w h', found '{line[:80]}'. Correct the line.")
        if int(label) in people:
            boxes.append(_box(values[:4] if settings.has_keypoints else values, where))
    return boxes


def _box(values: list[float], where: str) -> Box:
    is_polygon = len(values) >= 6 and len(values) % 2 == 0 and max(values) <= _LARGEST_FRACTION
    if max(values[:4]) > _LARGEST_FRACTION:
        raise InputError(f"{where}: YOLO coordinates are fractions. Divide these by the image's size.")
    if is_polygon:
        return (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
    # What follows the box is a confidence, a track id or keypoints.
    x, y, width, height = values[:4]
    return check_corners((x - width / 2, y - height / 2, x + width / 2, y + height / 2), where)


def _find_settings(root: Path, label_folders: list[Path]) -> _Settings:
    finder = FileFinder()
    # --data may point at images/ or train/ inside the dataset.
    inner = ("images", "labels", "train", "val", "valid", "test")
    folders = [root]
    while folders[-1].name.lower() in inner:
        folders.append(folders[-1].parent)
    for folder in [*folders, *label_folders]:
        files = sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in (".yaml", ".yml"))
        found = [settings for settings in map(_read_yaml, files) if settings.names]
        if any(settings != found[0] for settings in found):
            raise InputError(
                f"The YAML files in {folder} name different classes. Give the right one as --data."
            )
        if found:
            return found[0]
        for name in _NAME_LISTS:
            if listing := finder.find(folder, name):
                return _Settings(
                    dict(enumerate(line for line in read_text(listing).split("\n") if line.strip()))
                )
    return _Settings({})


def _read_yaml(path: Path) -> _Settings:
    try:
        loaded = yaml.safe_load(read_text(path))
        document = loaded if isinstance(loaded, dict) else {}
        names = document.get("names") or {}
        numbered = dict(enumerate(names)) if isinstance(names, list) else names
        return _Settings({int(index): str(name) for index, name in numbered.items()}, "kpt_shape" in document)
    except (yaml.YAMLError, ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"Cannot read the class names in {path} ({first_line(error)}). Correct its 'names'."
        ) from error
