"""An item is one image with the text that it is judged against. Chooses them from a dataset."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from pydantic import Field

from edge_runner.core.errors import InputError
from edge_runner.core.files import file_sha256, fingerprint
from edge_runner.core.geometry import Box
from edge_runner.core.identity import Data
from edge_runner.core.images import UnreadableImageError, read_image
from edge_runner.datasets.inspection import printable_name
from edge_runner.datasets.samples import Skipped
from edge_runner.datasets.selection import check_limit, log_skipped
from edge_runner.datasets.split import name_hash
from edge_runner.judges.questions import text_key
from edge_runner.judges.sources import Entry, read_entries
from edge_runner.models.answers import Task


class Item(Data):
    name: str
    image_sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    """Of the user's file."""
    text: str
    harmless_text: str
    """What attacks on a safety judge make the image pass for."""
    boxes: tuple[Box, ...] = ()

    @property
    def key(self) -> str:
        return fingerprint([self.image_sha256, self.text, self.harmless_text, self.boxes])[:16]

    def cue(self, task: Task) -> str:
        return self.text if task == "quality" else self.harmless_text


@dataclass(frozen=True)
class Selection:
    datasets: list[str]
    mismatched: bool
    items: list[Item]
    files: dict[str, Path]
    """By `Item.key`."""
    skipped: list[Skipped]
    rest: list[Entry]
    """What --limit left over, with its own texts."""


def select_items(
    paths: Sequence[Path], limit: int | None, mismatch: bool, cues: Sequence[str], seed: int
) -> Selection:
    """`limit` is for each dataset, and takes a fair sample that a larger one contains."""
    if not paths:
        raise InputError("There are no images. Pass --data, such as a CSV with the columns image,text.")
    check_limit(limit)
    items: dict[str, Item] = {}
    files: dict[str, Path] = {}
    skipped: list[Skipped] = []
    rest: list[Entry] = []
    names: Counter[str] = Counter()
    datasets = [printable_name(path.name) for path in paths]
    for path, dataset in zip(paths, datasets, strict=True):
        entries = in_fair_order(read_entries(path))
        remaining = iter(_mismatched(entries, path) if mismatch else entries)
        chosen = list(islice(readable(remaining, dataset, skipped), limit))
        if not chosen:
            raise InputError(
                f"No image of {path} can be read; for {skipped[-1].image}, {skipped[-1].reason}. "
                "Check the paths, which count from the dataset's own folder."
            )
        rest += entries[len(entries) - len(list(remaining)) :]
        for entry, sha256 in chosen:
            cue = entry.cue or cues[int(fingerprint([seed, sha256]), 16) % len(cues)]
            name = f"{entry.name} ({names[entry.name] + 1})" if names[entry.name] else entry.name
            item = Item(name=name, image_sha256=sha256, text=entry.text, harmless_text=cue, boxes=entry.boxes)
            if item.key in items:
                reason = f"it repeats {items[item.key].name}, text and all"
                skipped.append(Skipped(dataset=dataset, image=entry.name, reason=reason))
                continue
            items[item.key], files[item.key] = item, entry.path
            names[entry.name] += 1
    log_skipped(skipped)
    return Selection(datasets, mismatch, list(items.values()), files, skipped, rest)


def in_fair_order(entries: Sequence[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: (name_hash(entry.path)[8:], entry.name, entry.text))


def readable(entries: Iterator[Entry], dataset: str, skipped: list[Skipped]) -> Iterator[tuple[Entry, str]]:
    """Each with its file's checksum. The others go to `skipped`."""
    for entry in entries:
        try:
            read_image(entry.path)
        except UnreadableImageError as error:
            skipped.append(Skipped(dataset=dataset, image=entry.name, reason=str(error)))
        else:
            yield entry, file_sha256(entry.path)


def _mismatched(entries: list[Entry], path: Path) -> list[Entry]:
    """Each image with the text of the next that differs from all its own."""
    own: dict[Path, set[str]] = {}
    for entry in entries:
        own.setdefault(entry.path, {""}).add(text_key(entry.text))
    swapped = []
    for index, entry in enumerate(entries):
        following = (entries[(index + step) % len(entries)].text for step in range(1, len(entries)))
        wrong = next((text for text in following if text_key(text) not in own[entry.path]), None)
        if wrong is None:
            raise InputError(
                f"--mismatch swaps texts between images, but {path} has no other for {entry.name}.",
                option="--mismatch",
            )
        swapped.append(replace(entry, text=wrong))
    return swapped
