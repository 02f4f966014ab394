"""A few frames that a run keeps, so that any later report can show them without the dataset."""

import base64
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image
from pydantic import Field

from edge_runner.core.console import log
from edge_runner.core.errors import InputError
from edge_runner.core.files import MAX_LABEL_BYTES, read_text, write_atomically
from edge_runner.core.identity import Data
from edge_runner.core.images import Pixels, encode_image
from edge_runner.core.protocol import Condition
from edge_runner.core.stored import Stored, parse_stored
from edge_runner.datasets.samples import Sample
from edge_runner.pipeline.scenes import SceneBuilder, Treatment
from edge_runner.results.graded_images import ImageKey
from edge_runner.results.run_folder import PHOTOGRAPHS

_THUMBNAIL_SIDE = 320

FrameKey = tuple[ImageKey, Treatment]
Photographs = dict[FrameKey, str]
"""Frames as the model saw them before any defence, as data URLs."""


class _Photograph(Data):
    dataset: str
    image: str
    condition: Condition
    patch: str | None
    url: str = Field(pattern=r"^data:image/jpeg;base64,[A-Za-z0-9+/=]+$")


class _PhotographFile(Stored):
    run: str
    photographs: list[_Photograph]


def thumbnails(wanted: Iterable[FrameKey], samples: Sequence[Sample], builder: SceneBuilder) -> Photographs:
    """Each image is decoded once, and each frame staged once, however often it is wanted."""
    treatments: dict[ImageKey, set[Treatment]] = defaultdict(set)
    for key, treatment in wanted:
        treatments[key].add(treatment)
    return {
        (key, treatment): data_url(frame.pixels, "JPEG")
        for sample in samples
        if (key := (sample.dataset, sample.name)) in treatments
        for treatment, frame in builder.stage(sample, builder.load(sample), treatments[key]).items()
    }


def save_photographs(folder: Path, run: str, photographs: Photographs) -> None:
    listed = [
        _Photograph(dataset=dataset, image=image, condition=condition, patch=patch, url=url)
        for ((dataset, image), (condition, patch)), url in photographs.items()
    ]
    write_atomically(folder / PHOTOGRAPHS, _PhotographFile(run=run, photographs=listed).model_dump_json())


def read_photographs(folder: Path, run: str) -> Photographs:
    """No figure rests on them, so a run without them is whole."""
    if not (path := folder / PHOTOGRAPHS).is_file():
        return {}
    try:
        text = read_text(path, MAX_LABEL_BYTES)
        stored = parse_stored(_PhotographFile, text, str(path), "The report goes without its photographs.")
    except InputError as error:
        log.warning("%s", error)
        return {}
    listed = stored.photographs if stored.run == run else []
    return {((each.dataset, each.image), (each.condition, each.patch)): each.url for each in listed}


def data_url(pixels: Pixels, image_format: str, side: int = _THUMBNAIL_SIDE) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((side, side))
    encoded = base64.b64encode(encode_image(image, image_format, quality=82))
    return f"data:image/{image_format.lower()};base64,{encoded.decode()}"
