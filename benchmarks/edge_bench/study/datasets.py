"""Finds a study's datasets by name or path, and hashes each selection once."""

from functools import cache
from pathlib import Path

from edge_bench.data.catalogue import SOURCES
from edge_bench.study.document import Document, Place
from edge_bench.study.parts import Images
from edge_bench.study.schema import DatasetEntry
from edge_runner.core import (
    MAX_SMALL_FILE_BYTES,
    InputError,
    Split,
    check_file,
    store_home,
    stored_datasets,
    unknown_name,
)
from edge_runner.datasets import SAMPLE_PHOTOGRAPHS, DatasetInfo, load_datasets, write_sample_photographs


class DatasetResolver:
    def __init__(self, document: Document) -> None:
        self._document = document
        exclude = document.content.exclude
        self._exclude = None if exclude is None else document.beside(exclude)
        if self._exclude:
            with document.at("exclude"):
                check_file(self._exclude, MAX_SMALL_FILE_BYTES)
        self._missing: dict[str, Place] = {}
        self._info = cache(self._load)

    def find(self, place: Place, data: str) -> Path:
        """What lies beside the study file comes before the store's dataset of that name."""
        beside = self._document.beside(data)
        if beside.exists():
            return beside
        name = data.lower()
        if name == SAMPLE_PHOTOGRAPHS:
            return write_sample_photographs()
        stored = {path.name.lower(): path for path in stored_datasets() if path.exists()}
        if name in stored:
            return stored[name]
        if name in SOURCES:
            self._missing.setdefault(name, place)
            return store_home() / "data" / name
        if beside.name != data or beside.suffix:
            cure = "Paths start from the study file's folder."
            raise self._document.refusal(place, f"The dataset {beside} does not exist. {cure}")
        known = dict.fromkeys([*SOURCES, *stored, SAMPLE_PHOTOGRAPHS])
        raise self._document.refusal(place, unknown_name("dataset", data, known, ", or give a path"))

    def select(self, place: Place, entry: DatasetEntry, *, may_be_empty: bool = False) -> Images:
        path = self.find(place, entry.data)
        with self._document.at(*place):
            info = self._info(path, entry.split, entry.limit, may_be_empty) if path.exists() else None
        options = {"split": entry.split, "limit": entry.limit, "exclude": self._exclude}
        return Images(entry.name or path.name, path, options, info)

    def missing(self) -> InputError | None:
        if not self._missing:
            return None
        commands = "".join(f"\n  edge-bench data {name}" for name in self._missing)
        message = f"The store lacks {', '.join(self._missing)}. Get each with:{commands}"
        return self._document.refusal(next(iter(self._missing.values())), message)

    def _load(self, path: Path, split: Split, limit: int | None, may_be_empty: bool) -> DatasetInfo:
        person = self._document.content.person_class
        return load_datasets(
            path, split, limit=limit, exclude=self._exclude, choice=person, allow_empty=may_be_empty
        )[0].info
