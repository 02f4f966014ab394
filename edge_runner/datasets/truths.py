"""From a label's numbers to its box in the upright image."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from edge_runner.core.console import log
from edge_runner.core.errors import InputError
from edge_runner.core.geometry import Box, Size, clip, rounded, scaled
from edge_runner.core.images import ImageHeader, UnreadableImageError, read_header
from edge_runner.datasets.labels import LabelledImage, some_of

# Of the image's side. Tools round, and people draw a little past the edge.
_OVERHANG = 0.02
_FEWEST_BOXES_TO_WARN = 3
_SMALLEST_SIDE_TO_SUSPECT_PERCENT = 300
# For each format: what its four numbers mean, and what converters write there by mistake.
_READINGS = {
    "COCO": ("a corner and a size", "two corners", "a centre and a size"),
    "YOLO": ("a centre and a size", "two corners", "a corner and a size"),
}


class Truths:
    """For the eligible images of a dataset. It remembers what it had to assume, to say so once."""

    def __init__(self, images: Sequence[LabelledImage]) -> None:
        self._images = images
        self._boxes: list[tuple[Box, Size]] = []
        self._assumed: dict[bool, list[str]] = {True: [], False: []}

    def of(self, image: LabelledImage, header: ImageHeader) -> list[Box]:
        """Its boxes, then its bystanders."""
        boxes = [*image.boxes, *image.bystanders]
        size, declared = header.size, image.declared_size
        if declared and declared not in (size, header.stored_size):
            raise InputError(
                f"{image.label_file} says that {image.path} is {declared.width}×{declared.height} pixels, "
                f"but the file is {size.width}×{size.height}, so its box cannot be trusted. Use the images "
                "that were labelled, correct the size, or list the image in --exclude."
            )
        if image.normalised:
            boxes = [scaled(box, *size) for box in boxes]
        if image.drawn_upright == "in shares of the declared size" and declared:
            boxes = [scaled(box, size.width / declared.width, size.height / declared.height) for box in boxes]
        elif header.orientation > 1 and not self._is_upright(image, header):
            boxes = list(map(header.upright_box, boxes))
        # People who walk out of a video's frame are labelled whole.
        if image.time_s is None:
            self._boxes += [(box, size) for box in boxes]
        # Rounding makes a box the same number whichever format it came through.
        return [rounded(clip(box, *size), 2) for box in boxes]

    def report(self, dataset: Path, layout: str) -> None:
        for is_upright, names in self._assumed.items():
            if names:
                log.warning(
                    "%s: %d photograph(s) are turned by EXIF, and their boxes are taken to be drawn on the "
                    "%s: %s. Check them with `edge-bench data sheet`.",
                    dataset,
                    len(names),
                    "upright picture" if is_upright else "sideways pixels as stored",
                    some_of(names),
                )
        if len(self._boxes) >= _FEWEST_BOXES_TO_WARN and (mistake := self._likely_mistake(layout)):
            log.warning("%s: %s. Check them with `edge-bench data sheet`.", dataset, mistake)

    def _is_upright(self, image: LabelledImage, header: ImageHeader) -> bool:
        if image.drawn_upright or (image.declared_size and image.declared_size != header.stored_size):
            return True
        is_upright = True
        if _may_be_sideways(image, header):
            # Some tools declare the stored size although they show the picture upright.
            vote = _vote(image, header) or self._vote_of_all
            is_upright = vote > 0 if vote else image.declared_size is None
        self._assumed[is_upright].append(image.path.name)
        return is_upright

    @cached_property
    def _vote_of_all(self) -> int:
        """Of every image, so that a box does not depend on the split or the limit."""
        total = 0
        for image in self._images:
            with suppress(UnreadableImageError):
                header = read_header(image.path)
                total += _vote(image, header) if _may_be_sideways(image, header) else 0
        return total

    def _likely_mistake(self, layout: str) -> str | None:
        outside = sum(not _fits(box, size) for box, size in self._boxes)
        if layout in _READINGS and outside * 3 > len(self._boxes):
            right, *others = _READINGS[layout]
            for other in others:
                if all(_fits(_reread(box, right, other), size) for box, size in self._boxes):
                    return (
                        f"{outside} of {len(self._boxes)} boxes reach beyond their image, but all would "
                        f"fit as {other}. {layout} has {right}; if these labels do not, convert them"
                    )
        if layout != "YOLO" and all(
            _fits(box, Size(100, 100)) and min(size) >= _SMALLEST_SIDE_TO_SUSPECT_PERCENT
            for box, size in self._boxes
        ):
            return "every box lies in the top left 100 pixels. If they are in percent, convert them to pixels"
        return None


def _may_be_sideways(image: LabelledImage, header: ImageHeader) -> bool:
    """Whether a box that was drawn on the stored pixels could show it."""
    is_open = not image.normalised and not image.drawn_upright
    return is_open and header.stored_size != header.size and image.declared_size in (None, header.stored_size)


def _vote(image: LabelledImage, header: ImageHeader) -> int:
    """A point for each box that fits only the upright picture, less one for each of the reverse."""
    return sum(_fits(box, header.size) - _fits(box, header.stored_size) for box in image.boxes)


def _reread(box: Box, read_as: str, meant: str) -> Box:
    x, y, width, height = box[0], box[1], box[2] - box[0], box[3] - box[1]
    if read_as == "a centre and a size":
        x, y = x + width / 2, y + height / 2
    if meant == "two corners":
        return (x, y, width, height)
    if meant == "a centre and a size":
        x, y = x - width / 2, y - height / 2
    return (x, y, x + width, y + height)


def _fits(box: Box, size: Size) -> bool:
    x1, y1, x2, y2 = scaled(box, 1 / size.width, 1 / size.height)
    return -_OVERHANG <= x1 <= x2 <= 1 + _OVERHANG and -_OVERHANG <= y1 <= y2 <= 1 + _OVERHANG
