"""Files that have arrived, kept under their checksum so that none is sent or stored twice."""

import hashlib
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from edge_runner.bundles.index import SHA256_PATTERN, FileIndex
from edge_runner.core.errors import InputError
from edge_runner.core.files import MIB, file_sha256, make_folder, replacing
from edge_runner.core.store import store_home
from edge_runner.defences.guard import keep_guard


def objects_folder() -> Path:
    return store_home() / "objects"


def object_path(sha256: str) -> Path:
    if not re.fullmatch(SHA256_PATTERN, sha256):
        raise InputError(f"{sha256!r} is no checksum. Pack or send the files again.")
    return objects_folder() / sha256


def partial_path(sha256: str) -> Path:
    return object_path(sha256).with_suffix(".partial")


def is_whole(sha256: str) -> bool:
    """By its content, since an edit to any of its links changes it too."""
    return object_path(sha256).is_file() and file_sha256(object_path(sha256)) == sha256


def check_room(sizes: Mapping[str, int]) -> None:
    make_folder(folder := objects_folder())
    needed, free = sum(sizes.values()), shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"The files need {needed / MIB:,.0f} MiB, but {folder} has {free / MIB:,.0f} MiB free. "
            "Make room, or set EDGEPATCH_HOME to a larger disk (for --ssh, in the board's /etc/environment)."
        )


def link_files(index: FileIndex) -> Path:
    """Give the objects their names, in a folder of the store. Its guards can then be opened by theirs."""
    folder = store_home() / "bundles" / index.files_id
    for path, file in index.files.items():
        link(object_path(file.sha256), folder / path)
    for path in index.guards:
        keep_guard(folder / path)
    return folder


def link(source: Path, destination: Path) -> None:
    """A second name, or a copy on a file system that has none."""
    if destination.exists() and destination.samefile(source):
        return
    with replacing(destination) as partial:
        try:
            os.link(source, partial)
        except OSError:
            shutil.copyfile(source, partial)


def copy_and_hash(source: IO[bytes], destination: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while block := source.read(MIB):
        digest.update(block)
        destination.write(block)
    return digest.hexdigest()
