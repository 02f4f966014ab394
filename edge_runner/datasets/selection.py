"""From labels to samples: the split, and a look at each file."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Annotated, TypeVar, get_args

from PIL import Image

from edge_runner.core.arguments import as_list
from edge_runner.core.classes import ClassChoice
from edge_runner.core.console import log, progress
from edge_runner.core.errors import InputError, unknown_name
from edge_runner.core.files import PathLike, absolute, file_sha256, fingerprint, read_text
from edge_runner.core.geometry import Box, area
from edge_runner.core.identity import Data, Settings
from edge_runner.core.images import UnreadableImageError, read_header, read_image, used_bits
from edge_runner.core.protocol import Split, Targets
from edge_runner.core.stored import Since
from edge_runner.datasets.exclusions import Exclusions
from edge_runner.datasets.labels import LabelledImage, some_of
from edge_runner.datasets.one_person import shown_path, with_one_person
from edge_runner.datasets.recognise import read_labels
from edge_runner.datasets.split import is_in_split, split_key
from edge_runner.datasets.targets import Target, lone_person, only_box
from edge_runner.datasets.truths import Truths

CAVEAT_FILE = "CAVEAT.txt"
"""A note in a dataset's folder that every result on it repeats."""

_MAX_SKIPS_LOGGED = 10

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Sample:
    dataset: str
    name: str
    """Unique within the dataset."""
    path: Path
    sha256: str
    targets: tuple[Target, ...]
    """In pixels of the upright image, and in the order in which they are pasted on."""
    group: str | None = None
    """Shared by images of this dataset that are not independent, such as the frames of one drive."""
    time_s: float | None = None
    """Of a video's frame, from the video's start."""
    duration_s: float | None = None
    """Until the next frame that is looked at."""
    bystanders: tuple[Box, ...] = ()
    """Objects of the class that wear no patch."""

    def image(self) -> Image.Image:
        return read_image(self.path)

    @property
    def truth(self) -> Box:
        """The person of an image that passed the paper's one-person filter."""
        return only_box(self.targets)

    def marks(self) -> tuple[str, str]:
        """Short hashes that recognise this image again: one survives renaming, the other converting."""
        edges = [round(edge) for target in self.targets for edge in target.box]
        return self.sha256[:12], fingerprint([split_key(self.path), edges])[:12]


class Labeller(Data):
    model: str
    build: str
    source_sha256: str
    """Of its weights, as in a build's manifest."""


class Skipped(Data):
    dataset: str
    image: str
    reason: str


class DatasetInfo(Settings):
    frozen_keys = (
        *("name", "layout", "labelled", "dropped", "split", "selected", "unreadable", "sha256", "caveat"),
    )
    name: str
    layout: str
    labelled: int
    dropped: dict[str, int]
    """Images that the one-person filter or the exclusion list removed, or that have no labels, by reason."""
    split: Split
    selected: int
    unreadable: int
    """One-person images of the split that are missing or cannot be opened. Not among the selected."""
    sha256: str
    """Of the selected images, their boxes and their groups."""
    caveat: str | None = None
    target_choice: Annotated[Targets, Since(3)] = "single"
    every_s: Annotated[float | None, Since(3)] = None
    """How far apart a video's frames were taken, unless all were."""
    labelled_by: Annotated[Labeller | None, Since(3)] = None
    """Set where a model drew the boxes."""


@dataclass(frozen=True)
class Dataset:
    info: DatasetInfo
    samples: list[Sample]
    skipped: list[Skipped]


def load_datasets(
    paths: PathLike | Sequence[PathLike],
    split: Split,
    *,
    limit: int | None = None,
    exclude: PathLike | None = None,
    choice: ClassChoice = None,
    allow_empty: bool = False,
) -> list[Dataset]:
    """One dataset for each path, with at most `limit` images in each."""
    if split not in get_args(Split):
        raise unknown_name("split", split, get_args(Split))
    check_limit(limit)
    exclusions = Exclusions(exclude)
    seen: set[Path] = set()
    datasets = []
    named = _named(as_paths(paths))
    labels = {path: read_labels(path, choice) for path in named.values()}
    labelled = {absolute(image.path) for each in labels.values() for image in each.images}
    exclusions.narrow_to([*labelled, *(file for each in labels.values() for file in each.unlabelled)])
    for name, path in named.items():
        own = labels[path]
        own.unlabelled = [file for file in own.unlabelled if file not in labelled]
        candidates, dropped = with_one_person(own, path, exclusions, seen)
        in_split = [image for image in candidates if is_in_split(image.path, split, image.group)]
        truths = Truths(candidates)
        samples, skipped, few_bits = _inspect(name, path, in_split, own.folder, truths, limit, dropped)
        digest = content_sha256(samples)
        info = DatasetInfo(
            name=name,
            layout=own.layout,
            labelled=len(own.images) + len(own.unlabelled),
            dropped=dropped,
            split=split,
            selected=len(samples),
            unreadable=len(skipped),
            # Records of such files from before their depth was heeded are of nearly black frames.
            sha256=fingerprint([digest, few_bits]) if few_bits else digest,
            caveat=read_text(path / CAVEAT_FILE).strip() if (path / CAVEAT_FILE).is_file() else None,
        )
        if not samples and not allow_empty:
            raise _empty_dataset(path, info, len(candidates), skipped, own.classes)
        log.info("%s; using %d (split: %s).", _census(info), len(samples), split)
        if groups := {sample.group for sample in samples} - {None}:
            log.info("They come from %d group(s), which the split and the intervals keep whole.", len(groups))
        truths.report(path, own.layout)
        _report_depths(path, few_bits)
        log_skipped(skipped)
        datasets.append(Dataset(info, samples, skipped))
    exclusions.report_unmatched()
    return datasets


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


def content_sha256(samples: Sequence[Sample]) -> str:
    return fingerprint([_identity(sample) for sample in samples])


def _identity(sample: Sample) -> tuple[object, ...]:
    """Stored runs rely on it: a field counts only where it is set."""
    targets = lone_person(sample.targets) or [astuple(target) for target in sample.targets]
    optional = (value for value in (sample.group, sample.time_s) if value is not None)
    return (sample.name, sample.sha256, targets, *optional)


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


def printable_name(name: str) -> str:
    """A file name need not be valid UTF-8, but JSON must be."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _inspect(
    dataset: str,
    given: Path,
    images: list[LabelledImage],
    folder: Path,
    truths: Truths,
    limit: int | None,
    dropped: Counter[str],
) -> tuple[list[Sample], list[Skipped], dict[str, int]]:
    """The samples, what is missing, and the depth of the 16-bit files that use fewer bits."""
    samples: list[Sample] = []
    skipped, few_bits = [], {}
    for image in images:
        if len(samples) == limit:
            break
        if not image.has_image_name:
            name = printable_name(shown_path(image.path, given))
            skipped.append(Skipped(dataset=dataset, image=name, reason="these labels match no image"))
            continue
        name = printable_name(image.path.relative_to(folder).as_posix())
        try:
            header = read_header(image.path)
        except UnreadableImageError as error:
            skipped.append(Skipped(dataset=dataset, image=name, reason=str(error)))
            continue
        if area(truth := truths.of(image, header)) == 0:
            dropped["with an empty box or one outside the image"] += 1
            continue
        samples.append(
            Sample(dataset, name, image.path, file_sha256(image.path), (Target(truth),), image.group)
        )
        # One that is cut off is named when its turn comes.
        with suppress(UnreadableImageError):
            if header.has_16_bits and (bits := used_bits(image.path)) < 16:
                few_bits[name] = bits
    return samples, skipped, few_bits


def _report_depths(path: Path, few_bits: dict[str, int]) -> None:
    for bits in sorted(set(few_bits.values())):
        names = [name for name, used in few_bits.items() if used == bits]
        log.warning(
            "%s: %d 16-bit file(s) hold no value above %d, and are read as %d-bit: %s. If they are just "
            "dark, convert them to 8 bits.",
            *(path, len(names), 2**bits - 1, bits, some_of(names)),
        )


def _census(info: DatasetInfo) -> str:
    reasons = ", ".join(f"{count} {reason}" for reason, count in info.dropped.items())
    dropped = f", dropped {sum(info.dropped.values())} ({reasons})" if reasons else ""
    return f"{info.name} ({info.layout}): {info.labelled} images{dropped}"


def _empty_dataset(
    path: Path, info: DatasetInfo, candidates: int, skipped: list[Skipped], classes: str
) -> InputError:
    if skipped:
        cause = (
            f"None of the {len(skipped)} selected can be read; for {skipped[0].image}, {skipped[0].reason}. "
            "Put the images where the labels say they are."
        )
    elif candidates and info.split != "all":
        cause = (
            f"None of its {candidates} one-person images falls in the '{info.split}' split. "
            "Add images, or measure with --split all."
        )
    else:
        cause = "Only images with exactly one person count. Check the labels and --person-class."
        cause += f" The classes that have boxes are {classes}." if classes else ""
    return InputError(f"The dataset {path} has no usable image. {_census(info)}. {cause}")
