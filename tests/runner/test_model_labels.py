import json
import shutil
from pathlib import Path

import pytest

from edge_bench import gate_runs, pack_bundle
from edge_export import export_build
from edge_runner import InputError, measure, preview, run_bundle
from edge_runner.core.geometry import Size, iou
from edge_runner.datasets.selection import load_datasets
from edge_runner.datasets.tracking import link_tracks
from edge_runner.datasets.unlabelled import Found, SeenImage
from host_trainer import train_patch
from tests.support import datasets
from tests.support.commands import assert_refused, run_command
from tests.support.videos import figure_box, steady, write_mot, write_video


@pytest.fixture
def photographs(tmp_path):
    datasets.save_images(tmp_path / "dock" / "monday", datasets.scenes(12))
    return tmp_path / "dock"


def labels_of(result):
    (path,) = Path(result["folder"]).glob("labels-*.json")
    return path


def tracks_in(labels):
    times = {}
    for sample in load_datasets(labels, None)[0].samples:
        for target in sample.targets:
            times.setdefault(target.track, []).append(sample.time_s)
    return times


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
def test_a_model_labels_photographs_in_their_own_pixels(toy, photographs, blue_patch, resize):
    result = measure(toy, data=photographs, patch=blue_patch, split="all", resize=resize)
    (info,) = result["runs"][0]["datasets"]
    assert (info["name"], info["selected"], info["labelled_by"]["model"]) == ("dock", 12, "yolov8")
    truths = {scene.name: scene.boxes[0] for scene in datasets.scenes(12)}
    (again,) = load_datasets(labels_of(result), "all")
    assert min(iou(sample.truth, truths[sample.path.name]) for sample in again.samples) > 0.9
    assert again.info.sha256 == info["sha256"]


def test_corrected_labels_are_kept_and_can_be_used(toy, photographs, blue_patch, tmp_path):
    options = {"patch": blue_patch, "split": "all"}
    path = labels_of(measure(toy, data=photographs, out=tmp_path / "run", **options))
    document = json.loads(path.read_text())
    del document["annotations"][0], document["info"]["edgepatch"]["labelled_by"]
    path.write_text(json.dumps(document))
    measure(toy, data=photographs, out=tmp_path / "run", overwrite=True, **options)
    (run,) = measure(toy, data=path, **options)["runs"]
    assert (run["images"], run["clean_found"]) == (11, 11)
    assert "labelled_by" not in run["datasets"][0]


def test_another_model_may_label_and_a_changed_photograph_is_labelled_anew(toy_models, photographs, store):
    options = {"data": photographs, "split": "all", "labels_from": toy_models["yolov5"]}
    for _ in range(2):
        (run,) = measure(toy_models["yolov8"], **options)["runs"]
    assert (run["datasets"][0]["labelled_by"]["model"], run["clean_found"]) == ("yolov5", 12)
    assert len(list(store.glob("labels/*.json"))) == 1
    datasets.save_images(photographs / "monday", datasets.scenes(1, seed=5))
    measure(toy_models["yolov8"], **options)
    assert len(list(store.glob("labels/*.json"))) == 2


def test_training_and_calibration_take_unlabelled_photographs(toy, photographs, store):
    preview(toy, data=photographs, build="int8")
    assert not store.exists()
    count = train_patch(toy, photographs, recipe="fast", passes=4)["training_images"]
    assert len(export_build(toy, "int8", data=photographs)["calibration"]["images"]) == count > 6


def test_flags_that_would_do_nothing_and_a_blind_labeller_are_refused(toy, figures, photographs):
    assert_refused(run_command("edge-run", "--model", toy, "--data", figures, "--every", 1), "--every thins")
    with pytest.raises(InputError, match="nothing to label"):
        measure(toy, data=figures, labels_from=toy)
    with pytest.raises(InputError, match="which labels it, finds no dog"):
        measure(toy, data=photographs, target_class="dog")


def test_a_video_goes_from_its_file_to_tracks_and_into_a_bundle(toy, blue_patch, tmp_path):
    video = write_video(tmp_path / "aisle 3.mp4", steady(48), absent={8, 9, *range(20, 38)})
    options = {"data": video, "patch": blue_patch, "every": 0.4}
    result = measure(toy, **options)
    (run,) = result["runs"]
    first, second = tracks_in(labels_of(result)).values()
    assert first == pytest.approx([0.2 * n for n in range(10)])
    assert second == pytest.approx([3.8, 4.0, 4.2, 4.4, 4.6])
    assert (run["images"], run["gray_found"], run["hidden"]) == (7, 6, 6)
    bundle = pack_bundle(toy, out=tmp_path / "a.zip", **options)["path"]
    video.unlink()
    assert run_bundle(bundle)["runs"][0]["datasets"] == run["datasets"]


def test_labels_follow_their_video_and_no_other(toy, tmp_path):
    video = write_video(tmp_path / "a.mp4", steady(6))
    (moved := tmp_path / "moved").mkdir()
    labels = shutil.copy(labels_of(measure(toy, data=video)), moved)
    video.rename(moved / "a.mp4")
    samples = load_datasets(labels, None)[0].samples
    assert iou(samples[-1].truth, figure_box(5)) > 0.9
    assert len({sample.marks()[0] for sample in samples}) == 6
    write_video(moved / "a.mp4", steady(7))
    with pytest.raises(InputError, match="it is not the video"):
        load_datasets(labels, None)


def test_a_mot_folder_without_ground_truth_is_tracked(toy, tmp_path):
    result = measure(toy, data=write_mot(tmp_path / "test-01", 5, rows=[]))
    assert tracks_in(labels_of(result)) == {"1": [0, 0.1, 0.2, 0.3, 0.4]}


def test_tracks_keep_their_people_through_weak_boxes_and_short_gaps():
    def frame(number):
        left = Found((5.0 * number, 0, 5.0 * number + 40, 90), 0.2 if number == 6 else 0.9)
        right = Found((300.0 - 5 * number, 0, 340.0 - 5 * number, 90), 0.8)
        noise = Found((0, 200, 30, 230), 0.2)
        found = [right, noise] if number in (3, 4) else [noise, left, right][:: 1 if number % 2 else -1]
        return SeenImage("", number / 10, Size(400, 300), found)

    linked = link_tracks([frame(number) for number in range(9)], 0.5)
    by_track = [{each.track: each.box[0] for each in image.found} for image in linked]
    left, right = sorted(by_track[0], key=by_track[0].get)
    assert by_track == [pytest.approx({left: 5 * n, right: 300 - 5 * n}) for n in range(9)]


@pytest.mark.parametrize("out", ["out", "."])
def test_earlier_results_among_the_videos_are_no_data(toy, blue_patch, tmp_path, out):
    (folder := tmp_path / "footage").mkdir()
    write_video(folder / "a.mp4", steady(4))
    first = measure(toy, data=folder, patch=blue_patch, out=folder / out)
    write_video(folder / "b.mp4", steady(5))
    write_video(folder / "empty.mp4", steady(3), absent=range(3))

    def measured():
        (run,) = measure(toy, data=folder)["runs"]
        return {each["name"]: each["images"] for each in run["datasets"]}

    assert measured() == {"a.mp4": 4, "b.mp4": 5}
    shutil.copy(labels_of(first), folder / "corrected.json")
    assert measured() == {"corrected.json": 4, "b.mp4": 5}


def test_earlier_results_among_the_photographs_are_not_their_labels(toy, photographs):
    measure(toy, data=photographs, split="all", out=photographs / "out")
    datasets.save_images(photographs / "tuesday", datasets.scenes(3, seed=1))
    assert measure(toy, data=photographs, split="all")["runs"][0]["images"] == 15


def test_labels_find_the_folder_that_moved_with_them(toy, photographs, tmp_path):
    labels = labels_of(measure(toy, data=photographs, split="all"))
    shutil.copytree(photographs, tmp_path / "moved" / photographs.name)
    samples = load_datasets(shutil.copy(labels, tmp_path / "moved"), "all")[0].samples
    assert [sample.path.parents[2].name for sample in samples] == ["moved"] * 12


def test_every_is_kept_to_and_a_limit_is_owned_up_to(toy, tmp_path):
    result = measure(toy, data=write_video(tmp_path / "a.mp4", steady(20)), every=0.3, limit=4)
    records = map(json.loads, Path(result["folder"], "records.jsonl").read_text().splitlines())
    assert sorted({record["time_s"] for record in records}) == [0, 0.3, 0.6, 0.9]
    assert any("--limit left out frames" in warning for warning in result["runs"][0]["warnings"])


def test_slow_video_is_tracked_and_cannot_pass_a_limit_below_its_spacing(toy, tmp_path):
    video = write_video(tmp_path / "a.mkv", [0, 2, 4, 6])
    harmless = datasets.write_patch(tmp_path / "red.png", (230, 20, 20))
    result = measure(toy, data=video, patch=harmless)
    assert [(track["frames"], track["longest_lost_s"]) for track in result["runs"][0]["tracks"]] == [(4, 0)]
    assert [gate_runs(result["folder"], max_lost_s=limit)["verdict"] for limit in (0.5, 2)] == [
        "undecided",
        "pass",
    ]


def test_a_function_labels_at_its_own_size(toy, photographs, tmp_path):
    code = (
        "FRAME_SIZE = '240x192'\ndef detect(frame):\n    return [[0, 0, frame.shape[1] - 40, 96, 0.9, 0]]\n"
    )
    (tmp_path / "own.py").write_text(code)
    result = measure(toy, data=photographs, labels_from=f"{tmp_path}/own.py:detect", split="all")
    assert load_datasets(labels_of(result), "all")[0].samples[0].truth == (0, 0, 100, 48)
