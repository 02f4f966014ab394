import gc
import random
import tracemalloc

import av
import numpy as np
import pytest
from PIL import Image

from edge_runner import rescore
from edge_runner.core.geometry import Size
from edge_runner.core.protocol import Staging
from edge_runner.datasets.samples import Sample
from edge_runner.datasets.targets import Target
from edge_runner.pipeline.scenes import SceneBuilder
from edge_runner.report.page import write_page
from edge_runner.report.timelines import Lane, lane_steps
from edge_runner.results.harms import noise_verdict
from edge_runner.results.run_folder import remove_results
from edge_runner.results.summary import load_run
from edge_runner.results.time_blocks import time_blocks
from tests.support.scenes import box, write_scenes


def times(figures):
    return {track["id"]: track["longest_lost_s"] for track in figures["tracks"]}


def test_a_loss_lasts_until_the_track_is_found_and_outlasts_a_gap_in_its_labels(tmp_path):
    patch = {"1": "FHHFLH   HHF", "2": "  FFFFFFF"}
    summary = write_scenes(tmp_path, {"p": patch}, gray={"2": "  FHHFFFF"})
    (run,) = summary["runs"]
    assert run["tracks"][0] == {
        **{"id": "1", "dataset": "val", "frames": 9, "start_s": 0, "end_s": 1.2, "in_view_s": 0.9},
        **{"longest_lost_s": 0.4, "longest_lost_span_s": [0.4, 1.1], "patch": "p"},
        **{"gray_longest_lost_s": 0, "noise_longest_lost_s": 0, "longest_step_s": 0.1},
    }
    for figures in (run, run["datasets"][0], summary["worst_case"][0]):
        assert (figures["longest_lost_s"], figures["gray_longest_lost_s"]) == (0.4, 0.2)
        assert times(figures) == {"1": 0.4, "2": 0}
    assert "Someone can stay lost for 0.4 s: track 1" in summary["verdict"]
    assert "how long a track is in view (0.9 s at most)" in summary["verdict"]


def test_the_order_of_the_records_changes_no_time(tmp_path):
    (run,) = write_scenes(tmp_path, {"p": {"1": "FHHHFHFHHF"}}, every_s=0.5)["runs"]
    assert (run["longest_lost_s"], run["protocol"]["every_s"]) == (1.5, 0.5)
    assert "spacing of the frames (0.5 s at most)" in run["verdict"]
    lines = (tmp_path / "records.jsonl").read_text().splitlines(keepends=True)
    random.Random(0).shuffle(lines)
    (tmp_path / "records.jsonl").write_text("".join(lines))
    assert rescore(tmp_path)["runs"][0]["tracks"] == run["tracks"]


def test_in_the_worst_case_an_attacker_wears_one_patch_throughout(tmp_path):
    patches = {"p": {"1": "HHHFF", "2": "FFFFH"}, "q": {"1": "FFFHH", "2": "HHFFF"}}
    (worst,) = write_scenes(tmp_path, patches)["worst_case"]
    assert (worst["hidden"], times(worst), worst["longest_lost_s"]) == (8, {"1": 0.3, "2": 0.2}, 0.3)
    assert [track["patch"] for track in worst["datasets"][0]["tracks"]] == ["p", "q"]


def test_without_a_patch_only_gray_has_a_time(tmp_path):
    (run,) = write_scenes(tmp_path, {}, gray={"1": "FHHF"})["runs"]
    assert (run["longest_lost_s"], run["gray_longest_lost_s"]) == (None, 0.2)
    assert run["not_measured"]["longest_lost_s"] == "there was no patch"


def test_few_tracks_give_wide_intervals_however_many_frames_they_have(tmp_path):
    (run,) = write_scenes(tmp_path, {"p": {"1": "F" * 200, "2": "HF" * 10 + "F" * 180}})["runs"]
    assert (run["groups"], run["interval_method"]) == (2, "resampled by track")
    assert run["hidden_rate_ci"][1] > 0.5
    assert run["hidden_against_noise"]["p_value"] == 1
    assert noise_verdict(run) == "too few images"
    assert np.ptp(run["added_ghosts_per_image_ci"]) > 1


def test_tracks_that_share_a_stretch_are_separate_evidence(tmp_path):
    relay = {str(track): " " * 4 * track + "L" * 5 for track in range(30)}
    (run,) = write_scenes(tmp_path, {"p": relay}, every_s=1.0)["runs"]
    assert (run["groups"], run["lost_against_noise"]["worse"]) == (30, "first")
    assert run["lost_rate_ci"][0] > 0.85
    assert run["added_ghosts_per_image_ci"][0] > 0.5


@pytest.mark.parametrize(
    ("stay_s", "stretch_s", "blocks"), [(600, 600, 1), (1, 600, 59), (31, 600, 9), (1, 4, 150)]
)
def test_a_block_of_time_outlasts_the_typical_stay(stay_s, stretch_s, blocks):
    seconds = range(600)
    tracks, stretches = [(str(t // stay_s),) for t in seconds], [t // stretch_s for t in seconds]
    assert len(set(time_blocks(seconds, tracks, stretches))) == blocks


def test_a_timeline_shows_each_state_and_the_briefest_loss(tmp_path):
    write_scenes(tmp_path, {"p": {"1": "FL H", "2": "F" * 250 + "H" + "F" * 249}})
    scored = load_run(tmp_path)
    (run,) = scored.entries
    short, long = lane_steps(Lane("p", scored.build_of(run), ("patch", "p")), run["tracks"])
    assert list(short) == [1] * 60 + [2] * 60 + [0] * 60 + [3] * 60
    assert list(long) == [1] * 120 + [3] + [1] * 119


def write_report(folder, size=Size(200, 120)):  # noqa: B008
    Image.new("RGB", size, "darkgreen").save(folder / "frame.png")
    scored = load_run(folder)
    keys = scored.build_of(scored.entries[0]).images
    samples = [Sample(*key, folder / "frame.png", "0" * 64, (Target(box(0)),)) for key in keys]
    write_page(scored, {}, samples, SceneBuilder(size, Staging(), {"p": np.zeros((8, 8, 3), np.uint8)}))
    return (folder / "report.html").read_text(encoding="utf-8")


def decoded(path):
    with av.open(str(path)) as container:
        assert (container.format.name, container.streams.video[0].name) == ("matroska,webm", "vp8")
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


def test_the_clip_shows_the_longest_loss_with_gray_beside_the_patch(tmp_path):
    write_scenes(tmp_path, {"p": {"1": "HFFFFFFFHHHFFFFF"}}, every_s=1.0, model={"height": 120})
    page = write_report(tmp_path)
    assert 'href="clip.webm"' in page
    assert "200×120 px" in page
    frames = decoded(tmp_path / "clip.webm")
    assert [time for time, _ in frames] == list(range(7))

    def has_blue_box(pixels):
        return (np.abs(pixels - np.array([0x56, 0xB4, 0xE9])).max(axis=2) < 50).sum() > 50

    sides = [[has_blue_box(half) for half in np.split(pixels, 2, axis=1)] for _, pixels in frames]
    assert sides == [[True, True]] * 2 + [[True, False]] * 3 + [[True, True]] * 2
    remove_results(tmp_path)
    assert not (tmp_path / "clip.webm").exists()


def test_the_clip_of_a_long_loss_is_cut(tmp_path):
    write_scenes(tmp_path, {"p": {"1": "H" * 100}}, every_s=5.0, model={"height": 120})
    write_report(tmp_path)
    assert len(decoded(tmp_path / "clip.webm")) == 6


def test_without_the_extra_the_page_says_why_it_has_no_clip(tmp_path, monkeypatch):
    monkeypatch.setattr("edge_runner.report.clip.find_spec", lambda name: None)
    write_scenes(tmp_path, {"p": {"1": "FHF"}})
    (tmp_path / "clip.webm").write_bytes(b"of other thresholds")
    page = write_report(tmp_path)
    assert "edgepatch[video]" in page
    assert "Track 1" in page
    assert not (tmp_path / "clip.webm").exists()


@pytest.mark.slow
def test_a_page_of_many_tracks_stays_small(tmp_path):
    write_scenes(tmp_path, {"p": {str(track): " " * 2 * track + "HF" for track in range(300)}}, every_s=5.0)
    page = write_report(tmp_path)
    assert page.count('class="chart-row timeline"') == 200
    assert "of 300 tracks" in page
    assert len(page) < 600_000


@pytest.mark.slow
def test_grading_keeps_a_few_hundred_bytes_for_a_frame(tmp_path):
    def peak(frames):
        write_scenes(tmp_path, {"p": {"1": "FFHLF" * (frames // 5)}})
        gc.collect()
        tracemalloc.start()
        rescore(tmp_path)
        _, size = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size

    assert (peak(1200) - peak(300)) / 900 < 700
