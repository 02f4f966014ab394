"""Photographs and video without labels, and the COCO JSON in which a model's labels for them are kept."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from edge_runner.core.console import log
from edge_runner.core.files import file_sha256, fingerprint
from edge_runner.core.geometry import Box, Size
from edge_runner.core.images import UnreadableImageError, read_image
from edge_runner.datasets.labels import Labeller, Origin
from edge_runner.datasets.sequences import thinning
from edge_runner.datasets.video import decode_video, is_video, to_image


class Found(NamedTuple):
    box: Box
    score: float | None
    """None for a box that fills a gap in a track."""
    track: int | None = None


class SeenImage(NamedTuple):
    name: str
    time_s: float | None
    size: Size
    found: list[Found]


@dataclass(frozen=True)
class Unlabelled:
    path: Path
    """A video, or the folder of the images."""
    images: dict[Path, float | None] = field(default_factory=dict)
    """With their times, if they are the frames of a video."""

    @cached_property
    def has_times(self) -> bool:
        return None not in self.images.values()

    def sha256(self) -> str:
        files = self.images or {self.path: None}
        return fingerprint([(str(file), file_sha256(file), time_s) for file, time_s in files.items()])

    def pictures(self, every_s: float | None) -> Iterator[tuple[str, float | None, Image.Image]]:
        """Each with its name and its time."""
        is_kept = thinning(every_s)
        if is_video(self.path):
            for number, (seconds, frame) in enumerate(decode_video(self.path)):
                if is_kept(seconds):
                    yield f"frame_{number:06d}", seconds, to_image(frame)
        for file, time_s in self.images.items():
            try:
                if time_s is None or is_kept(time_s):
                    yield file.relative_to(self.path).as_posix(), time_s, read_image(file)
            except UnreadableImageError as error:
                log.warning("Skipped %s: %s.", file, error)

    def coco_json(self, seen: Sequence[SeenImage], class_name: str, labeller: Labeller) -> Iterator[str]:
        """Its lines: one for each image and box, so that a text editor can correct them."""
        has_video = is_video(self.path)
        origin = Origin(
            folder=str(self.path.parent if has_video else self.path),
            video=self.path.name if has_video else None,
            video_sha256=file_sha256(self.path) if has_video else None,
            labelled_by=labeller,
        )
        info = {"description": "Model-labelled", "edgepatch": origin.model_dump(exclude_none=True)}
        yield f'{{"info": {json.dumps(info)},\n'
        yield f'"categories": {json.dumps([{"id": 1, "name": class_name}])},\n"images": ['
        for number, image in enumerate(seen, start=1):
            entry = {"id": number, "file_name": image.name, **image.size._asdict(), "time_s": image.time_s}
            yield _item(number, entry)
        yield '\n],\n"annotations": ['
        boxes = ((number, each) for number, image in enumerate(seen, start=1) for each in image.found)
        for number, (image_id, ((x1, y1, x2, y2), score, track)) in enumerate(boxes, start=1):
            bbox = [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)]
            entry = {"id": number, "image_id": image_id, "category_id": 1, "bbox": bbox}
            entry |= {"area": round(bbox[2] * bbox[3], 2), "iscrowd": 0, "score": score and round(score, 3)}
            is_stray = self.has_times and track is None
            yield _item(number, {**entry, "track_id": track, "ignore": 1 if is_stray else None})
        yield "\n]}\n"


def _item(number: int, entry: dict[str, object]) -> str:
    known = {key: value for key, value in entry.items() if value is not None}
    return f"{',' * (number > 1)}\n{json.dumps(known)}"
