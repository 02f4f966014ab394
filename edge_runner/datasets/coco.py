"""COCO JSON, as COCO, Roboflow and CVAT write it."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from edge_runner.core.classes import ClassChoice, labelled_ids
from edge_runner.core.console import log
from edge_runner.core.errors import InputError, first_line
from edge_runner.core.files import MAX_LABEL_BYTES, absolute, file_sha256, read_text
from edge_runner.core.geometry import Box
from edge_runner.core.person_class import listed_classes
from edge_runner.datasets.coordinates import around_turned, check_corners, parse_pixels, parse_size
from edge_runner.datasets.finder import FileFinder
from edge_runner.datasets.labels import LabelledImage, Labeller, Labels, Origin
from edge_runner.datasets.matching import named_image
from edge_runner.datasets.other_formats import SNIFFED_BYTES, refuse_known_format, text_start

_KEYS_IN_USE = {
    *("images", "annotations", "categories", "info", "contributor"),
    *("id", "name", "file_name", "width", "height"),
    *("image_id", "category_id", "bbox", "iscrowd", "ignore", "attributes", "rotation"),
    *("time_s", "track_id", "edgepatch", *Origin.model_fields, *Labeller.model_fields),
}
_OFFICIAL_EXTRAS = ("person_keypoints", "panoptic", "stuff", "image_info")

_Names = tuple[tuple[int, str], ...]


def coco_files(candidates: Sequence[Path]) -> list[Path]:
    """The JSON files that hold boxes. COCO's own folder has captions and keypoints beside them."""
    official = [path for path in candidates if path.name.lower().startswith("instances")]
    others = [path for path in candidates if path not in official and _looks_like_coco(path)]
    if not official:
        return others
    if unused := [path.name for path in others if not path.name.startswith(_OFFICIAL_EXTRAS)]:
        log.warning(
            "Reading only the instances*.json files. To add %s, give it as --data.", ", ".join(unused)
        )
    # COCO's annotations come as one archive, whichever sets of images were downloaded.
    finder = FileFinder()
    with_images = [path for path in official if finder.subfolders(_parents(path), _own_folders(path))]
    if with_images and len(with_images) < len(official):
        absent = ", ".join(path.name for path in official if path not in with_images)
        log.warning("Leaving out %s: no folder of that name holds images.", absent)
    return with_images or official


def read_coco(files: Sequence[Path], choice: ClassChoice) -> Labels:
    documents = {path: _parse(path) for path in files}
    # The splits of one export share their classes, and so the one that is meant, whichever a split uses.
    names: dict[Path, _Names] = {}
    annotated: dict[_Names, set[int]] = {}
    for path, document in documents.items():
        with _as_coco(path):
            categories = document.get("categories") or []
            names[path] = tuple((int(category["id"]), str(category["name"])) for category in categories)
            used = (int(annotation["category_id"]) for annotation in document["annotations"] or [])
            annotated.setdefault(names[path], set()).update(used)
    chosen: dict[_Names, set[int]] = {}
    images = []
    origins = {path: _origin(document, path) for path, document in documents.items()}
    for path, own in names.items():
        if own not in chosen:
            chosen[own] = labelled_ids(dict(own), annotated[own], choice, str(path))
        with _as_coco(path):
            images += _labelled_images(documents[path], path, chosen[own], origins[path])
    classes = "; ".join(listed_classes(dict(own), ids) for own, ids in annotated.items())
    labeller = next((each.labelled_by for each in origins.values() if each and each.labelled_by), None)
    labels = Labels("COCO", images, classes, labelled_by=labeller)
    if labels.has_times and len(files) > 1:
        raise InputError(f"{files[0].parent} has the labels of a video and others.", "Give each as --data.")
    if (origin := origins[files[0]]) and origin.video:
        labels.video, labels.video_sha256 = _checked_video(origin, files[0])
    return labels


def labelled_video(path: Path) -> Path | None:
    """The video file that a COCO file of ours labels."""
    origin = _origin(_parse(path), path) if '"edgepatch"' in text_start(path) else None
    return _video_file(origin, path) if origin and origin.video else None


def _origin(document: Any, path: Path) -> Origin | None:
    with _as_coco(path):
        info = document.get("info")
        return Origin(**info["edgepatch"]) if isinstance(info, dict) and "edgepatch" in info else None


def _video_file(origin: Origin, path: Path) -> Path:
    """Beside its labels, or where it was."""
    folders = [path.parent, path.parent / origin.folder]
    if found := FileFinder().find_image(folders, str(origin.video)):
        return absolute(found)
    raise InputError(
        f"{path} labels {origin.video}, which is not in {folders[1]}.", "Put it beside its labels."
    )


def _checked_video(origin: Origin, path: Path) -> tuple[Path, str]:
    video = _video_file(origin, path)
    if origin.video_sha256 not in (None, sha256 := file_sha256(video)):
        cause = f"{video} is cut off or changed: it is not the video that {path} labels."
        raise InputError(cause, "Copy it again, or give the video itself as --data to label it anew.")
    return video, sha256


def _parse(path: Path) -> Any:
    try:
        # Dropping segmentations while parsing keeps memory small.
        return json.loads(read_text(path, MAX_LABEL_BYTES), object_hook=_only_keys_in_use)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be COCO JSON. Export it again.") from None
    except ValueError as error:
        raise InputError(f"{path} is cut off or not JSON ({first_line(error)}). Export it again.") from error


@contextmanager
def _as_coco(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        refuse_known_format([path])
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else first_line(error)
        raise InputError(
            f"{path} is not COCO detection JSON ({cause}). It needs 'images', and 'annotations' with boxes."
        ) from error


def _labelled_images(
    document: Any, path: Path, chosen: set[int], origin: Origin | None
) -> list[LabelledImage]:
    finder = FileFinder()
    folders = [
        *finder.subfolders([path.parent], [Path(origin.folder).name, origin.folder] if origin else []),
        *image_folders(finder, path),
    ]
    video = _video_file(origin, path) if origin and origin.video else None
    has_times = origin and (video or any("time_s" in entry for entry in document["images"]))
    images: dict[str, LabelledImage] = {}
    for entry in _drained(document["images"]):
        if _id(entry["id"]) in images:
            raise InputError(f"{path} gives two images the id {entry['id']}. Make the ids unique.")
        if not isinstance(entry["file_name"], str):
            raise InputError(f"{path}: the image with the id {entry['id']} has no file_name. Give it one.")
        name = entry["file_name"]
        image = LabelledImage(video / name, path) if video else named_image(finder, folders, name, path)
        images[_id(entry["id"])] = image
        image.time_s = _seconds(entry, path) if has_times else None
        image.drawn_upright = "in pixels" if origin else None
        image.declared_size = parse_size(entry.get("width"), entry.get("height"))
    info = document.get("info")
    is_label_studio = isinstance(info, dict) and info.get("contributor") == "Label Studio"
    for annotation in _drained(document["annotations"] or []):
        if (key := _id(annotation["image_id"])) not in images:
            unlisted = path.with_name(f"{path.stem} image_id {quote(key, safe='').replace('.', '%2E')}")
            images[key] = LabelledImage(unlisted, path, is_found=False, has_image_name=False)
        image = images[key]
        if int(annotation["category_id"]) not in chosen:
            continue
        where = f"{path}, annotation {annotation.get('id')}"
        if _is_set(annotation.get("iscrowd")):
            image.crowds += 1
            continue
        if _is_set(annotation.get("ignore")):
            image.add_bystander(partial(_box, {"bbox": (), **annotation}, where))
        elif has_times:
            if annotation.get("track_id") is None:
                raise InputError(f"{where} has no track_id.", "Give each box of one object the same number.")
            image.add_tracked(_box(annotation, where), _id(annotation["track_id"]), where)
        else:
            image.boxes.append(_box(annotation, where))
        if is_label_studio:
            # It declares the size of the stored pixels. It scales polygons by that, but not rectangles.
            is_polygon = annotation.get("segmentation")
            image.drawn_upright = "in shares of the declared size" if is_polygon else "in pixels"
    return list(images.values())


def _drained(entries: list[Any]) -> Iterator[Any]:
    """In their order, each freed once it is read: an hour of video has hundreds of thousands."""
    entries.reverse()
    while entries:
        yield entries.pop()


def _box(annotation: dict[str, Any], where: str) -> Box:
    x, y, width, height = parse_pixels(annotation["bbox"], where)
    return around_turned(check_corners((x, y, x + width, y + height), where), _angle(annotation))


def _seconds(image: dict[str, Any], path: Path) -> float:
    if not (isinstance(seconds := image.get("time_s"), int | float) and 0 <= seconds < math.inf):
        cause = f"{path}: the frame with the id {image['id']} has no usable time_s."
        raise InputError(cause, "Give its seconds from the start of the video.")
    return float(seconds)


def _id(value: object) -> str:
    """A table library writes a column of whole numbers as 1.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _angle(annotation: dict[str, Any]) -> float:
    attributes = annotation.get("attributes")
    degrees = attributes.get("rotation") if isinstance(attributes, dict) else None
    return degrees if isinstance(degrees, int | float) and not annotation.get("segmentation") else 0


def _is_set(flag: object) -> bool:
    return str(flag).lower() in ("1", "1.0", "true")


def _only_keys_in_use(fields: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in fields.items() if key in _KEYS_IN_USE}
    if fields.get("segmentation"):
        kept["segmentation"] = True
    return kept


def image_folders(finder: FileFinder, path: Path) -> list[Path]:
    return finder.subfolders(_parents(path), [*_own_folders(path), "images", "data", "JPEGImages", "."])


def _parents(path: Path) -> list[Path]:
    return [path.parent, path.parent.parent]


def _own_folders(path: Path) -> list[str]:
    """instances_val2017.json labels val2017/ or images/val2017/."""
    has_kind = path.stem.lower().startswith(("instances_", "captions_"))
    subset = path.stem.partition("_")[2] if has_kind else path.stem
    return [subset, f"images/{subset}"]


def _looks_like_coco(path: Path) -> bool:
    """Not the JSON that tools put beside other formats: lists of classes, predictions, or sidecars."""
    if path.name.lower().startswith("captions"):
        return False
    start = text_start(path)
    has_lists = path.stat().st_size > SNIFFED_BYTES or '"images"' in start or '"annotations"' in start
    has_keys = any(key in start for key in ('"file_name"', '"category_id"', '"categories"'))
    is_a_list = re.match(r"[^{[]*\[", start)
    return has_keys and has_lists and not is_a_list
