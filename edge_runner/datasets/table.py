"""A CSV of image,x1,y1,x2,y2 in pixels, as spreadsheets save it."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from edge_runner.core.classes import ClassChoice, labelled_names
from edge_runner.core.errors import InputError
from edge_runner.core.geometry import Box, Size
from edge_runner.core.images import IMAGE_SUFFIXES
from edge_runner.datasets.coordinates import check_corners, parse_box, parse_pixels, parse_size
from edge_runner.datasets.csv_rows import Row, has_columns, read_rows
from edge_runner.datasets.finder import FileFinder
from edge_runner.datasets.labels import LabelledImage, Labels, some_of
from edge_runner.datasets.matching import named_image

_CORNERS = ("x1", "y1", "x2", "y2")
_COLUMNS = ("image", *_CORNERS)
IMAGE_ALIASES = dict.fromkeys(("file", "filename", "path", "imagepath", "imagename"), "image")
_ALIASES = {
    **IMAGE_ALIASES,
    **dict(zip(("xmin", "ymin", "xmax", "ymax"), _CORNERS, strict=True)),
    **dict.fromkeys(("label", "labelname", "classname", "classid", "category", "categoryname"), "class"),
}
_BLANKS = ("", "na", "n/a", "nan", "null", "none", "-")
_TOTAL = re.compile(
    r"(.*\s)?((sub-?)?total[es]?|sum|summe|gesamt\w*|ergebnis|average|mean|count)([\s:(].*)?", re.IGNORECASE
)
_GROUPED_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}")
_WHOLE_NUMBER = re.compile(r"(\d+|[1-9]\d{0,2}(?:[ ,.']\d{3})+)(?:[.,]00?)?")


def has_box_columns(path: Path) -> bool:
    return has_columns(path, _COLUMNS, _ALIASES)


def read_tables(files: Sequence[Path], choice: ClassChoice) -> Labels:
    tables = {path: _without_totals(list(read_rows(path, _COLUMNS, _ALIASES))) for path in files}
    classes = set().union(*map(_classes, tables.values()))
    chosen = labelled_names(classes, choice, os.path.commonpath(files))
    images = [image for path, rows in tables.items() for image in _labelled_images(path, rows, chosen)]
    return Labels("CSV", images, some_of(sorted(classes)))


def _labelled_images(path: Path, rows: list[Row], chosen: set[str]) -> list[LabelledImage]:
    has_classes, decimal_mark = bool(_classes(rows)), _decimal_mark(rows)
    finder = FileFinder()
    folders = finder.subfolders([path.parent], [".", "images"])
    images: dict[Path, LabelledImage] = {}
    for where, cells in rows:
        if not cells["image"]:
            # A row of units or a note says nothing about any image.
            if not any(re.search(r"\d", cells[key]) for key in _CORNERS):
                continue
            raise InputError(f"{where}: the image column is empty. Name the image, or remove the row.")
        image = named_image(finder, folders, cells["image"], path)
        image = images.setdefault(image.path, image)
        _set_group(image, cells.get("splitgroup", ""), where)
        if not _has_box(cells):
            continue
        if has_classes and not cells["class"]:
            raise InputError(f"{where}: the box has no class, so it may or may not count. Fill it in.")
        if not has_classes or cells["class"] in chosen:
            corners = (_plain_number(cells[key], decimal_mark, where) for key in _CORNERS)
            image.boxes.append(box := check_corners(parse_pixels(corners, where), where))
            image.declared_size = _image_size(cells, box)
    boxes = [box for image in images.values() for box in image.boxes]
    if boxes and max(map(max, boxes)) <= 1:
        raise InputError(f"{path}: every coordinate is at most 1. Give boxes in pixels, not as fractions.")
    return list(images.values())


def _has_box(cells: dict[str, str]) -> bool:
    return any(cells[key].lower() not in _BLANKS for key in _CORNERS)


def _classes(rows: list[Row]) -> set[str]:
    return {cells["class"] for _, cells in rows if cells.get("class") and _has_box(cells)}


def _without_totals(rows: list[Row]) -> list[Row]:
    kept: list[Row] = []
    for row in rows:
        cells = row[1]
        title = cells["image"] or next((cell for cell in cells.values() if cell), "")
        is_a_file = Path(cells["image"]).suffix.lower() in IMAGE_SUFFIXES
        if is_a_file or not (_TOTAL.fullmatch(title) or (row is rows[-1] and _is_sum(cells, kept))):
            kept.append(row)
    return kept


def _is_sum(cells: dict[str, str], rows: list[Row]) -> bool:
    """A total under any title, or none."""
    try:
        *boxes, last = (parse_box(map(each.get, _CORNERS), "") for each in [*dict(rows).values(), cells])
    except InputError:
        return False
    return len(boxes) > 1 and all(abs(sum(box[side] for box in boxes) - last[side]) < 1 for side in range(4))


def _set_group(image: LabelledImage, cell: str, where: str) -> None:
    if cell.lower() in _BLANKS:
        return
    group = " ".join(unicodedata.normalize("NFC", cell).split())
    # The split follows the name, so a spreadsheet's number format must not change it.
    if number := _WHOLE_NUMBER.fullmatch(group):
        group = re.sub(r"\D", "", number[1])
    if image.group not in (None, group):
        raise InputError(
            f"{where} puts {image.path.name} in the group '{group}', but an earlier row in '{image.group}'. "
            "Give each image one split_group."
        )
    image.group = group


def _image_size(cells: dict[str, str], box: Box) -> Size | None:
    """`width` and `height` are the image's in TensorFlow's and Roboflow's CSV, and the box's in others."""
    size = parse_size(cells.get("width"), cells.get("height"))
    x1, y1, x2, y2 = box
    is_the_box = size and abs(size.width - (x2 - x1)) <= 1 and abs(size.height - (y2 - y1)) <= 1
    return parse_size(cells.get("imagewidth"), cells.get("imageheight")) or (None if is_the_box else size)


def _decimal_mark(rows: list[Row]) -> str | None:
    """The mark of the first number that can be read only one way."""
    for _, cells in rows:
        for text in (cells[key] for key in _CORNERS):
            if (marks := re.findall("[.,]", text)) and not _GROUPED_THOUSANDS.fullmatch(text):
                return str(marks[-1])
    return None


def _plain_number(text: str, decimal_mark: str | None, where: str) -> str:
    text = re.sub(r"[\s'\u2019]", "", text).replace("−", "-").replace("\uff0e", ".")
    if "." in text and "," in text:
        return text.replace("." if text.rfind(",") > text.rfind(".") else ",", "")
    grouped = _GROUPED_THOUSANDS.fullmatch(text)
    if grouped and decimal_mark is None and grouped[1] == ",":
        raise InputError(
            f"{where}: '{text}' may be {text.replace(',', '')} or {text.replace(',', '.')}. "
            "Write it in one of these two ways."
        )
    return text.replace(grouped[1], "") if grouped and decimal_mark not in (None, grouped[1]) else text
