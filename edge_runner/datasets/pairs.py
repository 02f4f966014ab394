"""Pairs of photographs: one person holding the gray sheet, and then the printed patch."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from edge_runner.core.classes import ClassChoice
from edge_runner.core.console import log, silenced
from edge_runner.core.errors import InputError
from edge_runner.core.files import PathLike, absolute, fingerprint
from edge_runner.core.geometry import Box
from edge_runner.datasets.csv_rows import read_rows
from edge_runner.datasets.finder import FileFinder, fold
from edge_runner.datasets.samples import Dataset, Sample, Skipped
from edge_runner.datasets.selection import check_limit, load_datasets, log_skipped

PAIRS_FILE = "pairs.csv"
SHEET_CLASS = "sheet"

_ROLE = re.compile(r"(?<![a-z])(gr[ae]y|patch)(?![a-z])")


@dataclass(frozen=True)
class Partner:
    """The photograph with the patch. The one with the gray sheet names the pair."""

    sample: Sample
    sheet: Box | None
    """Where the labels say that the patch is."""


def load_pairs(
    path: PathLike, *, limit: int | None, exclude: PathLike | None, choice: ClassChoice
) -> tuple[Dataset, dict[str, Partner]]:
    """A dataset of the gray photographs, and the partner of each by its name."""
    check_limit(limit)
    root = absolute(path)
    (dataset,) = load_datasets(root, "all", exclude=exclude, choice=choice)
    listing = FileFinder().find(root if root.is_dir() else root.parent, PAIRS_FILE)
    found = list(_listed(listing, dataset.samples) if listing else _by_name(dataset.samples))
    if not found:
        raise InputError(
            f"Found no pair among the {len(dataset.samples)} one-person photographs of {root}. Name them "
            f"alike, as gray/07.jpg and patch/07.jpg, or list them in a {PAIRS_FILE} with the columns gray "
            "and patch."
        )
    paired = {sample.name for pair in found for sample in pair}
    alone = [
        Skipped(dataset=sample.dataset, image=sample.name, reason="it has no usable partner")
        for sample in dataset.samples
        if sample.name not in paired
    ]
    log_skipped(alone)
    sheets, chosen = _sheets(root), found[:limit]
    partners = {
        gray.name: Partner(patched, None if (sheet := sheets.get(patched.path)) == patched.truth else sheet)
        for gray, patched in chosen
    }
    if unlabelled := sum(partner.sheet is None for partner in partners.values()):
        log.info(
            "%d photograph(s) have no '%s' box; the patch is taken to be central.", unlabelled, SHEET_CLASS
        )
    content = [
        (a.name, a.sha256, a.truth, a.group, b.sha256, b.truth, partners[a.name].sheet) for a, b in chosen
    ]
    changes = {"selected": len(chosen), "sha256": fingerprint(content)}
    info = dataset.info.model_copy(update={**changes, "unreadable": dataset.info.unreadable + len(alone)})
    return Dataset(info, [gray for gray, _ in chosen], dataset.skipped + alone), partners


def _by_name(samples: list[Sample]) -> Iterator[tuple[Sample, Sample]]:
    """Names that differ in the word gray or patch alone, in a folder or in the file's name."""
    roles: dict[str, dict[bool, Sample]] = {}
    for sample in samples:
        name = fold(str(Path(sample.name).with_suffix("")))
        if words := _ROLE.findall(name):
            pair, is_patch = roles.setdefault(_ROLE.sub("*", name), {}), words[-1] == "patch"
            if is_patch in pair:
                raise InputError(
                    f"{sample.path} and {pair[is_patch].path} have the same part in a pair. Remove one."
                )
            pair[is_patch] = sample
    return ((pair[False], pair[True]) for pair in roles.values() if len(pair) == 2)


def _listed(listing: Path, samples: list[Sample]) -> Iterator[tuple[Sample, Sample]]:
    used: set[str] = set()
    for where, cells in read_rows(listing, ("gray", "patch"), {"grey": "gray"}, allow_more_cells=True):
        names = cells["gray"], cells["patch"]
        matches = [[s for s in samples if _is_named(s, name)] for name in names]
        for name, found in zip(names, matches, strict=True):
            if len(found) > 1:
                raise InputError(f"{where}: several photographs are called {name}. Add its folder.")
            if found and found[0].name in used:
                raise InputError(f"{where}: {name} is in a pair already. Use each photograph once.")
            if not found:
                log.warning("%s: '%s' is not a labelled photograph with one person.", where, name)
            used.update(sample.name for sample in found)
        if all(matches):
            yield matches[0][0], matches[1][0]


def _is_named(sample: Sample, name: str) -> bool:
    return fold(sample.path.as_posix()).endswith("/" + fold(name.replace("\\", "/")).removeprefix("./"))


def _sheets(root: Path) -> dict[Path, Box]:
    """Labels without that class give the people's boxes again, or nothing."""
    try:
        with silenced():
            (dataset,) = load_datasets(root, "all", choice=SHEET_CLASS, allow_empty=True)
    except InputError:
        return {}
    return {sample.path: sample.truth for sample in dataset.samples}
