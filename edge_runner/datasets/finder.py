"""Finds files as they are after a trip through Windows, macOS or a zip archive."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from edge_runner.core.console import log
from edge_runner.core.images import IMAGE_SUFFIXES
from edge_runner.datasets.other_formats import text_start

MAX_DEPTH = 5

# Label Studio serves local files as /data/local-files/?d=PATH, and stored ones as ...?filepath=PATH.
_PATH_IN_QUERY = re.compile(r"[?&](?:d|filepath|fileuri)=([^&]*)")
_PLANS = ("run.json", "study.json", "audit.json")
# What a run writes, where --out is the data's own folder.
_LOOKS_LIKE_DATA = re.compile(r"labels-.*-[0-9a-f]{12}\.json|clip\.webm")


def fold(name: str) -> str:
    # Under an ASCII locale, a name on disk arrives as escaped bytes.
    decoded = name.encode(errors="surrogateescape").decode(errors="replace")
    return unicodedata.normalize("NFKC", decoded).casefold()


def path_in(address: str) -> str:
    """The file's path in what may be a URL."""
    found = _PATH_IN_QUERY.search(address)
    return unquote(found[1] if found else address.partition("?")[0]).strip().replace("\\", "/")


def walk(root: Path, suffixes: Collection[str], depth: int = MAX_DEPTH) -> Iterator[Path]:
    """Files below `root` in a fixed order, without hidden files, macOS's leftovers and our own results."""
    for folder, subfolders, files in os.walk(root, followlinks=True):
        if _holds_results(Path(folder), files):
            if Path(folder) != root:
                subfolders[:] = []
                continue
            files = [name for name in files if not _LOOKS_LIKE_DATA.fullmatch(name)]
        too_deep = len(Path(folder).relative_to(root).parts) >= depth
        subfolders[:] = [] if too_deep else sorted(filter(_is_content, subfolders))
        for name in sorted(filter(_is_content, files)):
            if name[name.rfind(".") :].lower() in suffixes:
                yield Path(folder, name)


def _holds_results(folder: Path, files: Collection[str]) -> bool:
    plans = (folder / name for name in _PLANS if name in files)
    return any(re.match(r'\s*\{\s*"format":', text_start(plan)) for plan in plans)


def _is_content(name: str) -> bool:
    return not name.startswith((".", "~$")) and name != "__MACOSX"


def _listing(folder: Path) -> dict[str, str]:
    names = sorted(path.name for path in folder.iterdir()) if folder.is_dir() else []
    return {fold(name): name for name in names}


class FileFinder:
    """Looks names up whatever their letter case, accent encoding or path separator."""

    def __init__(self) -> None:
        self._listing = cache(_listing)
        self._has_shortened = False

    def find(self, folder: Path, relative: str) -> Path | None:
        relative = relative.strip().replace("\\", "/")
        try:
            if (folder / relative).exists():
                return folder / relative
        except (OSError, ValueError):
            return None
        for part in Path(relative).parts:
            name = part if part == ".." else self._listing(folder).get(fold(part))
            if name is None:
                return None
            folder = folder / name
        return folder

    def find_image(self, folders: Sequence[Path], name: str) -> Path | None:
        """Try the name as given, then without the folders of the machine or server that it came from."""
        found = self._by_trailing_folders(folders, name)
        return found or (
            self._by_trailing_folders(folders, path) if (path := path_in(name)) != name else None
        )

    def named_folder(self, folders: Sequence[Path], name: str) -> Path | None:
        """The folder in an image's name, if it is here."""
        parts = path_in(name).split("/")[:-1]
        tails = ["/".join(parts[start:]) for start in range(len(parts))]
        return next(iter(self.subfolders(folders, [tail for tail in tails if tail.strip("./")])), None)

    def _by_trailing_folders(self, folders: Sequence[Path], name: str) -> Path | None:
        parts = name.replace("\\", "/").split("/")
        for start in range(len(parts)):
            for folder in folders:
                found = self.find(folder, "/".join(parts[start:]))
                if found and found.is_file():
                    if start and not self._has_shortened:
                        self._has_shortened = True
                        log.warning("Taking %s for %s, and likewise for paths like it.", found, name)
                    return found
            # Its folder is here, so the image is missing, and a namesake elsewhere is another picture.
            if start < len(parts) - 1 and self.subfolders(folders, ["/".join(parts[start:-1])]):
                break
        return None

    def find_image_by_stem(self, folders: Sequence[Path], stem: str) -> Path | None:
        for folder in folders:
            for suffix in sorted(IMAGE_SUFFIXES):
                if name := self._listing(folder).get(fold(stem + suffix)):
                    return folder / name
        return None

    def subfolders(self, parents: Sequence[Path], names: Sequence[str]) -> list[Path]:
        found = (self.find(parent, name) for name in names for parent in parents)
        return list(dict.fromkeys(folder for folder in found if folder and folder.is_dir()))
