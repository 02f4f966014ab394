"""PASCAL VOC: one XML file an image, in Annotations/ or beside the images."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from edge_runner.classes import PersonClass, person_names
from edge_runner.datasets.finder import FileFinder
from edge_runner.datasets.labels import LabelledImage, check_corners, parse_box, parse_size
from edge_runner.errors import InputError, first_line
from edge_runner.files import read_text

# The text is decoded already, and a declaration often names an encoding that the file no longer has.
_DECLARATION = re.compile(r"^\s*<\?xml[^>]*\?>")


def read_voc(files: Sequence[Path], root: Path, person_class: PersonClass) -> list[LabelledImage]:
    # Which class is the person is known only once every file is read; parsing twice keeps memory small.
    names = {_text(item, "name") for path in files for item in _parse(path).findall("object")}
    people = person_names(names, person_class, str(root)) if names else set()
    finder = FileFinder()
    images = []
    for path in files:
        annotation = _parse(path)
        if annotation.tag != "annotation":
            continue
        image = LabelledImage(
            path=_find_image(finder, path, _text(annotation, "filename")),
            label_file=path,
            declared_size=parse_size(_text(annotation, "size/width"), _text(annotation, "size/height")),
        )
        # Only direct children: a <part> has a name and a box of its own.
        for item in annotation.findall("object"):
            if _text(item, "name") not in people:
                continue
            if _text(item, "difficult").lower() in ("1", "true"):
                image.unscorable_people += 1
                continue
            corners = (_text(item, f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax"))
            image.people.append(check_corners(parse_box(corners, str(path)), str(path)))
        images.append(image)
    return images


def _parse(path: Path) -> Element:
    try:
        return fromstring(_DECLARATION.sub("", read_text(path)))
    except (ParseError, DefusedXmlException) as error:
        raise InputError(
            f"{path} is cut off or not plain XML ({first_line(error)}). Correct or remove the file."
        ) from error


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _find_image(finder: FileFinder, label_file: Path, stated_name: str) -> Path:
    here = label_file.parent
    folders = [here, *finder.subfolders([here, here.parent], ["JPEGImages", "images"]), here.parent]
    # The XML file's own name comes first: <filename> goes stale when a set is renamed.
    return (
        finder.find_image_by_stem(folders, label_file.stem)
        or finder.find_image(folders, stated_name)
        or folders[-2] / (stated_name or f"{label_file.stem}.jpg")
    )
