"""A frame, what is known about it, and the steps that change it on its way to the model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from edge_runner.core.geometry import Box, Size
from edge_runner.core.images import Pixels
from edge_runner.datasets.samples import Sample
from edge_runner.datasets.split import name_hash
from edge_runner.datasets.targets import Target

Seed = Sequence[int]


class Scene(NamedTuple):
    """All that grading needs to know about a frame. Boxes are in its pixels, before any defence."""

    size: Size
    targets: tuple[Target, ...]
    footprints: tuple[Box, ...] = ()
    """Where the patch lies on each target, or would lie on a clean frame."""
    window: Box | None = None
    """The part that the model is shown, enlarged to `size`, unless that is all of it."""
    alarm: bool | None = None
    """Whether a stage noticed an attack. None where no stage looks for one."""
    bystanders: tuple[Box, ...] = ()
    """Objects of the class that wear no patch. A box on one is no ghost."""


class Frame(NamedTuple):
    pixels: Pixels
    scene: Scene
    seconds: Mapping[str, float] = {}
    """Of the stages that count towards the model's latency."""


class Stage(ABC):
    @abstractmethod
    def apply(self, frame: Frame, seed: Seed) -> Frame:
        """The next frame, with every random choice drawn from `seed`. `frame` is left as it is.

        A stage that moves pixels says so in the scene: it moves the boxes along, or sets the window
        through which the model's boxes are carried back.
        """


def image_seed(sample: Sample, run_seed: int) -> Seed:
    """One for each image, shared by its conditions and builds, so that their tests stay paired."""
    in_video = [round(1e6 * (sample.time_s or 0))] if sample.video_sha256 else []
    return [run_seed, *name_hash(sample.path), *in_video]
