import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from edge_runner.core.images import UnreadableImageError, read_header, read_image
from edge_runner.datasets.samples import content_sha256
from edge_runner.datasets.selection import load_datasets
from edge_runner.pipeline.patches import load_patch

COLOUR = np.random.default_rng(0).integers(0, 6, (12, 20, 3), dtype=np.uint8) * 51
GREY = COLOUR[..., 0]


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.png", Image.fromarray(GREY), GREY[..., None]),
        ("grey-alpha.png", Image.fromarray(GREY).convert("LA"), GREY[..., None]),
        ("16-bit.png", Image.fromarray(GREY.astype(np.uint16) * 257), GREY[..., None]),
        ("16-bit-shifted.tif", Image.fromarray(GREY.astype(np.uint16) << 8), GREY[..., None]),
        ("palette.png", Image.fromarray(COLOUR).convert("P", dither=Image.Dither.NONE), COLOUR),
        ("alpha.png", Image.fromarray(COLOUR).convert("RGBA"), COLOUR),
        ("cmyk.tif", Image.fromarray(COLOUR).convert("CMYK"), COLOUR),
    ],
)
def test_every_mode_gives_the_clean_pixels(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    assert np.array_equal(read_image(tmp_path / name), np.broadcast_to(expected, COLOUR.shape))


def test_a_cmyk_jpeg_is_not_inverted(tmp_path):
    Image.new("RGB", (16, 16), (200, 40, 90)).convert("CMYK").save(tmp_path / "a.jpg", quality=98)
    assert read_image(tmp_path / "a.jpg").getpixel((8, 8)) == pytest.approx((200, 40, 90), abs=3)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"turned.{suffix}"
    Image.fromarray(COLOUR).save(path, exif=exif)
    with Image.open(path) as image:
        expected = ImageOps.exif_transpose(image)
    header = read_header(path)
    assert header.size == ((12, 20) if orientation >= 5 else (20, 12))
    assert np.array_equal(read_image(path), expected)


@pytest.mark.parametrize("orientation", range(5, 9))
def test_a_box_on_stored_pixels_turns_with_them(tmp_path, orientation):
    stored = Image.new("RGB", (20, 12))
    stored.paste("white", (2, 1, 7, 4))
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored.save(tmp_path / "a.png", exif=exif)
    assert (
        read_header(tmp_path / "a.png").upright_box((2, 1, 7, 4)) == read_image(tmp_path / "a.png").getbbox()
    )


def test_a_cut_off_file_is_unreadable_rather_than_padded(tmp_path):
    Image.fromarray(np.tile(COLOUR, (9, 9, 1))).save(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[:-900])
    with pytest.raises(UnreadableImageError, match="cut off"):
        read_image(path)


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    (tmp_path / "huge.ppm").write_bytes(f"P6 {side} {side} 255 ".encode())
    with pytest.raises(UnreadableImageError, match="150 megapixels"):
        read_header(tmp_path / "huge.ppm")


def test_a_file_that_is_no_picture_is_named_so_with_ultralytics_loaded(tmp_path):
    import ultralytics  # noqa: F401

    (tmp_path / "a.png").write_text("not a picture")
    with pytest.raises(UnreadableImageError, match="not a picture"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_a_cameras_few_bits_in_a_16_bit_file_are_scaled_and_named(tmp_path, caplog, bits, suffix):
    Image.fromarray(GREY.astype(np.uint16) << (bits - 8)).save(tmp_path / f"a.{suffix}")
    (tmp_path / "boxes.csv").write_text(f"image,x1,y1,x2,y2\na.{suffix},1,1,9,9")
    (dataset,) = load_datasets(tmp_path, "all")
    assert np.array_equal(np.asarray(read_image(dataset.samples[0].path))[..., 0], GREY)
    assert f"read as {bits}-bit: a.{suffix}" in caplog.text
    assert dataset.info.sha256 != content_sha256(dataset.samples), "records of black frames would be resumed"


@pytest.mark.parametrize("factor", [256, 257])
def test_a_dark_picture_that_was_widened_stays_dark(tmp_path, factor):
    Image.fromarray((GREY // 20).astype(np.uint16) * factor).save(tmp_path / "a.png")
    assert np.array_equal(np.asarray(read_image(tmp_path / "a.png"))[..., 0], GREY // 20)


@pytest.mark.parametrize("factor", [16, 257])
def test_16_bit_colour(tmp_path, factor):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = b"".join(b"\0" + (row.astype(np.uint16) * factor).astype(">u2").tobytes() for row in COLOUR)
    chunks = (b"IHDR" + struct.pack(">II5B", 20, 12, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND")
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))
    assert np.array_equal(read_image(tmp_path / "a.png"), COLOUR)


@pytest.mark.parametrize(("alpha", "expected"), [(0, (128, 128, 128)), (51, (153, 102, 102))])
def test_gray_shows_through_a_transparent_patch(tmp_path, caplog, alpha, expected):
    image = Image.new("RGBA", (8, 8), (255, 0, 0, alpha))
    image.paste((0, 0, 255, 255), (0, 0, 8, 4))
    image.save(tmp_path / "a.png")
    pixels = load_patch(tmp_path / "a.png").pixels
    assert (tuple(pixels[0, 0]), tuple(pixels[7, 0])) == ((0, 0, 255), expected)
    assert "transparency in 50% of its pixels" in caplog.text


def test_a_palettes_transparency_counts_and_an_opaque_channel_changes_nothing(tmp_path, caplog):
    Image.fromarray(COLOUR).convert("RGBA").save(tmp_path / "opaque.png")
    assert np.array_equal(load_patch(tmp_path / "opaque.png").pixels, COLOUR)
    assert "has transparency" not in caplog.text
    Image.new("P", (8, 8), 0).save(tmp_path / "palette.png", transparency=0)
    assert (load_patch(tmp_path / "palette.png").pixels == 128).all()
