"""PASCAL VOC: one XML file an image, in Annotations/ or beside the images."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from edge_runner.core.classes import ClassChoice, labelled_names
from edge_runner.core.errors import InputError, first_line
from edge_runner.core.files import read_text
from edge_runner.core.geometry import Box
from edge_runner.core.images import IMAGE_SUFFIXES
from edge_runner.datasets.coordinates import around_turned, check_corners, parse_box, parse_pixels, parse_size
from edge_runner.datasets.finder import MAX_DEPTH, FileFinder, fold
from edge_runner.datasets.labels import LabelledImage, Labels, some_of

_IMAGES = ("JPEGImages", "images")
# The text is decoded already, and a declaration often names an encoding that the file no longer has.
_DECLARATION = re.compile(r"^\s*<\?xml[^>]*\?>")


def read_voc(files: Sequence[Path], root: Path, choice: ClassChoice) -> Labels:
    # Which class is meant is known only once every file is read; parsing twice keeps memory small.
    names = {_text(item, "name") for path in files for item in _parse(path).findall("object")}
    chosen = labelled_names(names, choice, str(root))
    finder = FileFinder()
    images, by_stated_name = [], []
    for path in files:
        annotation = _parse(path)
        if annotation.tag != "annotation":
            continue
        folders, stated = _image_folders(finder, path), _text(annotation, "filename")
        # The XML file's own name comes first: <filename> goes stale when a set is renamed.
        own = _namesake(finder, folders, path.stem, stated)
        found = own or finder.find_image(folders, stated)
        image = LabelledImage(
            path=found or folders[-2] / (stated or f"{path.stem}.jpg"),
            label_file=path,
            declared_size=parse_size(_text(annotation, "size/width"), _text(annotation, "size/height")),
            is_found=found is not None,
        )
        # Only direct children: a <part> has a name and a box of its own.
        for item in annotation.findall("object"):
            if _text(item, "name") not in chosen:
                continue
            if _text(item, "difficult").lower() in ("1", "true"):
                image.add_bystander(partial(_box, item, str(path)))
            else:
                image.boxes.append(_box(item, str(path)))
        images.append(image)
        if found and not own:
            by_stated_name.append(image)
    claims = Counter(image.path for image in images)
    for image in by_stated_name:
        if claims[image.path] > 1:
            # Its own image is gone, and the stale name is now another's.
            image.path, image.is_found = image.path.with_stem(image.label_file.stem), False
    return Labels("VOC", images, some_of(sorted(names)))


def _box(item: Element, where: str) -> Box:
    if item.find("bndbox") is None and (points := item.findall("polygon/*")):
        # RectLabel writes a polygon as <x1>, <y1>, <x2> and so on, with no box.
        xs, ys = ([point.text for point in points if point.tag.startswith(axis)] for axis in "xy")
        if boxes := [parse_box((x, y, x, y), where) for x, y in zip(xs, ys, strict=False)]:
            x, y, _, _ = zip(*boxes, strict=True)
            return parse_pixels((min(x), min(y), max(x), max(y)), where)
    corners = (_text(item, f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax"))
    box = check_corners(parse_pixels(corners, where), where)
    with suppress(ValueError):
        return around_turned(box, float(_text(item, "attributes/attribute[name='rotation']/value")))
    return box


def _parse(path: Path) -> Element:
    try:
        return fromstring(_DECLARATION.sub("", read_text(path)))
    except (ParseError, DefusedXmlException) as error:
        raise InputError(
            f"{path} is cut off or not plain XML ({first_line(error)}). Correct or remove the file."
        ) from error


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _image_folders(finder: FileFinder, label_file: Path) -> list[Path]:
    here = label_file.parent
    # CVAT keeps a task's folders: Annotations/a/1.xml labels JPEGImages/a/1.jpg.
    top = next((folder for folder in here.parents[:MAX_DEPTH] if fold(folder.name) == "annotations"), None)
    mirrors = []
    if top:
        mirrors = finder.subfolders([top.parent], [f"{name}/{here.relative_to(top)}" for name in _IMAGES])
    return [here, *finder.subfolders([here, here.parent], _IMAGES), *mirrors, here.parent]


def _namesake(finder: FileFinder, folders: list[Path], stem: str, stated: str) -> Path | None:
    """Where 1.jpg and 1.png both exist, <filename> tells which."""
    found = finder.find_image_by_stem(folders, stem)
    if found and (suffix := Path(stated).suffix).lower() in IMAGE_SUFFIXES - {found.suffix.lower()}:
        return finder.find(found.parent, found.stem + suffix) or found
    return found
