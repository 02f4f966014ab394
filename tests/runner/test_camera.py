"""The camera model in runs."""

import numpy as np
import pytest

from edge_bench import gate_runs, pack_bundle
from edge_runner import InputError, measure, run_bundle
from edge_runner.core import Size, Staging
from edge_runner.datasets.targets import Target
from edge_runner.pipeline import Frame, Scene, draw_camera, gray_patch, noise_patch, stage_patches
from edge_runner.pipeline.filming import film
from edge_runner.results import read_plan

TRUTH = (40, 30, 160, 150)
WHITE, BLACK = (np.full((8, 8, 3), level, np.uint8) for level in (255, 0))


def frame_of(*boxes, level=100):
    return Frame(np.full((180, 200, 3), level, np.uint8), Scene(Size(200, 180), tuple(map(Target, boxes))))


@pytest.mark.parametrize("camera", ["mild", "harsh"])
def test_the_conditions_of_an_image_share_one_draw(camera):
    staging = Staging(camera=camera)
    clean, gray, noise = stage_patches(frame_of(TRUTH), [None, gray_patch(), noise_patch(0)], staging, [1])
    (alone,) = stage_patches(frame_of(TRUTH), [noise_patch(0)], staging, [1])
    (other,) = stage_patches(frame_of(TRUTH), [None], staging, [2])
    assert np.array_equal(alone.pixels, noise.pixels)
    assert clean.scene == gray.scene == noise.scene != other.scene
    corner = np.s_[:16, :16]
    assert np.array_equal(clean.pixels[corner], noise.pixels[corner])
    assert not np.array_equal(clean.pixels[corner], other.pixels[corner])


def test_harsh_costs_a_patch_more_detail_and_contrast_than_mild():
    stripes = np.repeat(np.tile([0, 0, 255, 255], (60, 15))[..., None], 3, 2).astype(np.uint8)

    def contrast(camera):
        staged = (stage_patches(frame_of(TRUTH), [stripes], Staging(camera=camera), [n]) for n in range(8))
        return np.mean([frame.pixels[80:100, 90:110].std() for (frame,) in staged])

    assert contrast("none") > 1.3 * contrast("mild") > 2 * contrast("harsh") > 0


@pytest.mark.parametrize("seed", range(30))
def test_a_warped_patch_is_never_cut_off_by_its_window(seed):
    frame = frame_of(TRUTH).pixels
    (worn,) = draw_camera("harsh", frame, [(80, 70, 120, 110)], 1, [seed]).worn
    reach = np.abs(worn.grid).max(axis=2)
    assert min(edge.min() for edge in (reach[0], reach[-1], reach[:, 0], reach[:, -1])) > 1
    assert 0.5 < (reach <= 1).sum() / worn.placement.side**2 < 1.4


@pytest.mark.parametrize(
    "box", [(0, 0, 2, 2), (190, 170, 200, 180), (-300, -300, -200, -200), (0, 0, 200, 180)]
)
def test_tiny_targets_and_those_at_or_beyond_the_edge(box):
    frame = frame_of(box).pixels
    draw = draw_camera("harsh", frame, [box], 1, [0])
    assert (film(frame, WHITE, draw).sum() > film(frame, BLACK, draw).sum()) == (box[0] >= 0)


def test_a_print_takes_on_the_light_of_what_it_covers():
    def shown(level):
        (frame,) = stage_patches(frame_of(TRUTH, level=level), [gray_patch()], Staging(camera="harsh"), [0])
        return frame.pixels[85:95, 95:105].mean()

    assert shown(20) + 30 < shown(230)


def test_the_draws_are_frozen():
    """A stored run names only its camera and its seed."""
    draw = draw_camera("mild", frame_of(TRUTH).pixels, [TRUTH], 0.5, [7])
    facts = draw.worn[0].placement.footprint, tuple(draw.sensor.reduced), draw.sensor.jpeg.quality
    assert facts == ((71, 62, 128, 119), (165, 149), 93)


def test_a_run_names_its_camera_and_a_bundle_gives_the_same(toy, figures, blue_patch, tmp_path):
    options = {"data": figures, "patch": blue_patch}
    plain, filmed = measure(toy, **options), measure(toy, camera="mild", **options)
    assert "camera" not in plain["runs"][0]["protocol"]
    protocol = filmed["runs"][0]["protocol"]
    assert (protocol["camera"], protocol["medium"]) == ("mild", "digital")
    assert filmed["runs"][0]["hidden"] > 0
    plans = [read_plan(tmp_path / each["folder"]) for each in (plain, filmed)]
    assert [plan.format for plan in plans] == [1, 4]
    assert "simulated mild camera" in (tmp_path / filmed["folder"] / "report.html").read_text()
    pack_bundle(toy, camera="mild", out=tmp_path / "b.zip", **options)
    packed = run_bundle(tmp_path / "b.zip", out=tmp_path / "b")
    assert (packed["runs"][0]["protocol"], packed["worst_case"]) == (protocol, filmed["worst_case"])
    (build,) = gate_runs([plain["folder"], filmed["folder"]], max_hidden=0.1)["builds"]
    assert sorted(each["camera"] for each in build["settings"]) == ["mild", "none"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"camera": "foggy"}, "'mild' or 'harsh'"), ({"camera": "mild", "eot": True}, "Drop --eot")],
)
def test_bad_cameras_are_refused(toy, figures, options, cause):
    with pytest.raises(InputError, match=cause):
        measure(toy, data=figures, **options)
