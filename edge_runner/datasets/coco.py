"""COCO JSON, as COCO, Roboflow and CVAT write it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edge_runner.classes import PersonClass, person_ids
from edge_runner.console import log
from edge_runner.datasets.finder import FileFinder
from edge_runner.datasets.labels import LabelledImage, check_corners, parse_box, parse_size
from edge_runner.errors import InputError, first_line
from edge_runner.files import MAX_LABEL_BYTES, read_text

_KEYS_IN_USE = frozenset(
    {"images", "annotations", "categories", "id", "name", "file_name", "width", "height"}
    | {"image_id", "category_id", "bbox", "iscrowd", "ignore"}
)
_OFFICIAL_EXTRAS = ("person_keypoints", "panoptic", "stuff", "image_info")
_SNIFFED_BYTES = 65536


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


def read_coco(path: Path, person_class: PersonClass) -> list[LabelledImage]:
    try:
        # Dropping segmentations while parsing keeps memory small.
        document = json.loads(read_text(path, MAX_LABEL_BYTES), object_hook=_only_keys_in_use)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is cut off or not JSON ({first_line(error)}). Export it again.") from error
    try:
        return _labelled_images(document, path, person_class)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else first_line(error)
        raise InputError(
            f"{path} is not COCO detection JSON ({cause}). It needs 'images', and 'annotations' with boxes."
        ) from error


def _labelled_images(document: Any, path: Path, person_class: PersonClass) -> list[LabelledImage]:
    names = {int(category["id"]): str(category["name"]) for category in document.get("categories") or []}
    finder = FileFinder()
    folders = image_folders(finder, path)
    images: dict[str, LabelledImage] = {}
    for entry in document["images"]:
        if str(entry["id"]) in images:
            raise InputError(f"{path} gives two images the id {entry['id']}. Make the ids unique.")
        name = entry["file_name"]
        images[str(entry["id"])] = LabelledImage(
            path=finder.find_image(folders, name) or folders[0] / name,
            label_file=path,
            declared_size=parse_size(entry.get("width"), entry.get("height")),
        )
    if not document["annotations"]:
        return list(images.values())
    people = person_ids(names, person_class, str(path))
    for annotation in document["annotations"]:
        image = images.get(str(annotation["image_id"]))
        if int(annotation["category_id"]) not in people or image is None:
            continue
        if _is_set(annotation.get("iscrowd")) or _is_set(annotation.get("ignore")):
            image.unscorable_people += 1
            continue
        where = f"{path}, annotation {annotation.get('id')}"
        x, y, width, height = parse_box(annotation["bbox"], where)
        image.people.append(check_corners((x, y, x + width, y + height), where))
    return list(images.values())


def _is_set(flag: object) -> bool:
    return str(flag).lower() in ("1", "1.0", "true")


def _only_keys_in_use(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key in _KEYS_IN_USE}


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
    if path.name.lower().startswith("captions"):
        return False
    with path.open("rb") as file:
        start = file.read(_SNIFFED_BYTES).replace(b"\0", b"")
    return any(key in start for key in (b'"file_name"', b'"category_id"', b'"categories"'))
