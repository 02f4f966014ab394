import numpy as np
import pytest
from PIL import Image, ImageOps

from edge_runner.images import UnreadableImageError, read_header, read_image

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
    assert (header.width, header.height) == ((12, 20) if orientation >= 5 else (20, 12))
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
