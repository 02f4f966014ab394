"""The 80/20 split and the order of images. Stored patches rely on both: never change them."""

import hashlib
import re
import unicodedata
from pathlib import Path

from edge_runner.protocol import Split

# Roboflow renames photo.jpg to photo_jpg.rf.<hash>.jpg, with one hash for each augmented copy.
_ROBOFLOW_SUFFIX = re.compile(r"(_[A-Za-z]{3,4})?\.rf\.[0-9A-Za-z]{16,}$")


def split_key(image: Path) -> str:
    return _ROBOFLOW_SUFFIX.sub("", unicodedata.normalize("NFC", image.stem))


def is_in_split(image: Path, split: Split) -> bool:
    held_out = int.from_bytes(name_hash(image)[:8], "big") % 5 == 0
    return split == "all" or held_out == (split == "val")


def shuffled_order(image: Path) -> tuple[bytes, Path]:
    """Sorting by this makes the first N images a fair sample, whatever the format."""
    return name_hash(image)[8:], image


def name_hash(image: Path) -> bytes:
    return hashlib.sha256(split_key(image).encode(errors="surrogateescape")).digest()
