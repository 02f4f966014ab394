"""Atomic writing, tolerant reading, size limits and hashes."""

import hashlib
import json
import math
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from edge_runner.core.errors import InputError

PathLike = str | os.PathLike[str]

MIB = 2**20
MAX_LABEL_BYTES = 2048 * MIB
MAX_SMALL_FILE_BYTES = 64 * MIB

# Without a byte order mark, UTF-16 shows in which of the first two bytes is zero.
_ENCODING_BY_FIRST_ZERO = {0: "utf_16_be", 1: "utf_16_le", -1: "utf_8"}


def absolute(path: PathLike) -> Path:
    """Links are kept, as the name of a link is the name that the user chose."""
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111


def check_file(path: Path, max_bytes: int) -> None:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. Give the path of a file.")
    size = path.stat().st_size
    if size > max_bytes:
        raise InputError(
            f"{path} is {size / MIB:,.0f} MiB, over the limit of {max_bytes // MIB:,} MiB for such a file. "
            "Check that it is the right file, or make it smaller."
        )


def decode_text(data: bytes) -> str:
    """UTF-8 or UTF-16 where the bytes are valid as such, and otherwise Windows-1252. It never raises."""
    from charset_normalizer import from_bytes

    # Given rivals or a threshold, the library goes by plausibility, and misreads short texts such as "×".
    unicode = ["utf_16", "utf_32", _ENCODING_BY_FIRST_ZERO[data.find(0, 0, 2)]]
    match = from_bytes(data, cp_isolation=unicode, threshold=math.inf, preemptive_behaviour=False).best()
    return data.decode("cp1252", errors="replace") if match is None else str(match)


def read_text(path: Path, max_bytes: int = MAX_SMALL_FILE_BYTES) -> str:
    """Text as editors and spreadsheets save it, with any line ending."""
    check_file(path, max_bytes)
    text = decode_text(path.read_bytes())
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as plain UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot use {folder} as a folder: {error.strerror}. Choose another place with --out."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A name beside `path` for a file to be made, which takes its place only if nothing is raised."""
    make_folder(path.parent)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Readers see the old file or the whole new one, even after a power cut."""
    with replacing(path) as partial, partial.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def write_atomically(path: Path, content: bytes | str) -> None:
    with atomic_file(path) as file:
        file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def to_json(value: Any) -> str:
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


@contextmanager
def sole_writer(lock_file: Path, output: Path) -> Iterator[None]:
    """Keep two commands from writing one output. The lock dies with its process."""
    make_folder(lock_file.parent)
    lock = FileLock(lock_file, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another command is writing {output}. Wait for it to end, or choose another --out."
        ) from None
    try:
        yield
    finally:
        if os.name == "posix":
            lock_file.unlink(missing_ok=True)
        lock.release()


def file_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(MIB):
            digest.update(block)
    return digest.hexdigest()


def fingerprint(value: Any) -> str:
    """A stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def fingerprint_each(values: Iterable[Any]) -> str:
    """That of their list, without holding it."""
    digest = hashlib.sha256(b"[")
    for index, value in enumerate(values):
        digest.update((", " * bool(index) + json.dumps(value, sort_keys=True)).encode())
    digest.update(b"]")
    return digest.hexdigest()
