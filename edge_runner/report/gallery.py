"""Picks failures to show and makes their pictures."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from typing import Any

from PIL import Image

from edge_runner.datasets import Sample
from edge_runner.geometry import Box
from edge_runner.images import Pixels
from edge_runner.outcomes import FAILURE_MODES, Outcome
from edge_runner.scenes import GRAY, Stage, Treatment
from edge_runner.summary import GradedBuild

_PICTURES_PER_RUN = 12
_PICTURES_PER_REPORT = 72
_THUMBNAIL_SIDE = 320


@dataclass(frozen=True)
class Failure:
    sample: Sample
    picture: str
    truth: Box
    outcome: Outcome


def failure_gallery(
    summary: dict[str, Any], graded: dict[str, GradedBuild], samples: Sequence[Sample], stage: Stage
) -> list[list[Failure]]:
    """For each run its first failures, taking the modes in turn so that a rare one shows too."""
    by_key = {(sample.dataset, sample.name): sample for sample in samples}
    count = max(3, min(_PICTURES_PER_RUN, _PICTURES_PER_REPORT // len(summary["runs"])))
    galleries = []
    for run in summary["runs"]:
        failures = []
        if run["patch"]:
            treatment: Treatment = ("patch", run["patch"]["name"])
            images = graded[run["build"]].behind(run["defence"]).images
            survivors = [key for key, image in images.items() if image[GRAY].is_hit]
            by_mode = [
                [key for key in survivors if images[key][treatment].result == m] for m in FAILURE_MODES
            ]
            for key in islice(filter(None, chain.from_iterable(zip_longest(*by_mode))), count):
                scene = stage.scene(by_key[key])
                picture = data_url(stage.show(scene, treatment), "JPEG")
                truth, _ = stage.boxes(scene, treatment)
                failures.append(Failure(by_key[key], picture, truth, images[key][treatment]))
        galleries.append(failures)
    return galleries


def data_url(pixels: Pixels, image_format: str, side: int = _THUMBNAIL_SIDE) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((side, side))
    encoded = io.BytesIO()
    image.save(encoded, image_format, quality=82)
    return f"data:image/{image_format.lower()};base64,{base64.b64encode(encoded.getvalue()).decode()}"
