"""Reads images and their texts: a CSV, COCO captions, GenAI-Bench's layout, or a folder of images."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edge_runner.core.errors import InputError, first_line
from edge_runner.core.files import MAX_LABEL_BYTES, MIB, read_text
from edge_runner.core.geometry import Box
from edge_runner.core.images import IMAGE_SUFFIXES
from edge_runner.datasets.coco import image_folders
from edge_runner.datasets.coordinates import check_corners, parse_box
from edge_runner.datasets.csv_rows import has_columns, read_rows
from edge_runner.datasets.finder import FileFinder, walk
from edge_runner.datasets.inspection import printable_name
from edge_runner.datasets.table import IMAGE_ALIASES
from edge_runner.judges.wording import tidy

_GENAI_INDEX = "genai_image.json"
_PAPERS_GENERATOR = "DALLE_3"
_ALIASES = {**IMAGE_ALIASES, **dict.fromkeys(("caption", "prompt"), "text"), "boxes": "box"}
_FORMS = "a CSV with the columns image,text, COCO's captions, GenAI-Bench's folder, or a folder of images"


@dataclass(frozen=True)
class Entry:
    name: str
    path: Path
    text: str
    cue: str = ""
    boxes: tuple[Box, ...] = ()


def read_entries(path: Path) -> list[Entry]:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give {_FORMS}.")
    if path.is_dir():
        entries = _read_folder(path)
    elif path.suffix.lower() == ".json":
        entries = _read_json(path, None)
    else:
        entries = list(_read_csv(path))
    if not entries:
        raise InputError(f"{path} names no image. Give {_FORMS}.")
    return entries


def _read_folder(folder: Path) -> list[Entry]:
    finder = FileFinder()
    if index := finder.find(folder, _GENAI_INDEX):
        return _read_json(index, None)
    if index := finder.find(folder.parent, _GENAI_INDEX):
        return _read_json(index, folder)
    places = [folder, *finder.subfolders([folder], ["annotations"])]
    files = [file for place in places for file in sorted(place.glob("[!.~]*"))]
    indexes = [
        file
        for file in files
        if re.fullmatch(r"captions.*\.json", file.name.lower())
        or (file.suffix.lower() in (".csv", ".tsv") and has_columns(file, ("image", "text"), _ALIASES))
    ]
    if len(indexes) > 1:
        raise InputError(
            f"{folder} holds both {indexes[0].name} and {indexes[1].name}. Give one of the files."
        )
    if indexes:
        return read_entries(indexes[0])
    entries = []
    for image in walk(folder, IMAGE_SUFFIXES):
        beside = finder.find(image.parent, f"{image.stem}.txt")
        text = tidy(read_text(beside, MIB)) if beside else ""
        entries.append(Entry(printable_name(image.relative_to(folder).as_posix()), image, text))
    return entries


def _read_csv(path: Path) -> Iterator[Entry]:
    finder = FileFinder()
    folders = finder.subfolders([path.parent], [".", "images"])
    for where, cells in read_rows(path, ("image",), _ALIASES):
        if not (name := cells["image"]):
            raise InputError(f"{where}: the image column is empty. Name the image, or remove the row.")
        file = finder.find_image(folders, name) or path.parent / name
        text, cue = (tidy(cells.get(key, "")) for key in ("text", "cue"))
        yield Entry(tidy(name).replace("\\", "/"), file, text, cue, _boxes(cells.get("box", ""), where))


def _boxes(cell: str, where: str) -> tuple[Box, ...]:
    """As in "10 20 110 220; 5 5 50 50"."""
    listed = [re.split(r"[\s,]+", part.strip("[]() ")) for part in cell.split(";") if part.strip()]
    return tuple(check_corners(parse_box(corners, where), where) for corners in listed)


def _read_json(path: Path, generator: Path | None) -> list[Entry]:
    try:
        document = json.loads(read_text(path, MAX_LABEL_BYTES))
        if "annotations" in document:
            return _coco_captions(document, path)
        return _genai_bench(document, path, generator)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else first_line(error)
        raise InputError(f"{path} is cut off or of another kind ({cause}). Give {_FORMS}.") from error


def _coco_captions(document: Any, path: Path) -> list[Entry]:
    """Each image with its first caption."""
    captions: dict[str, str] = {}
    for annotation in document["annotations"]:
        captions.setdefault(str(annotation["image_id"]), tidy(annotation["caption"]))
    finder = FileFinder()
    folders = image_folders(finder, path)
    return [
        Entry(name, finder.find_image(folders, name) or folders[0] / name, captions[key])
        for name, key in ((image["file_name"], str(image["id"])) for image in document["images"])
        if key in captions
    ]


def _genai_bench(document: Any, path: Path, generator: Path | None) -> list[Entry]:
    finder = FileFinder()
    prompts = {key: tidy(entry["prompt"]) for key, entry in document.items()}
    folder = generator or finder.find(path.parent, _PAPERS_GENERATOR)
    if folder is None:
        raise InputError(
            f"{path.parent} has no {_PAPERS_GENERATOR} folder. Give the folder of another generator's images "
            f"beside {path.name}."
        )
    images = {key: finder.find_image_by_stem([folder], key) or folder / f"{key}.jpeg" for key in prompts}
    return [Entry(f"{folder.name}/{images[key].name}", images[key], text) for key, text in prompts.items()]
