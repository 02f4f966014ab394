"""A user's list of images to leave out."""

from pathlib import Path

from edge_runner.console import log
from edge_runner.datasets.finder import fold
from edge_runner.datasets.split import split_key
from edge_runner.files import read_text
from edge_runner.images import IMAGE_SUFFIXES


class Exclusions:
    """One name a line, with or without its folder and extension. `#` starts a comment line."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        lines = read_text(path).split("\n") if path else []
        names = (line.strip().strip(",;").strip("\"'").strip() for line in lines)
        self._names = {_key(name): name for name in names if name and not name.startswith("#")}
        self._matched: set[tuple[str, str]] = set()

    def covers(self, image: Path) -> bool:
        stems = {fold(image.stem), fold(split_key(image))}
        matches = {
            (folder, stem) for stem in stems for folder in ("", fold(image.parent.name))
        } & self._names.keys()
        self._matched |= matches
        return bool(matches)

    def report_unmatched(self) -> None:
        if unmatched := [name for key, name in self._names.items() if key not in self._matched]:
            shown = ", ".join(unmatched[:5])
            log.warning("%d name(s) in %s match no image: %s", len(unmatched), self._path, shown)


def _key(name: str) -> tuple[str, str]:
    path = Path(name.replace("\\", "/"))
    return fold(path.parent.name), fold(path.stem if path.suffix.lower() in IMAGE_SUFFIXES else path.name)
