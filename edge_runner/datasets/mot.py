"""A MOTChallenge folder: seqinfo.ini, numbered images in img1/, and a row for each box in gt/gt.txt."""

import configparser
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from edge_runner.core.classes import ClassChoice, TargetClass, labelled_ids
from edge_runner.core.errors import InputError, first_line
from edge_runner.core.files import MAX_LABEL_BYTES, read_text
from edge_runner.core.geometry import Box
from edge_runner.core.images import IMAGE_SUFFIXES
from edge_runner.core.person_class import listed_classes
from edge_runner.datasets.coordinates import check_corners, parse_pixels, parse_size
from edge_runner.datasets.finder import FileFinder, walk
from edge_runner.datasets.labels import LabelledImage, Labels

SEQINFO = "seqinfo.ini"
_TRUTH = "gt/gt.txt"
_MAX_FRAMES = 10**7
_CLASSES = {
    **{1: "person", 2: "person on vehicle", 3: "car", 4: "bicycle", 5: "motorcycle"},
    **{6: "non-motorized vehicle", 7: "static person", 8: "distractor", 12: "reflection", 13: "crowd"},
}
# The benchmark neither rewards nor punishes a box on these.
_LIKE_A_PERSON = frozenset({2, 7, 8, 12, 13})
# MOT15 has ten columns, the last three of which are a position in the world.
_COLUMNS_WITH_A_CLASS = (8, 9)


class _Row(NamedTuple):
    where: str
    frame: int
    track: int
    box: Box
    is_ignored: bool
    label: int
    is_visible: bool


def is_mot_folder(folder: Path) -> bool:
    finder = FileFinder()
    has_both = finder.find(folder, _TRUTH) and finder.find(folder, "img1")
    return folder.is_dir() and bool(has_both or finder.find(folder, SEQINFO))


def read_mot(folder: Path, choice: ClassChoice) -> Labels | None:
    """None where it has no ground truth, like the benchmark's test sequences."""
    finder = FileFinder()
    if (truth := finder.find(folder, _TRUTH)) is None:
        return None
    frames, rows = mot_frames(folder), list(_rows(truth))
    # CVAT numbers the user's own classes in this file.
    listing = finder.find(truth.parent, "labels.txt")
    names = dict(enumerate(read_text(listing).strip().splitlines(), start=1)) if listing else _CLASSES
    used = {row.label for row in rows}
    is_of_pedestrians = not listing and not isinstance(choice, TargetClass)
    chosen = {1} if is_of_pedestrians else labelled_ids(names, used, choice, str(truth))
    for row in rows:
        if row.frame not in frames:
            cause = f"{row.where} is of frame {row.frame}, but the frames are {min(frames)} to {max(frames)}."
            raise InputError(cause, f"Number rows and images alike, and check seqLength in {SEQINFO}.")
        frame = frames[row.frame]
        # The benchmark marks every class but pedestrians as ignored.
        is_ignored = row.is_ignored and bool(listing or is_of_pedestrians)
        if row.label in chosen and row.is_visible and not is_ignored:
            frame.add_tracked(row.box, str(row.track), row.where)
        elif row.label in chosen or (is_of_pedestrians and row.label in _LIKE_A_PERSON):
            frame.bystanders.append(row.box)
    return Labels("MOT", list(frames.values()), listed_classes(names, used))


def mot_frames(folder: Path) -> dict[int, LabelledImage]:
    """By their numbers, without boxes. A gap in the numbers is a frame that is missing."""
    finder = FileFinder()
    info = finder.find(folder, SEQINFO) or folder / SEQINFO
    settings = _settings(info)
    rate = _number(settings.get("framerate", "").replace(",", "."))
    if rate is None or rate <= 0:
        cure = "Write the lines [Sequence] and frameRate=30 in it, with the video's own rate."
        raise InputError(f"{info} is missing or gives no frameRate, so the frames have no times.", cure)
    images = finder.find(folder, settings.get("imdir") or "img1") or folder / "img1"
    files: dict[int, Path] = {}
    for file in walk(images, IMAGE_SUFFIXES, 0):
        if (number := re.search(r"\d+$", file.stem)) and files.setdefault(int(number[0]), file) != file:
            raise InputError(f"{file} and {files[int(number[0])]} are the same frame.", "Remove one.")
    if not files or max(files) > _MAX_FRAMES:
        cure = "Name the frames 000001.jpg, 000002.jpg and so on."
        raise InputError(f"{images} has no images that are numbered as frames.", cure)
    # Rows count from 1 even where the files count from 0.
    files = {number + (0 in files): file for number, file in files.items()}
    length = int(min(_number(settings.get("seqlength", "")) or 0, _MAX_FRAMES))
    size, suffix = parse_size(settings.get("imwidth"), settings.get("imheight")), files[min(files)].suffix
    return {
        number: LabelledImage(
            files.get(number, images / f"{number:06d}{suffix}"),
            info,
            declared_size=size,
            is_found=number in files,
            time_s=round((number - 1) / rate, 6),
        )
        for number in range(1, max(length, *files) + 1)
    }


def _settings(path: Path) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=";#")
    lines = read_text(path).splitlines() if path.is_file() else []
    try:
        parser.read_file(["[Sequence]", *map(str.strip, lines)], path.name)
    except configparser.Error as error:
        raise InputError(
            f"{path} is damaged ({first_line(error)}).", "Write each line as key=value."
        ) from error
    return {key: value.strip("\"'") for section in parser.values() for key, value in section.items()}


def _rows(path: Path) -> Iterator[_Row]:
    for number, line in enumerate(read_text(path, MAX_LABEL_BYTES).splitlines(), start=1):
        where, text = f"{path}, line {number}", line.replace('"', "").strip(" \t,;")
        # A spreadsheet that writes decimal commas parts its cells in another way.
        cells = re.split(r"\s*[;\t]\s*" if re.search("[;\t]", text) else r"\s*,\s*|\s+", text)
        values = [_number(cell.replace(",", ".")) for cell in cells]
        if not text or text.startswith("#") or cells[0].lower().startswith("frame"):
            continue
        numbers = [value for value in values if value is not None]
        if len(numbers) != len(values) or len(numbers) < 6 or numbers[0] % 1 or numbers[1] % 1:
            raise InputError(f"{where} is not frame,id,left,top,width,height,...", "Correct or remove it.")
        if numbers[1] < 0:
            raise InputError(f"{where} has no track id.", "Give the ground truth, not a detector's output.")
        x, y, width, height = parse_pixels(numbers[2:6], where)
        label, visibility = [*numbers[7:], 1][:2] if len(numbers) in _COLUMNS_WITH_A_CLASS else (1, 1)
        box = check_corners((x, y, x + width, y + height), where)
        is_ignored = numbers[6:7] == [0]
        yield _Row(
            where, int(numbers[0]), int(numbers[1]), box, is_ignored, max(int(label), 1), visibility != 0
        )


def _number(text: str) -> float | None:
    try:
        return value if math.isfinite(value := float(text)) else None
    except ValueError:
        return None
