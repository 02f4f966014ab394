"""Finds a study's datasets by name or path, and hashes each selection once."""

from functools import cache
from pathlib import Path

from edge_bench.data.catalogue import SOURCES
from edge_bench.study.document import Document, Place
from edge_bench.study.models import find_model
from edge_bench.study.parts import Images, Subject
from edge_bench.study.schema import DatasetEntry
from edge_runner.core import (
    MAX_SMALL_FILE_BYTES,
    InputError,
    Split,
    Targets,
    check_file,
    log,
    store_home,
    stored_datasets,
    unknown_name,
)
from edge_runner.datasets import (
    SAMPLE_PHOTOGRAPHS,
    DatasetInfo,
    NoLabelsError,
    load_datasets,
    write_sample_photographs,
)
from edge_runner.runs import selection_for


class DatasetResolver:
    def __init__(self, document: Document, first: Subject, may_label: bool) -> None:
        """One model labels for all, so that they are compared on the same boxes."""
        self._document, file = document, document.content
        labeller = file.labels_from and find_model(document, ("labels_from",), file.labels_from)
        shared = selection_for(
            first.source, {**first.options, "labels_from": labeller, "resize": first.resize}
        )
        self._choice, self._labeller = shared["choice"], shared["labeller"] if may_label else None
        self._is_presence, exclude = first.model.is_presence, document.content.exclude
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
        file, info, labels = self._document.content, None, None
        targets, every = entry.targets or file.targets, entry.every or file.every
        if path.exists():
            with self._document.at(*place):
                info, labels = self._info(path, entry.split, entry.limit, targets, every, may_be_empty)
        options = {
            "split": info.split if info else entry.split,
            "limit": entry.limit,
            "exclude": self._exclude,
            "targets": targets,
            "every": info and info.every_s,
        }
        return Images(
            entry.name or path.name,
            labels or path,
            options,
            self._choice,
            info,
            labels is not None,
            self._is_presence,
        )

    def missing(self) -> InputError | None:
        if not self._missing:
            return None
        commands = "".join(f"\n  edge-bench data {name}" for name in self._missing)
        message = f"The store lacks {', '.join(self._missing)}. Get each with:{commands}"
        return self._document.refusal(next(iter(self._missing.values())), message)

    def _load(
        self,
        path: Path,
        split: Split | None,
        limit: int | None,
        targets: Targets | None,
        every: float | None,
        may_be_empty: bool,
    ) -> tuple[DatasetInfo | None, Path | None]:
        """With the file of labels, if a model had to make one."""
        try:
            first, *others = load_datasets(
                path,
                split,
                limit=limit,
                exclude=self._exclude,
                choice=self._choice,
                targets=targets,
                every=every,
                labeller=self._labeller,
                allow_empty=may_be_empty,
                is_presence=self._is_presence,
            )
        except NoLabelsError:
            log.warning("%s has no labels. A model labels it when the study runs.", path)
            return None, None
        if others:
            raise InputError(f"{path} holds {len(others) + 1} videos.", "List each as a dataset of its own.")
        return first.info, first.model_labels
