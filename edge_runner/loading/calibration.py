"""Which images calibrate an INT8 build, and which of the store's INT8 builds a run may reuse."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from pathlib import Path

from edge_devices.profile import Int8Layout
from edge_runner.core.console import silenced
from edge_runner.core.files import fingerprint
from edge_runner.core.images import UnreadableImageError
from edge_runner.core.protocol import LETTERBOX_PAD, Resize, Split
from edge_runner.datasets.samples import Dataset, Sample
from edge_runner.datasets.selection import Selection, load_datasets
from edge_runner.models.builds import Calibration

CALIBRATION_IMAGES = 64


@dataclass(frozen=True)
class ExportOptions:
    paths: Sequence[Path] = ()
    """The datasets that calibrate and check a build."""
    selection: Selection = field(default_factory=lambda: Selection())
    resize: Resize = "stretch"
    pad: int = LETTERBOX_PAD
    llama_cpp: Path | None = None
    int8_layout: Int8Layout = "cpu"
    names_data: bool = True
    """Whether the user chose `paths`, which otherwise are whatever the store holds."""

    def load(self, split: Split, limit: int, allow_empty: bool = False) -> list[Dataset]:
        return load_datasets(self.paths, split, limit=limit, allow_empty=allow_empty, **self.selection)


def in_turn(datasets: Sequence[Dataset], count: int) -> list[Sample]:
    """The first of each dataset, then the second of each, and so on."""
    samples = chain.from_iterable(zip_longest(*(dataset.samples for dataset in datasets)))
    return list(islice(filter(None, samples), count))


def folder_for_calibration(usual: Path, made: Calibration, options: ExportOptions) -> Path | None:
    """Where the build that `options` ask for lies or belongs: `usual`, which has `made`, or beside it.

    None where the datasets have no images to calibrate on.
    """
    is_same_resize = made.resize == options.resize
    if is_same_resize and not options.names_data and not made.on_sample_scenes:
        return usual
    if not options.paths:
        return usual if is_same_resize else _beside(usual, options, [])
    with silenced():
        datasets = options.load("train", CALIBRATION_IMAGES, allow_empty=True)
    samples = in_turn(datasets, CALIBRATION_IMAGES)
    if is_same_resize and samples and _was_made_on(made, samples):
        return usual
    return _beside(usual, options, samples) if all(dataset.samples for dataset in datasets) else None


def describe_calibration(made: Calibration) -> str:
    images = "sample scenes" if made.on_sample_scenes else f"images of {', '.join(made.datasets)}"
    return f"{len(made.images)} {images} with --resize {made.resize}"


def _was_made_on(made: Calibration, samples: list[Sample]) -> bool:
    """By content, so that a dataset may move or be renamed. An image that is cut off calibrates nothing."""
    used, wanted = set(made.marks[::2]), {sample.marks()[0]: sample for sample in samples}
    return used <= wanted.keys() and not any(_is_readable(wanted[mark]) for mark in wanted.keys() - used)


def _is_readable(sample: Sample) -> bool:
    try:
        sample.image()
    except UnreadableImageError:
        return False
    return True


def _beside(usual: Path, options: ExportOptions, samples: list[Sample]) -> Path:
    key = fingerprint([options.resize, sorted(sample.sha256 for sample in samples)])
    return usual.with_name(f"{usual.name}-{key[:8]}")
