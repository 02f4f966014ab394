"""Which labelled images can be measured under a choice of targets, and an account of all the others."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from edge_runner.core.classes import PERSON
from edge_runner.core.console import log
from edge_runner.core.geometry import rounded
from edge_runner.core.protocol import Targets
from edge_runner.datasets.exclusions import Exclusions
from edge_runner.datasets.labels import LabelledImage, Labels, some_of
from edge_runner.datasets.split import shuffled_order

NO_LABELS = "whose labels were not found"
_EXCLUDED = "on the exclusion list"


class Eligible(NamedTuple):
    images: list[LabelledImage]
    dropped: Counter[str]
    empty: list[LabelledImage]
    """Those of the dropped that have nothing of the class, for `--task presence`."""


def eligible_images(
    labels: Labels,
    given: Path,
    targets: Targets,
    class_name: str,
    exclusions: Exclusions,
    seen: set[Path],
    is_presence: bool = False,
) -> Eligible:
    """One whose file is missing stays, so that it is counted as evidence that the run lacks."""
    kept, empty, lost, repeated = [], [], [], []
    dropped: Counter[str] = Counter()
    # Of an image that is listed twice, an entry with objects counts before an empty one.
    for image in sorted(
        labels.images, key=lambda image: not (image.boxes or image.bystanders or image.crowds)
    ):
        distinct = {rounded(box, 6): box for box in image.boxes}
        if len(image.boxes) > len(distinct) and not image.tracks:
            image.boxes = list(distinct.values())
            repeated.append(image.path)
        reason = "listed twice" if image.path in seen else _reason_to_drop(image, targets, class_name)
        if is_presence and image.bystanders and not reason:
            # Yes would be the right answer, whatever the patch does.
            reason = f"with an ignored {class_name}, who wears no patch"
        reason = _EXCLUDED if exclusions.covers(image.path) else reason
        if is_presence and reason == _without(class_name):
            empty.append(image)
        if reason:
            dropped[reason] += 1
        else:
            kept.append(image)
        if not image.is_found and reason != _EXCLUDED:
            lost.append(image.path)
        seen.add(image.path)
    unlabelled = [file for file in labels.unlabelled if not exclusions.covers(file)]
    dropped += {NO_LABELS: len(unlabelled), _EXCLUDED: len(labels.unlabelled) - len(unlabelled)}
    for paths, notice in (
        (lost, "%s: the labels of %d image(s) match no file: %s. Add the images, or correct the names."),
        (unlabelled, "%s: no labels were found for %d image(s), which are left out: %s."),
        (repeated, "%s: identical boxes count once, in %d image(s): %s."),
    ):
        if paths:
            log.warning(notice, given, len(paths), some_of([shown_path(path, given) for path in paths]))
    return Eligible(_in_order(kept), dropped, _in_order(empty))


def _in_order(images: list[LabelledImage]) -> list[LabelledImage]:
    return sorted(images, key=lambda image: (image.time_s or 0, shuffled_order(image.path)))


def _without(class_name: str) -> str:
    return f"with no {class_name}"


def with_several(class_name: str) -> str:
    return "with several people" if class_name == PERSON else f"with more than one {class_name}"


def shown_path(path: Path, given: Path) -> str:
    """From the dataset's folder, if it lies there."""
    for root in (given, given.parent):
        if path.parts[: len(root.parts)] == root.parts:
            return "/".join(path.parts[len(root.parts) :])
    return path.as_posix()


def _reason_to_drop(image: LabelledImage, targets: Targets, name: str) -> str | None:
    is_single = targets == "single"
    is_alone = len(image.boxes) == 1 and not image.bystanders
    if image.boxes and not image.crowds and (is_alone or not is_single):
        return None
    if not image.is_found:
        return f"missing, and not labelled with {'exactly one' if is_single else 'any'} {name}"
    if image.crowds or image.bystanders:
        if is_single:
            return f"with a crowd or a difficult {name}"
        return "with a crowd" if image.crowds else f"with no {name} but ignored ones"
    return with_several(name) if image.boxes else _without(name)
