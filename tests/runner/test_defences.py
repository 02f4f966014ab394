import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from edge_runner.core.errors import InputError, RuntimeFailedError
from edge_runner.defences.registry import open_defence
from tests.support.plugins import install_plugin

NOISE = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)


def defended(name, pixels=NOISE, seed=0):
    return open_defence(name).apply(pixels, np.random.default_rng(seed))


@pytest.mark.parametrize(
    ("spellings", "name"),
    [
        (["jpeg", "JPEG", "jpeg:75", " jpeg: 75.0"], "jpeg:75"),
        (["blur", "blur:1.0"], "blur:1"),
        (["crop", "crop:.90"], "crop:0.9"),
    ],
)
def test_equal_settings_have_one_name(spellings, name):
    assert {open_defence(spelling).name for spelling in [*spellings, name]} == {name}


@pytest.mark.parametrize("name", ["jpeg:0", "jpeg:7.5", "jpeg:high", "blur:nan", "blur:-1", "crop:90"])
def test_a_bad_setting_is_refused_with_an_example(name):
    with pytest.raises(InputError, match=f"as in {name[:4]}:"):
        open_defence(name)


def test_a_near_miss_gets_a_guess():
    with pytest.raises(InputError, match="Did you mean 'jpeg'"):
        open_defence("jpg")


@pytest.mark.parametrize("name", ["jpeg", "blur", "crop"])
@pytest.mark.parametrize("shape", [(40, 60), (1, 1), (2, 9)])
def test_the_size_is_kept_and_the_original_untouched(name, shape):
    pixels = NOISE[: shape[0], : shape[1]].copy()
    result = defended(name, pixels).pixels
    assert (result.shape, result.dtype) == (pixels.shape, np.uint8)
    assert (pixels == NOISE[: shape[0], : shape[1]]).all()


def test_lower_jpeg_quality_changes_more():
    low, high = (np.abs(defended(name).pixels.astype(int) - NOISE).mean() for name in ("jpeg:10", "jpeg:95"))
    assert low > high > 0


def test_blur_is_gaussian():
    expected = gaussian_filter(NOISE.astype(float), (2, 2, 0), mode="nearest", truncate=3)
    assert np.abs(defended("blur:2").pixels - expected).max() <= 0.501


def test_a_crop_follows_its_seed_and_says_where_things_went():
    pixels = np.zeros((100, 200, 3), np.uint8)
    pixels[40:60, 80:120] = 255
    results = [defended("crop:0.8", pixels, seed) for seed in (0, 0, 1)]
    assert results[0].window == results[1].window != results[2].window
    for result in results:
        x1, y1, x2, y2 = result.window
        assert (x2 - x1, y2 - y1) == (160, 80)
        rows, columns = np.nonzero(result.pixels[..., 0] > 127)
        found = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
        assert found == pytest.approx(result.moved((80, 40, 120, 60)), abs=0.6)


OWN_DEFENCE = """
from edge_runner.defences import Defence, Defended, whole

class Own(Defence):
    def __init__(self, setting):
        self.name, self.setting = f"own:{setting}", setting

    def apply(self, pixels, random):
        pixels //= 2
        results = {"dim": pixels, "float": pixels / 255, "cut": pixels[1:]}
        return Defended(results[self.setting], whole(pixels))
"""


def test_an_installed_defence_is_found_and_held_to_the_contract(tmp_path, monkeypatch):
    install_plugin(tmp_path, monkeypatch, "edgepatch.defences", "own", OWN_DEFENCE, "Own")
    pixels = NOISE.copy()
    assert (defended("own:dim", pixels).pixels == NOISE // 2).all()
    assert (pixels == NOISE).all()
    for name in ("own:float", "own:cut"):
        with pytest.raises(InputError, match="uint8 pixels of the shape"):
            defended(name)
    with pytest.raises(RuntimeFailedError, match="own:crash failed"):
        defended("own:crash")


def test_lgs_darkens_the_steep_pixels_of_busy_windows_only():
    frame = np.full((60, 85, 3), 100, np.uint8)
    frame[:, 70:] = 110
    frame[10:40, 10:40] = 100 + 150 * (np.arange(30) // 2 % 2)[:, None]
    smoothed = defended("lgs", frame).pixels
    # The stripes' corners are the steepest, by a factor of √2 over the rest of them.
    assert (smoothed[12:38, 12:38] == 0).all()
    assert (smoothed[:, 56:] == frame[:, 56:]).all()
    assert defended("lgs:0.5", frame).pixels[20, 20, 0] == round(frame[20, 20, 0] * (1 - 0.5 / 2**0.5))
    assert (defended("lgs", frame[:9, :9]).pixels == 100).all()
