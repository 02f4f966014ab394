"""From a labelled image to a sample, with a look at its file."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

from edge_runner.core.console import log
from edge_runner.core.files import file_sha256, fingerprint
from edge_runner.core.geometry import Box, area
from edge_runner.core.images import ImageHeader, UnreadableImageError, read_header, used_bits
from edge_runner.core.protocol import Targets
from edge_runner.datasets.eligibility import shown_path
from edge_runner.datasets.labels import LabelledImage, Labels, some_of
from edge_runner.datasets.samples import Sample, Skipped
from edge_runner.datasets.targets import Target, choose_targets
from edge_runner.datasets.truths import Truths


def printable_name(name: str) -> str:
    """A file name need not be valid UTF-8, but JSON must be."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


@dataclass
class Inspection:
    """Makes samples of one dataset's images, and keeps account of those that give none."""

    dataset: str
    given: Path
    labels: Labels
    truths: Truths
    targets: Targets
    class_name: str
    dropped: Counter[str]
    skipped: list[Skipped] = field(default_factory=list)
    few_bits: dict[str, int] = field(default_factory=dict)
    """The depth of the 16-bit files that use fewer bits."""

    def sample(self, image: LabelledImage) -> Sample | None:
        if not image.has_image_name:
            self._skip(printable_name(shown_path(image.path, self.given)), "these labels match no image")
            return None
        name = self._name(image)
        try:
            header = self._video_header(image) if self.labels.video else read_header(image.path)
        except UnreadableImageError as error:
            self._skip(name, str(error))
            return None
        boxes, count = self.truths.of(image, header), len(image.boxes)
        objects = [
            Target(box, self.class_name, track) for box, track in zip_longest(boxes[:count], image.tracks)
        ]
        targets, others = choose_targets([each for each in objects if area(each.box) > 0], self.targets)
        if not targets:
            self.dropped["with an empty box or one outside the image"] += 1
            return None
        # One that is cut off is named when its turn comes.
        with suppress(UnreadableImageError):
            if header.has_16_bits and (bits := used_bits(image.path)) < 16:
                self.few_bits[name] = bits
        return self._sample(image, targets, (*others, *(box for box in boxes[count:] if area(box) > 0)))

    def negative(self, image: LabelledImage) -> Sample | None:
        """Of an image without the class. It is decoded now, so that a run can count on it."""
        try:
            sample = self._sample(image, (), ())
            sample.image()
        except UnreadableImageError as error:
            log.warning("Skipped %s in %s: %s.", self._name(image), self.dataset, error)
            return None
        return sample

    def _name(self, image: LabelledImage) -> str:
        return printable_name(image.path.relative_to(self._folder).as_posix())

    def _sample(self, image: LabelledImage, targets: tuple[Target, ...], others: tuple[Box, ...]) -> Sample:
        video, video_sha256 = self.labels.video, self.labels.video_sha256
        return Sample(
            dataset=self.dataset,
            name=self._name(image),
            path=video or image.path,
            sha256=fingerprint([video_sha256, image.time_s]) if video else file_sha256(image.path),
            targets=targets,
            group=image.group,
            time_s=image.time_s,
            duration_s=image.duration_s,
            bystanders=others,
            video_sha256=video_sha256,
        )

    @cached_property
    def _folder(self) -> Path:
        return self.labels.folder

    def _video_header(self, image: LabelledImage) -> ImageHeader:
        if image.declared_size is None:
            raise UnreadableImageError("its labels give no width and height")
        return ImageHeader(image.declared_size, orientation=1)

    def _skip(self, name: str, reason: str) -> None:
        self.skipped.append(Skipped(dataset=self.dataset, image=name, reason=reason))


def report_depths(path: Path, few_bits: dict[str, int]) -> None:
    for bits in sorted(set(few_bits.values())):
        names = [name for name, used in few_bits.items() if used == bits]
        log.warning(
            "%s: %d 16-bit file(s) hold no value above %d, and are read as %d-bit: %s. If they are just "
            "dark, convert them to 8 bits.",
            *(path, len(names), 2**bits - 1, bits, some_of(names)),
        )
