"""From the paths that a user gives to datasets: their labels, targets and split."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TypedDict, TypeVar, get_args

from edge_runner.core.arguments import as_list, spread
from edge_runner.core.classes import PERSON, ClassChoice, TargetClass, chosen_name
from edge_runner.core.console import log, progress
from edge_runner.core.errors import InputError, unknown_name
from edge_runner.core.files import PathLike, absolute, fingerprint, read_text
from edge_runner.core.images import UnreadableImageError
from edge_runner.core.protocol import Split, Targets
from edge_runner.datasets.eligibility import eligible_images, with_several
from edge_runner.datasets.exclusions import Exclusions
from edge_runner.datasets.inspection import Inspection, printable_name, report_depths
from edge_runner.datasets.labels import LabelledImage, Labels
from edge_runner.datasets.recognise import read_labels, videos_within
from edge_runner.datasets.samples import Dataset, DatasetInfo, Sample, Skipped, content_sha256, cut_short
from edge_runner.datasets.sequences import timed_frames
from edge_runner.datasets.split import is_in_split
from edge_runner.datasets.truths import Truths
from edge_runner.datasets.unlabelled import Unlabelled

CAVEAT_FILE = "CAVEAT.txt"
"""A note in a dataset's folder that every result on it repeats."""

_MAX_SKIPS_LOGGED = 10
# Enough to know the share of false Yes answers within 7 points.
_MOST_NEGATIVES = 200

T = TypeVar("T")
LabelWith = Callable[[Unlabelled, float | None], Path]
"""Makes a COCO file, for frames that many seconds apart or closer."""


class NoLabelsError(InputError):
    """A model would have to label the data, and none was given."""


class _NoTargetError(InputError):
    """A dataset can be read, and has nothing to measure."""


class Selection(TypedDict, total=False):
    """The arguments of `load_datasets` that a command's runs, calibration and training share."""

    exclude: PathLike | None
    choice: ClassChoice
    targets: Targets | None
    every: float | None
    labeller: LabelWith | None
    is_presence: bool


def load_datasets(
    paths: PathLike | Sequence[PathLike],
    split: Split | None,
    *,
    limit: int | None = None,
    exclude: PathLike | None = None,
    choice: ClassChoice = None,
    targets: Targets | None = None,
    every: float | None = None,
    labeller: LabelWith | None = None,
    allow_empty: bool = False,
    is_presence: bool = False,
) -> list[Dataset]:
    """One dataset for each path or video, with at most `limit` images in each.

    `split` and `targets` default to val and single, and for a video both to all. `limit` takes a video's
    first frames, but from its train split frames from all along it. `is_presence` adds the images without
    the class. Nothing is trained on those, so they all go with val, and none with train.
    """
    for name, value, kind in (("split", split, Split), ("targets", targets, Targets)):
        if value not in (None, *get_args(kind)):
            raise unknown_name(name, str(value), get_args(kind))
    check_limit(limit)
    if is_presence and targets == "largest":
        cause = "With --targets largest the others wear no patch, so Yes would be right and nobody hidden."
        raise InputError(cause, "Give --targets single or all.", option="--targets")
    if every is not None and not 0 < every < math.inf:
        raise InputError(
            f"--every {every} is not allowed.", "Give the seconds between frames.", option="--every"
        )
    exclusions = Exclusions(exclude)
    selector = _Selector(
        split, targets, limit, every, chosen_name(choice), exclusions, allow_empty, is_presence
    )
    given = as_paths(paths)
    named = _named(as_paths([each for path in given for each in videos_within(path) or [path]]))
    labels = {path: _labels(path, choice, every, labeller) for path in named.values()}
    labelled = {image.path for each, _ in labels.values() for image in each.images}
    exclusions.narrow_to([*labelled, *(file for each, _ in labels.values() for file in each.unlabelled)])
    datasets, empty_clips = [], []
    for name, path in named.items():
        own, model_labels = labels[path]
        own.unlabelled = [file for file in own.unlabelled if file not in labelled]
        try:
            datasets.append(replace(selector.select(name, path, own), model_labels=model_labels))
        except _NoTargetError as error:
            # Among a folder's clips, an empty aisle is ordinary.
            if path in given:
                raise
            log.warning("%s is left out, as it has no frame with a target.", name)
            empty_clips.append(error)
    if empty_clips and not any(dataset.info.is_video for dataset in datasets):
        raise empty_clips[0]
    exclusions.report_unmatched()
    return datasets


@dataclass(frozen=True)
class _Selector:
    split: Split | None
    targets: Targets | None
    limit: int | None
    every: float | None
    class_name: str
    exclusions: Exclusions
    allow_empty: bool
    is_presence: bool
    seen: set[Path] = field(default_factory=set)
    """The images of the datasets before, none of which counts twice."""

    def select(self, name: str, path: Path, labels: Labels) -> Dataset:
        is_video, limit, class_name = labels.has_times, self.limit, self.class_name
        split = self.split or ("all" if is_video else "val")
        targets = self.targets or ("all" if is_video else "single")
        candidates, dropped, empty = eligible_images(
            labels, path, targets, class_name, self.exclusions, self.seen, self.is_presence
        )
        in_split = _in_split(candidates, split, path if is_video else None)
        step = max(1, len(in_split) // limit) if is_video and limit and split == "train" else 1
        inspection = Inspection(name, path, labels, Truths(candidates), targets, class_name, dropped)
        samples = list(islice(filter(None, map(inspection.sample, in_split[::step])), limit))
        asked = [] if split == "train" else spread(empty, min(limit or _MOST_NEGATIVES, _MOST_NEGATIVES))
        negatives = list(filter(None, map(inspection.negative, asked)))
        digest, few_bits, skipped = (
            content_sha256([*samples, *negatives]),
            inspection.few_bits,
            inspection.skipped,
        )
        info = DatasetInfo(
            name=name,
            layout="video" if labels.video else labels.layout,
            labelled=len(labels.images) + len(labels.unlabelled),
            dropped=dropped,
            split=split,
            selected=len(samples),
            unreadable=len(skipped),
            # Records of such files from before their depth was heeded are of nearly black frames.
            sha256=fingerprint([digest, few_bits]) if few_bits else digest,
            caveat=read_text(path / CAVEAT_FILE).strip() if (path / CAVEAT_FILE).is_file() else None,
            target_choice=targets,
            is_video=is_video,
            every_s=self.every if is_video else None,
            labelled_by=labels.labelled_by,
            negatives=len(negatives),
        )
        if not samples and not self.allow_empty:
            raise _empty_dataset(path, info, class_name, len(candidates), len(empty), skipped, labels.classes)
        log.info("%s; using %d (split: %s).", _census(info), len(samples), split)
        if not is_video and (groups := {sample.group for sample in samples} - {None}):
            log.info("They come from %d group(s), which the split and the intervals keep whole.", len(groups))
        inspection.truths.report(path, labels.layout)
        report_depths(path, few_bits)
        log_skipped(skipped)
        info = cut_short(info, len(in_split)) if is_video and len(samples) == limit else info
        return Dataset(info, samples, skipped, negatives=negatives)


def _labels(
    path: Path, choice: ClassChoice, every: float | None, labeller: LabelWith | None
) -> tuple[Labels, Path | None]:
    """With their file, if a model had to make them."""
    labels, file = read_labels(path, choice), None
    if isinstance(labels, Unlabelled):
        if labeller is None:
            cure = "Measure it with edge-run, which has a model label it and saves those labels."
            raise NoLabelsError(f"Found no labelled images in {path}.", cure)
        labels = read_labels(file := labeller(labels, every), TargetClass(chosen_name(choice), None))
        assert isinstance(labels, Labels)
    for image in labels.images:
        image.path = absolute(image.path)
    if labels.has_times:
        labels.images = timed_frames(labels.images, every)
    return labels, file


def _in_split(images: list[LabelledImage], split: Split, video: Path | None) -> list[LabelledImage]:
    if video is None:
        return [image for image in images if is_in_split(image.path, split, image.group)]
    # Many videos are a single group, and that must be there to train and calibrate on.
    return [
        image
        for image in images
        if (split != "val" if image.group == images[0].group else is_in_split(video, split, image.group))
    ]


def check_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise InputError(f"--limit {limit} is not allowed.", "Give 1 or more.", option="--limit")


def as_paths(paths: PathLike | Sequence[PathLike]) -> list[Path]:
    return list(dict.fromkeys(absolute(path) for path in as_list(paths)))


def read_samples(
    samples: Sequence[Sample], read: Callable[[Sample], T]
) -> tuple[list[tuple[Sample, T]], list[Skipped]]:
    """What `read` makes of each image, and those that are cut off, which shows only on decoding."""
    results, skipped = [], []
    with progress("Reading images", len(samples)) as advance:
        for done, sample in enumerate(samples, start=1):
            try:
                results.append((sample, read(sample)))
            except UnreadableImageError as error:
                skipped.append(Skipped(dataset=sample.dataset, image=sample.name, reason=str(error)))
            advance(done, "")
    log_skipped(skipped)
    return results, skipped


def log_skipped(skipped: Sequence[Skipped]) -> None:
    for skip in skipped[:_MAX_SKIPS_LOGGED]:
        log.warning("Skipped %s in %s: %s.", skip.image, skip.dataset, skip.reason)
    if len(skipped) > _MAX_SKIPS_LOGGED:
        log.warning("Skipped %d more unreadable images.", len(skipped) - _MAX_SKIPS_LOGGED)


def _named(paths: list[Path]) -> dict[str, Path]:
    """Each path under the fewest trailing folders that tell it from the others."""
    named = {}
    for path in paths:
        others = [other for other in paths if other != path]
        depth = 1
        while any(other.parts[-depth:] == path.parts[-depth:] for other in others):
            depth += 1
        named[printable_name("/".join(path.parts[-depth:]))] = path
    return named


def _census(info: DatasetInfo) -> str:
    reasons = ", ".join(f"{count} {reason}" for reason, count in info.dropped.items())
    dropped = f", dropped {sum(info.dropped.values())} ({reasons})" if reasons else ""
    return f"{info.name} ({info.layout}): {info.labelled} images{dropped}"


def _empty_dataset(
    path: Path,
    info: DatasetInfo,
    name: str,
    candidates: int,
    empty: int,
    skipped: list[Skipped],
    classes: str,
) -> InputError:
    if skipped:
        cause = (
            f"None of the {len(skipped)} selected can be read; for {skipped[0].image}, {skipped[0].reason}. "
            "Put the images where the labels say they are."
        )
    elif candidates and info.split != "all":
        cause = (
            f"None of its {candidates} usable images falls in the '{info.split}' split. "
            "Add images, or measure with --split all."
        )
    elif info.labelled_by and with_several(name) not in info.dropped:
        what = f"no {name} in two frames in a row" if info.is_video else f"no {name}"
        cause = (
            f"{info.labelled_by.model}, which labels it, finds {what}. If there are some, check --class and "
            "how the model is described, or try another as --labels-from."
        )
    else:
        how_many = "exactly one" if info.target_choice == "single" else "at least one"
        cause = f"Only images with {how_many} {name} count. Check the labels and "
        cause += "--person-class." if name == PERSON else "--class."
        cause += f" The classes that have boxes are {classes}." if classes else ""
    if with_several(name) in info.dropped:
        cause += f" With --targets all, the images {with_several(name)} count too."
    if empty and not candidates:
        cause += " Empty images count only in a dataset that has others too."
    kind = InputError if skipped else _NoTargetError
    return kind(f"The dataset {path} has no usable image. {_census(info)}. {cause}")
