"""The page of a whole study, in headless Chromium."""

import io
import os
import re
import shutil
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pypdfium2
import pytest
from matplotlib.colors import to_rgb
from PIL import Image
from playwright.sync_api import sync_playwright
from skimage.color import deltaE_ciede2000, rgb2lab

from edge_bench.report.build import build_report
from edge_bench.report.charts import MODE_COLOURS, SERIES
from tests.support.runs import ORIN, Build, Images, Patch, write_run
from tests.support.scenes import write_scenes

CHROMIUM = shutil.which("chromium")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not CHROMIUM and not os.environ.get("EDGEPATCH_REQUIRE_SHARED"), reason="needs chromium on PATH"
    ),
]

HOSTILE = '=<img src="none.png">_%&'
LONG = "a_very_long_model_name_without_any_break_in_it_2026_final_v2"
DEFICIENCIES = ("none", "protanopia", "deuteranopia", "tritanopia")
A4_TEXT_WIDTH = 688

TEXTS = """() => [...document.querySelectorAll('body *')]
  .filter(e => e.checkVisibility() && [...e.childNodes].some(n => n.nodeType == 3 && n.data.trim()))
  .map(e => {
    const range = document.createRange(); range.selectNodeContents(e);
    const backgrounds = [];
    for (let p = e; p; p = p.parentElement) backgrounds.unshift(getComputedStyle(p).backgroundColor);
    const {fontSize, color} = getComputedStyle(e);
    const cell = e.closest('td, th')?.getBoundingClientRect().right ?? Infinity;
    return {text: e.textContent, size: parseFloat(fontSize), right: range.getBoundingClientRect().right,
            cell, color, backgrounds};
  })"""


def write_study(root):
    patches = [Patch(), Patch(HOSTILE, trained_on="other")]
    for step, model in enumerate(("small", LONG, HOSTILE)):
        builds = {
            precision: Build(
                {"patch.png": range(40 - 12 * step + 9 * rung), HOSTILE: range(5)},
                displaced={"patch.png": range(60, 64 + 4 * step)},
                substituted=range(75, 75 + 2 * step),
                gray_misses=range(78 - rung, 80),
                ms=12 * 4**step / (1 + rung),
                sensors={"joules": 100 * 3**step / (1 + rung)},
            )
            for rung, precision in enumerate(("fp32", "int8"))
        }
        options = {"model": model, "patches": patches, "device": ORIN, "data": [Images("streets", 80)]}
        write_run(
            root / f"run{step}", builds | {"fp16": Build(status="broken")} if step == 0 else builds, **options
        )
    write_run(root / "large", {"fp32": Build(range(70), sensors={})}, **options, scale=0.75)
    write_run(
        root / "printed",
        {"fp32": Build(range(9))},
        model="small",
        medium="physical",
        data=[Images("photos", 25)],
    )
    return root


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    build_report(write_study(root), out=root / "report")
    return root / "report"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM or "chromium")


@pytest.fixture
def page(browser):
    context = browser.new_context(offline=True)
    yield context.new_page()
    context.close()


def show(page, report, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto((report / "report.html").as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")


def assert_readable(page, report, width, smallest_px):
    for text in page.evaluate(TEXTS):
        assert text["right"] <= min(width, text["cell"]) + 0.5, text
        assert text["size"] >= smallest_px, text
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    numbers = page.locator("td.number > span")
    assert numbers.evaluate_all("all => all.every(number => number.getClientRects().length <= 1)")
    narrowest = min(page.evaluate("[...document.images].map(image => image.clientWidth)"))
    for path in (report / "figures").iterdir():
        svg = path.read_text(encoding="utf-8")
        drawn_width = float(ElementTree.fromstring(svg).get("viewBox").split()[2])
        sizes = [float(size) for size in re.findall(r"font(?:-size)?: ([\d.]+)px", svg)]
        assert min(sizes) * narrowest / drawn_width >= 9, path


def test_the_page_stands_alone_and_has_no_error(page, report, tmp_path):
    problems, requests = [], []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on("request", lambda request: requests.append(request.url))
    shutil.copy(report / "report.html", tmp_path)
    show(page, tmp_path, 1200)
    assert problems == []
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == len(list((report / "figures").iterdir())) > 8
    assert all(widths)
    assert f"{HOSTILE} int8" in page.inner_text("#summary")
    assert page.locator(".steps").bounding_box()["y"] < 700


def test_it_is_readable_on_a_phone(page, report):
    show(page, report, 360)
    assert_readable(page, report, 360, smallest_px=12)


def test_it_is_readable_in_print(page, report):
    page.emulate_media(media="print")
    show(page, report, A4_TEXT_WIDTH)
    assert_readable(page, report, A4_TEXT_WIDTH, smallest_px=9)
    printed = " ".join(
        sheet.get_textpage().get_text_range() for sheet in pypdfium2.PdfDocument(page.pdf(format="A4"))
    )
    for phrase in ("Summary", "is broken", "Median latency", "Paired tests", "SHA-256 of records"):
        assert phrase in " ".join(printed.split())


def test_no_figure_cuts_off_its_text(page, report):
    outside = """() => { const frame = document.documentElement.getBoundingClientRect();
      return [...document.querySelectorAll('text')].filter(text => { const box = text.getBoundingClientRect();
        return box.left < frame.left - 1 || box.right > frame.right + 1 || box.bottom > frame.bottom + 1;
      }).map(text => text.textContent) }"""
    for path in (report / "figures").iterdir():
        page.goto(path.as_uri())
        assert page.evaluate(outside) == [], path


def luminance(colour):
    linear = np.where(colour <= 0.04045, colour / 12.92, ((colour + 0.055) / 1.055) ** 2.4)
    return linear @ (0.2126, 0.7152, 0.0722)


def painted(layers):
    colour = np.ones(3)
    for layer in layers:
        *channels, alpha = [*map(float, re.findall(r"[\d.]+", layer)), 1][:4]
        colour = alpha * np.array(channels) / 255 + (1 - alpha) * colour
    return colour


def test_all_text_has_the_contrast_that_wcag_asks(page, report):
    show(page, report, 1200)
    styles = {(text["color"], *text["backgrounds"]) for text in page.evaluate(TEXTS)}
    for ink, *backgrounds in styles:
        dark, light = sorted(luminance(painted(layers)) for layers in ([ink], backgrounds))
        assert (light + 0.05) / (dark + 0.05) >= 4.5, (ink, backgrounds)


def least_difference(page, colours, deficiency):
    """CIEDE2000 between the two most alike, as Chromium shows them to a reader with the deficiency."""
    swatches = "".join(f'<div style="height: 20px; background: {colour}"></div>' for colour in colours)
    page.set_content(f'<body style="margin: 0">{swatches}</body>')
    page.context.new_cdp_session(page).send("Emulation.setEmulatedVisionDeficiency", {"type": deficiency})
    shot = Image.open(
        io.BytesIO(page.screenshot(clip={"x": 0, "y": 0, "width": 20, "height": 20 * len(colours)}))
    )
    seen = rgb2lab(np.asarray(shot.convert("RGB"))[10::20, 10])
    return min(deltaE_ciede2000(first, second) for first, second in combinations(seen, 2))


@pytest.mark.parametrize("deficiency", DEFICIENCIES)
def test_colour_blind_readers_can_tell_the_colours_apart(page, report, deficiency):
    show(page, report, 1200)
    tones = [
        page.locator(f".{tone} span").first.evaluate("e => getComputedStyle(e).color")
        for tone in ("good", "bad")
    ]
    for colours in ([colour for colour, _ in SERIES], list(MODE_COLOURS.values()), tones):
        assert least_difference(page, [*colours, "white"], deficiency) >= 10, colours


def test_that_check_refuses_the_usual_red_and_green(page):
    usual = ["#d62728", "#2ca02c"]
    assert least_difference(page, usual, "deuteranopia") < 10 < least_difference(page, usual, "none")


def test_the_figures_use_no_other_colours_and_never_colour_alone(report):
    checked = {colour for colour, _ in SERIES} | set(MODE_COLOURS.values())
    for path in (report / "figures").iterdir():
        used = set(re.findall(r"(?:fill|stroke)(?:: |=\")(#[0-9a-f]{6})", path.read_text(encoding="utf-8")))
        assert used & checked
        assert {colour for colour in used if np.ptp(to_rgb(colour)) > 0.1} <= checked, path
    assert len({marker for _, marker in SERIES}) == len(SERIES)
    assert (report / "figures/failure-modes.svg").read_text(encoding="utf-8").count("<pattern") == 2


def test_timelines_fit_a_phone_and_tell_their_states_apart_by_more_than_colour(page, tmp_path):
    write_scenes(tmp_path / "run", {HOSTILE: {"1": "FFLLHH", LONG: "  FHF"}})
    build_report(tmp_path / "run", out=tmp_path / "report")
    show(page, tmp_path / "report", 360)
    assert_readable(page, tmp_path / "report", 360, 10)
    first = page.locator(".timeline").first
    assert HOSTILE in first.inner_text()
    strokes = (
        first.locator("svg")
        .last.locator("path")
        .evaluate_all(
            "all => all.map(path => getComputedStyle(path)).map(s => [s.stroke, parseFloat(s.strokeWidth)])"
        )
    )
    colours = np.array([[re.findall(r"\d+", colour) for colour, _ in strokes]], float) / 255
    assert all(np.diff(rgb2lab(colours)[0, :, 0]) < -10)
    assert [width for _, width in strokes] == [2, 6, 10]
