"""Decodes video files with PyAV, a frame at a time. A frame is known by its time, as rates may vary."""

import atexit
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from PIL import Image

from edge_runner.core.console import log
from edge_runner.core.errors import InputError, require_extra
from edge_runner.core.images import UnreadableImageError

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".flv"}
)
# FFmpeg's other readers include playlists, which open further files and addresses.
_CONTAINERS = "mov,matroska,avi,mpeg,mpegts,asf,flv"
_TIME_DIGITS = 6
# Containers state their length loosely, and a file with sound states that of its longest stream.
_LENGTH_TOLERANCE_S = 0.5
# Decoding this far ahead is about as fast as seeking.
_FARTHEST_WITHOUT_SEEKING_S = 5
_CONVERT = "Convert it with: ffmpeg -i FILE converted.mp4"

_lock = threading.Lock()


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()


def stated_seconds(path: Path) -> float:
    """0 where the file does not say."""
    with _opened(path) as container:
        return _stated_seconds(container)


def decode_video(path: Path) -> Iterator[tuple[float, Any]]:
    """Each frame with its time, for `to_image`. It raises after the last if the file is cut off."""
    with _opened(path) as container:
        decoder, first, latest = _Decoder(container), None, -1.0
        for frame in decoder.frames():
            if frame.time is None:
                raise InputError(f"The frames of {path} have no times.", _CONVERT)
            first = frame.time if first is None else first
            if (time_s := round(frame.time - first, _TIME_DIGITS)) <= latest:
                raise InputError(f"The times in {path} stand still or go back, at {latest:.2f} s.", _CONVERT)
            latest = time_s
            yield time_s, frame
        if first is None:
            raise InputError(f"{path} holds no frame that can be decoded.", "Copy it again.")
        if decoder.has_ended_early:
            raise InputError(
                f"{path} is cut off: it should last {_stated_seconds(container):.1f} s, but its last frame "
                f"is at {latest:.1f} s.",
                "Copy it again, or keep what is there with: ffmpeg -i FILE -c copy rest.mkv",
            )
        if decoder.damaged:
            log.warning("%s: %d damaged frame(s) are left out.", path, decoder.damaged)


def to_image(frame: Any) -> Image.Image:
    """Upright, as a player shows a phone's video."""
    return Image.fromarray(frame.to_ndarray(format="rgb24")).rotate(frame.rotation, expand=True)


def read_frame(path: Path, sha256: str, time_s: float) -> Image.Image:
    """Fast where frames are asked for in their order."""
    with _lock:
        return to_image(_reader(path, sha256).frame_at(time_s))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    require_extra("video", "Reading a video")
    import av

    try:
        options = {"format_whitelist": _CONTAINERS}
        with av.open(f"file:{path}", container_options=options, metadata_errors="replace") as container:
            if not container.streams.video:
                raise InputError(f"{path} has no video stream.", "Check the path given to --data.")
            yield container
    except av.FFmpegError as error:
        cause = f"{path} is cut off, damaged or not a video that can be read ({error.strerror})."
        raise InputError(cause, f"Copy it again. If other programs play it, c{_CONVERT[1:]}") from error


def _stated_seconds(container: Any) -> float:
    return float(container.duration or 0) / 10**6


class _Decoder:
    def __init__(self, container: Any) -> None:
        self._container, self.stream = container, container.streams.best("video")
        # Threads would decode ahead, beside the frames that are being timed.
        self.stream.thread_count = 1
        self.damaged, self._packets, self._end_s = 0, 0, 0.0

    @property
    def has_ended_early(self) -> bool:
        """Ask once all frames are read."""
        if self.stream.frames and self._packets >= self.stream.frames:
            return False
        length = self._end_s - (self._container.start_time or 0) / 10**6
        return bool(max(length, 0) < _stated_seconds(self._container) - _LENGTH_TOLERANCE_S)

    def frames(self) -> Iterator[Any]:
        import av

        for packet in self._container.demux():
            if (start := packet.dts if packet.pts is None else packet.pts) is not None:
                self._end_s = max(self._end_s, float((start + (packet.duration or 0)) * packet.time_base))
            if packet.stream is self.stream:
                self._packets += bool(packet.size)
                try:
                    yield from packet.decode()
                except av.InvalidDataError:
                    self.damaged += 1


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._frame: Any = None
        self._start_from(0)
        self._first_time: float = self._frame.time if self._frame else 0

    def frame_at(self, time_s: float) -> Any:
        half_a_digit = 0.5 * 10**-_TIME_DIGITS + 1e-9
        earliest, latest = (self._first_time + time_s + sign * half_a_digit for sign in (-1, 1))
        if not (self._frame and earliest - _FARTHEST_WITHOUT_SEEKING_S < self._frame.time <= latest):
            # Some containers land after the time that was asked for.
            for start in (earliest, earliest - 2 * _FARTHEST_WITHOUT_SEEKING_S, 0):
                self._start_from(start if start > self._first_time else 0)
                if self._frame and self._frame.time <= latest:
                    break
        while self._frame and self._frame.time < earliest:
            self._frame = next(self._frames, None)
        if not self._frame or self._frame.time > latest:
            raise UnreadableImageError(f"{self._path.name} has no frame at {time_s:g} s")
        return self._frame

    def _start_from(self, seconds: float) -> None:
        def frames(path: Path) -> Iterator[Any]:
            with _opened(path) as container:
                decoder = _Decoder(container)
                if seconds:
                    container.seek(int(seconds / decoder.stream.time_base) + 1, stream=decoder.stream)
                yield from (frame for frame in decoder.frames() if frame.time is not None)

        self._frames = frames(self._path)
        self._frame = next(self._frames, None)


@lru_cache(maxsize=2)
def _reader(path: Path, sha256: str) -> _Reader:
    """The checksum keeps a file apart from one that has replaced it."""
    return _Reader(path)


# Their files must close while PyAV is still loaded.
atexit.register(_reader.cache_clear)
