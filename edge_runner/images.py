"""Turns image files, however they were saved, into upright 8-bit RGB."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from edge_runner.errors import first_line
from edge_runner.files import MIB
from edge_runner.geometry import Box

Pixels = NDArray[np.uint8]
"""(height, width, 3), RGB."""

MAX_PIXELS = 150_000_000
MAX_IMAGE_BYTES = 1024 * MIB
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm"}
)
# Pillow's other readers include some that start outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")

_UPRIGHTING = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImageError(Exception):
    """The message is the cause alone; the caller knows the file and what follows from it."""


@dataclass(frozen=True)
class ImageHeader:
    width: int
    height: int
    """Both as shown, that is after the EXIF orientation is applied."""
    orientation: int

    @property
    def is_stored_sideways(self) -> bool:
        return self.orientation >= 5

    def upright_box(self, stored: Box) -> Box:
        """Carry a box drawn on the pixels of a sideways file over to the upright image."""
        y1, x1, y2, x2 = stored
        if self.orientation in (6, 7):
            x1, x2 = self.width - x2, self.width - x1
        if self.orientation in (7, 8):
            y1, y2 = self.height - y2, self.height - y1
        return (x1, y1, x2, y2)


def read_header(path: Path) -> ImageHeader:
    with _opened(path) as image:
        if image.format == "TIFF":
            # Pillow turns a TIFF upright by itself, in some versions only once it is loaded.
            image.load()
        orientation = _orientation(image)
        width, height = image.size[::-1] if orientation >= 5 else image.size
        return ImageHeader(width, height, orientation)


def read_image(path: Path) -> Image.Image:
    with _opened(path) as image:
        image.load()
        orientation = _orientation(image)
        rgb = _to_rgb(image)
        return rgb.transpose(_UPRIGHTING[orientation]) if orientation in _UPRIGHTING else rgb


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = f"it has more than {MAX_PIXELS // 10**6} megapixels, the limit"
    if not path.is_file():
        raise UnreadableImageError("the file is missing")
    if path.stat().st_size > MAX_IMAGE_BYTES:
        raise UnreadableImageError(f"it is larger than {MAX_IMAGE_BYTES // MIB} MiB, the limit")
    try:
        with warnings.catch_warnings(), path.open("rb") as file:
            warnings.simplefilter("ignore")
            image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise UnreadableImageError(too_large)
            yield image
    # Ultralytics replaces Image.open by one that answers any failure by importing a reader for HEIF.
    except (UnidentifiedImageError, ImportError):
        raise UnreadableImageError(f"it is not a picture in a known format ({', '.join(_FORMATS)})") from None
    except Image.DecompressionBombError:
        raise UnreadableImageError(too_large) from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UnreadableImageError(f"it is damaged or cut off ({first_line(error)})") from error


def _orientation(image: Image.Image) -> int:
    value = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(value) if value in _UPRIGHTING else 1


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise UnreadableImageError("it has floating-point pixels, whose range is unknown")
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey at 255 instead of scaling it.
        image = Image.fromarray((np.clip(np.asarray(image), 0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        try:
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
        except ImageCms.PyCMSError:
            pass  # A profile that does not describe CMYK says nothing; the plain conversion applies.
    return image if image.mode == "RGB" else image.convert("RGB")
