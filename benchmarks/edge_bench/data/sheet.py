"""A page of a dataset's images, on which a user ticks those to leave out."""

import base64
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from edge_bench.data.catalogue import SOURCES
from edge_runner.core import (
    Box,
    InputError,
    PathLike,
    PersonClass,
    Targets,
    absolute,
    class_choice,
    encode_image,
    fingerprint,
    read_image,
    rounded,
    scaled,
    stored_datasets,
    write_atomically,
)
from edge_runner.datasets import Exclusions, Sample, as_paths, load_datasets, read_samples
from edge_runner.report import html_environment

MAX_IMAGES = 20_000

_IMAGES_PER_PAGE = 60
_SMALLEST_SIDE, _LARGEST_SIDE = 256, 640
_IMAGES_AT_LARGEST_SIDE = 1500


class _Card(NamedTuple):
    name: str
    line: str
    """How an exclusion list names the image."""
    picture: str
    size: tuple[int, int]
    boxes: list[Box]


def contact_sheet(
    data: PathLike | Sequence[PathLike] = (),
    *,
    out: PathLike = "contact-sheet.html",
    exclude: PathLike | None = None,
    limit: int | None = None,
    person_class: PersonClass = None,
    target_class: str | None = None,
    targets: Targets | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write one HTML file that shows every eligible image of `data`, and saves a list for `--exclude`.

    `data` is paths, or names of datasets in the store; none means all of the store's. The images in
    `exclude`, an earlier list, start ticked. Returns the `file` and the counts.
    """
    target = absolute(out)
    if target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {target} is not the name of a web page. End it with .html.")
    if target.exists() and not overwrite:
        raise InputError(f"{target} exists. Replace it with --overwrite, or choose another --out.")
    earlier = Exclusions(exclude)
    paths = _dataset_paths(data)
    datasets = load_datasets(
        paths, "all", limit=limit, choice=class_choice(person_class, target_class), targets=targets
    )
    if any(dataset.info.is_video for dataset in datasets):
        raise InputError(
            "A sheet shows photographs, not video.", "Watch the clip that edge-run saves instead."
        )
    lines = {
        sample: _line(sample.path, path)
        for path, dataset in zip(paths, datasets, strict=True)
        for sample in sorted(dataset.samples, key=lambda sample: (sample.group or "", sample.name))
    }
    if len(lines) > MAX_IMAGES:
        raise InputError(
            f"{len(lines):,} images are more than the {MAX_IMAGES:,} that a sheet holds. Make a sheet for "
            "each dataset, give --limit, or thin Waymo out with --every."
        )
    shrink = min(1, math.sqrt(_IMAGES_AT_LARGEST_SIDE / len(lines)))
    side = max(_SMALLEST_SIDE, round(_LARGEST_SIDE * shrink))
    cards, _ = read_samples(list(lines), lambda sample: _card(sample, lines[sample], side))
    earlier.narrow_to([sample.path for sample in lines])
    ticked = [line for sample, line in lines.items() if earlier.covers(sample.path)]
    environment = html_environment(Path(__file__).with_name("templates"))
    page = environment.get_template("sheet.html").render(
        title=", ".join(dataset.info.name for dataset in datasets),
        cards=[card for _, card in cards],
        per_page=_IMAGES_PER_PAGE,
        # The browser remembers ticks under this key; lines about other images pass through.
        start={
            "key": fingerprint([*lines.values(), ticked]),
            "ticked": ticked,
            "others": earlier.unmatched(),
        },
    )
    write_atomically(target, page)
    return {"file": str(target), "images": len(cards), "ticked": len(ticked)}


def _dataset_paths(data: PathLike | Sequence[PathLike]) -> list[Path]:
    stored = {path.name: path for path in stored_datasets()}
    if not (given := as_paths(data) or list(stored.values())):
        raise InputError("The store holds no dataset. Name a folder, or get one with `edge-bench data coco`.")
    paths = []
    for path in given:
        if path.exists() or path.parent != Path.cwd():
            paths.append(path)
            continue
        for name in ("voc2007", "voc2012") if path.name == "voc" and "voc" not in stored else (path.name,):
            if name not in stored:
                cure = (
                    f"Run `edge-bench data {name}`." if name in SOURCES else "`edge-bench data` lists those."
                )
                raise InputError(f"'{name}' is no folder here and no dataset in the store. {cure}")
            paths.append(stored[name])
    return as_paths(paths)


def _line(image: Path, dataset: Path) -> str:
    """With the dataset's folder, as many datasets have an images/0001.jpg."""
    root = dataset if dataset.is_dir() else dataset.parent
    parts = image.relative_to(root.parent).parts if image.is_relative_to(root) else image.parts[1:][-3:]
    line = "/".join(parts).encode(errors="surrogateescape").decode(errors="replace")
    return line if line[0].isalnum() else f"./{line}"


def _card(sample: Sample, line: str, side: int) -> _Card:
    image = read_image(sample.path)
    width, height = image.size
    image.thumbnail((side, side))
    encoded = encode_image(image, "JPEG", quality=65, comment=b"")
    labelled = [*(target.box for target in sample.targets), *sample.bystanders]
    boxes = [rounded(scaled(box, image.width / width, image.height / height), 1) for box in labelled]
    picture = f"data:image/jpeg;base64,{base64.b64encode(encoded).decode()}"
    return _Card(f"{sample.dataset}: {sample.name}", line, picture, image.size, boxes)
