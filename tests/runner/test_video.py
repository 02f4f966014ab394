import random

import av
import numpy as np
import pytest

from edge_runner import InputError
from edge_runner.core.files import file_sha256
from edge_runner.core.images import UnreadableImageError
from edge_runner.datasets.video import decode_video, read_frame, to_image
from tests.support.videos import number_of, picture, steady, write_video

KINDS = [
    *((suffix, "libx264") for suffix in (".mp4", ".mkv", ".ts")),
    *((suffix, "mpeg4") for suffix in (".mov", ".avi")),
    (".webm", "libvpx"),
]
UNEVEN = [round(time, 3) for time in np.cumsum([0, *[0.04, 0.04, 0.7, 0.1, 0.013] * 20])]


@pytest.mark.parametrize(("suffix", "codec"), KINDS)
def test_frames_are_the_same_in_any_order(tmp_path, suffix, codec):
    path = write_video(tmp_path / f"a: b{suffix}", steady(150), codec)
    frames = [(seconds, to_image(frame)) for seconds, frame in decode_video(path)]
    assert [seconds for seconds, _ in frames] == pytest.approx(steady(150))
    assert [number_of(image) for _, image in frames] == list(range(150))
    sha256 = file_sha256(path)
    for seconds, image in [frames[-1], frames[0], *random.Random(0).sample(frames, 25)]:
        assert read_frame(path, sha256, seconds).tobytes() == image.tobytes()


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_variable_rate_keeps_its_times(tmp_path, suffix):
    path = write_video(tmp_path / f"uneven{suffix}", UNEVEN, "libx264")
    assert [seconds for seconds, _ in decode_video(path)] == pytest.approx(UNEVEN)
    assert number_of(read_frame(path, file_sha256(path), UNEVEN[83])) == 83
    with pytest.raises(UnreadableImageError, match=r"no frame at 0\.5 s"):
        read_frame(path, file_sha256(path), 0.5)


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {})],
)
def test_a_video_that_is_cut_off_is_refused(tmp_path, name, options):
    path = write_video(tmp_path / name, steady(100), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    with pytest.raises(InputError, match=r"is cut off.*Copy it again"):
        list(decode_video(path))


def test_a_stream_that_states_no_length_gives_the_frames_that_it_has(tmp_path):
    path = write_video(tmp_path / "a.ts", steady(100), "libx264")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = [(seconds, number_of(to_image(frame))) for seconds, frame in decode_video(path)]
    assert 30 < len(frames) < 70
    assert all(round(10 * seconds) == number for seconds, number in frames[:-3])


def test_sound_that_outlasts_the_picture_is_no_damage(tmp_path):
    silent = write_video(tmp_path / "silent.mkv", steady(20))
    with av.open(silent) as source, av.open(tmp_path / "a.mkv", "w") as copy:
        video, audio = copy.add_stream_from_template(source.streams[0]), copy.add_stream("flac", rate=8000)
        for packet in (packet for packet in source.demux() if packet.size):
            packet.stream = video
            copy.mux(packet)
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 80_000), np.int16), "s16", "stereo")
        sound.sample_rate, sound.pts = 8000, 0
        copy.mux([*audio.encode(sound), *audio.encode()])
    assert len(list(decode_video(tmp_path / "a.mkv"))) == 20


def test_a_phone_that_was_held_upright_gives_upright_frames(tmp_path):
    _, frame = next(decode_video(write_video(tmp_path / "a.mp4", steady(3), rotation=-90)))
    clockwise = np.rot90(picture(0), -1)
    assert np.abs(np.asarray(to_image(frame), int) - clockwise).mean() < 6


def test_a_playlist_under_a_videos_name_opens_no_other_file(tmp_path):
    write_video(tmp_path / "other.mp4", steady(3))
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(InputError, match="not a video"):
        list(decode_video(tmp_path / "a.mp4"))
