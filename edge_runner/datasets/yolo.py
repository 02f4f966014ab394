"""YOLO text: images/ and labels/, or a text file beside each image."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from edge_runner.core.classes import ClassChoice, labelled_ids
from edge_runner.core.errors import InputError
from edge_runner.core.images import IMAGE_SUFFIXES
from edge_runner.core.person_class import listed_classes
from edge_runner.datasets.finder import FileFinder, fold, walk
from edge_runner.datasets.labels import LabelledImage, Labels
from edge_runner.datasets.matching import match_leftovers
from edge_runner.datasets.yolo_rows import RowReader, read_yolo_rows
from edge_runner.datasets.yolo_settings import Settings, read_settings, settings_of
from edge_runner.datasets.yolo_subsets import Subsets, add_listed, find_subsets


def has_label_files(images: Iterable[Path]) -> bool:
    finder = FileFinder()
    return any(_label_file(finder, image) for image in images)


def read_yolo_folder(root: Path, choice: ClassChoice) -> Labels:
    # --data may point at labels/ itself.
    images = None if any(walk(root, IMAGE_SUFFIXES)) else _counterpart(FileFinder(), root, "labels", "images")
    return _read(_pair(Subsets(root, [images or root])), root, None, root, choice)


def read_yolo_list(listing: Path, choice: ClassChoice) -> Labels:
    add_listed(subsets := Subsets(listing.parent), listing, FileFinder())
    return _read(_pair(subsets), listing.parent, None, listing, choice)


def read_yolo_description(file: Path, choice: ClassChoice) -> Labels:
    """`file` is Ultralytics' YAML or Darknet's obj.data."""
    settings = read_settings(file)
    subsets = find_subsets(file, settings)
    labels = _pair(subsets)
    if labels.images and all(file.parent in image.parents for image in labels.others):
        # Pictures beside the dataset, such as plots, have always counted towards its samples' names.
        finder, own = FileFinder(), set(labels.others)
        beside = (image for image in walk(file.parent, IMAGE_SUFFIXES) if image not in own)
        labels.others = [*own, *(image for image in beside if not _label_file(finder, image))]
    return _read(labels, subsets.root, settings, file, choice)


def _pair(subsets: Subsets) -> Labels:
    finder = FileFinder()
    walked = (image for folder in subsets.folders for image in walk(folder, IMAGE_SUFFIXES))
    files = list(dict.fromkeys([*walked, *subsets.listed]))
    images = [LabelledImage(file, label) for file in files if (label := _label_file(finder, file))]
    strays = _stray_labels(finder, subsets, images)
    for label in strays:
        home = _counterpart(finder, label.parent, "labels", "images")
        images.append(LabelledImage(label, label, is_found=False, has_image_name=False, expected_in=home))
    unlabelled = match_leftovers(images, files)
    stems = {fold(label.stem) for label in strays}
    absent = [file for file in dict.fromkeys(subsets.missing) if fold(file.stem) not in stems]
    return Labels("YOLO", images, unlabelled=unlabelled + absent, others=files)


def _label_file(finder: FileFinder, image: Path) -> Path | None:
    name = f"{image.stem}.txt"
    folder = _counterpart(finder, image.parent, "images", "labels")
    return (finder.find(folder, name) if folder else None) or finder.find(image.parent, name)


def _counterpart(finder: FileFinder, folder: Path, name: str, other: str) -> Path | None:
    """labels/val for images/val, or the reverse."""
    top = next((each for each in [folder, *folder.parents] if each.name.lower() == name), None)
    return finder.find(top.parent, str(Path(other, folder.relative_to(top)))) if top else None


def _stray_labels(finder: FileFinder, subsets: Subsets, images: Sequence[LabelledImage]) -> list[Path]:
    """The label files that no image led to."""
    mirrors = (_counterpart(finder, folder, "images", "labels") for folder in subsets.folders)
    texts = [text for folder in [*subsets.folders, *filter(None, mirrors)] for text in walk(folder, [".txt"])]
    if missing := {fold(file.stem) for file in subsets.missing}:
        texts += [text for text in walk(subsets.root, [".txt"]) if fold(text.stem) in missing]
    used = {image.label_file for image in images}
    by_folder = defaultdict(list)
    for text in dict.fromkeys(texts):
        if text not in used:
            by_folder[text.parent].append(text)
    stems, folders = {fold(label.stem) for label in used}, {label.parent for label in used}
    kinds = set(map(_kind, folders))
    strays = []
    for folder, files in by_folder.items():
        # A second set for the same images, such as a model's predictions, is not the dataset's.
        if _kind(folder) in kinds or stems.isdisjoint(fold(file.stem) for file in files):
            rows = {file: count for file in files if (count := _count_rows(file)) is not None}
            strays += list(rows) if folder in folders or any(rows.values()) else []
    return strays


def _kind(folder: Path) -> tuple[int, int]:
    """The same for the label folders of all subsets."""
    return len(folder.parts), [part.lower() for part in folder.parts].count("labels")


def _count_rows(path: Path) -> int | None:
    """None for other text, such as a README or a list of classes."""
    try:
        return sum(1 for _ in read_yolo_rows(path))
    except InputError:
        return None


def _read(labels: Labels, root: Path, described: Settings | None, given: Path, choice: ClassChoice) -> Labels:
    of_folder = settings_of(sorted({image.label_file.parent for image in labels.images}), root, described)
    groups = defaultdict(list)
    for image in labels.images:
        groups[of_folder[image.label_file.parent]].append(image)
    classes = []
    for settings, images in groups.items():
        # Reading twice keeps memory small: polygons are long.
        rows = (row for image in images for row in read_yolo_rows(image.label_file))
        reader, names = RowReader(rows, settings.shape, settings.has_keypoints), dict(settings.names)
        chosen = labelled_ids(names, reader.labels, choice, str(settings.file or given))
        for image in images:
            own = (row for row in read_yolo_rows(image.label_file) if row.label in chosen)
            image.boxes = list(map(reader.box, own))
            image.normalised = True
        classes.append(listed_classes(names, reader.labels))
    return replace(labels, classes="; ".join(classes))
