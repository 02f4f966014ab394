"""Freely licensed photographs that scikit-image and matplotlib install, as ready datasets."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageOps

from edge_runner.core.errors import InputError, require_extra
from edge_runner.core.files import write_atomically
from edge_runner.core.geometry import Box, clip, scaled
from edge_runner.core.images import encode_image, read_image
from edge_runner.core.store import store_home
from edge_runner.datasets.samples import Dataset
from edge_runner.datasets.selection import CAVEAT_FILE, load_datasets

SAMPLE_PHOTOGRAPHS = "sample-photographs"
CAVEAT = (
    "The sample photographs are crops and mirror images of three pictures, and their boxes are "
    "model-labelled. So few images are an illustration, not evidence; the intervals are too narrow."
)

# The boxes are DETR's predictions at 800 px, rounded.
_PEOPLE: dict[tuple[str, str], Box] = {
    ("skimage", "data/astronaut.png"): (17, 15, 363, 508),  # NASA, public domain
    ("skimage", "data/camera.png"): (1, 63, 329, 508),  # Lav Varshney, CC0
    ("matplotlib", "mpl-data/sample_data/grace_hopper.jpg"): (0, 41, 512, 598),  # US Navy, public domain
}
_SCENES = ("coffee.png", "chelsea.png", "rocket.jpg", "brick.png", "grass.png", "clock_motion.png")
_WITHOUT_PEOPLE = (*_SCENES, "motorcycle_left.png")
# Model-written.
_CAPTIONS = {
    "astronaut.png": "A smiling astronaut in an orange suit in front of a flag.",
    "brick.png": "A grey surface paved with bricks.",
    "camera.png": "A man in a dark coat looking through a camera on a tripod.",
    "chelsea.png": "The face of a tabby cat.",
    "coffee.png": "A cup of coffee on a red saucer with a spoon.",
    "coins.png": "Rows of old coins on a dark background.",
    "gravel.png": "A close view of gravel.",
    "hubble_deep_field.jpg": "Many galaxies in a black sky.",
    "motorcycle_left.png": "A red motorcycle parked in a garage.",
    "rocket.jpg": "A rocket standing on a launch pad at dusk.",
}
_CROPS: dict[str, Box] = {
    "whole": (0, 0, 1, 1),
    "upper": (0, 0, 1, 0.85),
    "left": (0, 0, 0.85, 1),
    "inner": (0.05, 0.02, 0.92, 0.92),
}


def sample_photographs(limit: int | None = None, is_presence: bool = False) -> Dataset:
    """No patch or calibration uses them, so all of them count as held out."""
    return load_datasets(write_sample_photographs(), "all", limit=limit, is_presence=is_presence)[0]


def write_sample_photographs() -> Path:
    """Lay views of single people out in the store as a CSV dataset, and return its folder."""
    require_extra("samples", "Working without --data, on the sample photographs,")
    folder = store_home() / SAMPLE_PHOTOGRAPHS
    rows = ["image,x1,y1,x2,y2"]
    for name, view, box in _views():
        if not (folder / name).exists():
            write_atomically(folder / name, encode_image(view, "PNG", compress_level=1))
        rows.append(",".join([name, *(f"{value:g}" for value in box)]))
    for name in _WITHOUT_PEOPLE:
        if not (folder / name).exists():
            write_atomically(folder / name, _installed_file("skimage", f"data/{name}").read_bytes())
        rows.append(f"{name},,,,")
    write_atomically(folder / "boxes.csv", "\n".join(rows) + "\n")
    write_atomically(folder / CAVEAT_FILE, CAVEAT)
    return folder


def sample_scenes() -> list[Path]:
    """Other photographs, to calibrate on when there is no dataset."""
    require_extra("samples", "Calibrating without --data")
    return [_installed_file("skimage", f"data/{name}") for name in _SCENES]


def captioned_photographs() -> dict[Path, str]:
    require_extra("samples", "HMA without --proxy-data")
    return {_installed_file("skimage", f"data/{name}"): text for name, text in _CAPTIONS.items()}


def _views() -> Iterator[tuple[str, Image.Image, Box]]:
    for (package, file), person in _PEOPLE.items():
        photograph = read_image(_installed_file(package, file))
        for crop_name, fractions in _CROPS.items():
            left, top, right, bottom = (round(edge) for edge in scaled(fractions, *photograph.size))
            view = photograph.crop((left, top, right, bottom))
            x1, y1, x2, y2 = box = clip(scaled(person, 1, 1, -left, -top), *view.size)
            stem = f"{Path(file).stem}-{crop_name}"
            yield f"{stem}.png", view, box
            yield f"{stem}-mirrored.png", ImageOps.mirror(view), (view.width - x2, y1, view.width - x1, y2)


def _installed_file(package: str, relative: str) -> Path:
    spec = find_spec(package)
    path = Path(spec.origin if spec and spec.origin else package).parent / relative
    if not path.is_file():
        raise InputError(f"The sample photograph {path} is missing. Reinstall {package}, or pass --data.")
    return path
