import pytest

from edge_runner import InputError
from edge_runner.core.classes import TargetClass
from edge_runner.datasets.selection import load_datasets
from edge_runner.datasets.targets import Target
from tests.support.datasets import put
from tests.support.shared import SHARED, needs_shared
from tests.support.videos import steady, write_mot, write_video

MOT17 = [
    "1,1,10,20,50,60,1,1,0.9",
    "1,2,70,20,10,30,1,1,0.2",
    "1,3,0,0,5,5,1,1,0",
    "1,4,1,1,6,6,0,1,1",
    "1,5,2,2,7,7,0,7,1",
    "1,6,80,50,60,20,0,3,1",
]


def load(path, split=None, **options):
    (dataset,) = load_datasets(path, split, **options)
    return dataset


@needs_shared
def test_tud_campus_has_all_its_tracks_and_boxes():
    samples = load(SHARED / "data/video/TUD-Campus").samples
    targets = [target for sample in samples for target in sample.targets]
    assert (len(samples), len(targets), len({target.track for target in targets})) == (71, 359, 8)
    assert sum(sample.duration_s for sample in samples) == pytest.approx(71 / 25)


def test_the_unseen_the_ignored_and_the_like_wear_no_patch(tmp_path):
    (sample,) = load(write_mot(tmp_path, 1, MOT17)).samples
    assert sample.targets == (Target((70, 20, 80, 50), track="2"), Target((10, 20, 60, 80), track="1"))
    assert sample.bystanders == ((0, 0, 5, 5), (1, 1, 7, 7), (2, 2, 9, 9))
    (sample,) = load(tmp_path, choice=TargetClass("car", 2)).samples
    assert (sample.targets, sample.bystanders) == ((Target((80, 50, 120, 70), "car", "6"),), ())


def test_cvats_own_classes_replace_the_benchmarks(tmp_path):
    put(write_mot(tmp_path, 1, MOT17), {"gt/labels.txt": "forklift\nb\nperson\n"})
    assert len(load(tmp_path, choice=TargetClass("forklift", 0)).samples[0].targets) == 2


@pytest.mark.parametrize(
    "text",
    [
        "1,4,10.5,20,50,60,-1",
        "1,4,10.5,20,50,60",
        "1,4,10.5,20,50,60,1,4.48,5.5,0",
        "1.0, 4.0, 10.5, 20, 50, 60, 1, -1, -1\r\n\r\n",
        "frame;id;x;y;w;h\n1;4;10,5;20;50;60",
        "1 4 10.5 20 50 60 1 1 1\n1 4 10.5 20 50 60 1 1 1",
    ],
)
def test_rows_as_tools_write_them(tmp_path, text):
    assert load(write_mot(tmp_path, 1, [text])).samples[0].targets == (
        Target((10.5, 20, 60.5, 80), track="4"),
    )


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"gt/gt.txt": "1,4,10,20,5"}, "line 1 is not frame,id"),
        ({"gt/gt.txt": "1,-1,10,20,50,60"}, "no track id"),
        ({"gt/gt.txt": "0,4,10,20,50,60"}, "frames are 1 to 2"),
        ({"gt/gt.txt": "1,4,10,20,50,60\n1,4,11,20,50,60"}, "track 4 has two boxes"),
        ({"seqinfo.ini": "[Sequence]\nframeRate=0"}, "gives no frameRate"),
        ({"seqinfo.ini": "frameRate=10\nimWidth=60\nimHeight=48"}, "is 60×48 pixels"),
    ],
)
def test_what_cannot_be_trusted_is_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        load(put(write_mot(tmp_path, 2), files))


def test_a_missing_frame_is_named_and_keeps_the_times_of_the_others(tmp_path):
    (write_mot(tmp_path, 3) / "img1/000002.png").unlink()
    dataset = load(tmp_path)
    assert [(sample.time_s, sample.duration_s) for sample in dataset.samples] == [(0, 0.1), (0.2, 0.1)]
    assert [skip.image for skip in dataset.skipped] == ["000002.png"]


def test_every_thins_frames_and_their_durations_still_cover_the_video(tmp_path):
    samples = load(write_mot(tmp_path, 12), every=0.25).samples
    assert [sample.time_s for sample in samples] == [0, 0.3, 0.5, 0.8, 1.0]
    assert [sample.duration_s for sample in samples] == [0.3, 0.2, 0.3, 0.2, 0.2]
    with pytest.raises(InputError, match="--every 0"):
        load(tmp_path, every=0)


def test_no_track_is_on_both_sides_of_the_split(tmp_path):
    spans = {track: range(3 * track + 1, 3 * track + 4 + track % 2) for track in range(30)}
    write_mot(
        tmp_path, 91, [f"{frame},{track},{track},20,50,60" for track in spans for frame in spans[track]]
    )
    train, val = (
        {t.track for s in load(tmp_path, split).samples for t in s.targets} for split in ("train", "val")
    )
    assert val
    assert train.isdisjoint(val)
    assert "0" in train
    assert len(train | val) == 30
    assert load(tmp_path, "train", limit=3).samples[-1].time_s > 4
    assert load(tmp_path, limit=3).samples[-1].time_s == 0.2


def test_each_sequence_of_a_folder_is_a_dataset(tmp_path):
    write_video(write_mot(tmp_path / "b", 3) / "preview.mp4", steady(3))
    write_mot(tmp_path / "a", 2)
    assert [(each.info.name, each.info.selected) for each in load_datasets(tmp_path, None)] == [
        ("a", 2),
        ("b", 3),
    ]
