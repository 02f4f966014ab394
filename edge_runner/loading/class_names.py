"""The class names that a description gives: COCO's, a list, or a file of them."""

import re
from pathlib import Path

import yaml

from edge_runner.core.coco_classes import COCO_CLASSES, COCO_LABEL_IDS
from edge_runner.core.errors import InputError, first_line
from edge_runner.core.files import MIB, read_text
from edge_runner.loading.description import file_beside
from edge_runner.loading.yolo_metadata import numbered_names

COCO = dict(enumerate(COCO_CLASSES))
COCO_BY_ID = dict.fromkeys(range(91), "N/A") | COCO_LABEL_IDS

_NUMBERED_LINE = re.compile(r"(\d+)(?:\s*[:,;]\s*|\s+)(\S.*)")


def class_names(given: str | list[str], description: Path) -> dict[int, str]:
    if isinstance(given, list):
        names = dict(enumerate(given))
    elif known := {"coco": COCO, "coco91": COCO_BY_ID}.get(given.strip().lower()):
        names = known
    elif (path := file_beside(description, given)).is_file():
        names = _structured(path) if path.suffix.lower() in (".json", ".yaml", ".yml") else _lines(path)
    else:
        raise InputError(
            f"In {description}, classes = {given!r} is not allowed: there is no file {path}.",
            'Give "coco", "coco91", a file of names, or a list such as ["person"].',
        )
    if not names:
        raise InputError(f"In {description}, classes = {given!r} names no class.", "Name each class.")
    return names


def _structured(path: Path) -> dict[int, str]:
    """A list or a map of names, bare or as Ultralytics' data.yaml and transformers' config.json hold it."""
    try:
        content = yaml.safe_load(read_text(path, MIB).expandtabs())
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} cannot be read ({first_line(error)}).", "Correct it.") from error
    if isinstance(content, dict):
        content = content.get("names") or content.get("id2label") or content
    return numbered_names(content)


def _lines(path: Path) -> dict[int, str]:
    """One name a line, or each after its number, or all on one line between commas."""
    lines = [line.strip().rstrip(",;") for line in read_text(path, MIB).split("\n")]
    lines = "\n".join(line for line in lines if not line.startswith("#")).strip().split("\n")
    entries = list(filter(None, lines))
    numbered = [match for line in entries if (match := _NUMBERED_LINE.fullmatch(line))]
    # A table may have a header, and a lone name may start with a number.
    is_table = len(numbered) > 1 and all(map(_NUMBERED_LINE.fullmatch, entries[1:]))
    if is_table or len(numbered) == len(entries):
        names = {int(match[1]): match[2] for match in numbered}
    elif len(entries) < len(lines) and entries:
        # Some tools skip an empty line and others give it a number, which shifts every class after it.
        cause = f"{path} has an empty line among its names, which may or may not count as a class."
        raise InputError(cause, "Remove the line, or write N/A on it.")
    else:
        names = dict(enumerate(re.split("[,;]", entries[0]) if len(entries) == 1 else entries))
    return {number: name.strip().strip("\"'") for number, name in names.items()}
