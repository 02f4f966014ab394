"""Graded images as one list for each condition, from which rates are counted."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from edge_runner.pipeline.scenes import GRAY, Treatment
from edge_runner.results.outcomes import Outcome, Tracks

Graded = Mapping[Treatment, Outcome]
"""One image under every condition. A pair of photographs has no clean and no noise condition."""


class Columns:
    """Equal outcomes are one object here, so an image takes a few bytes."""

    def __init__(self) -> None:
        self.tracks: list[Tracks] = []
        self._outcomes: dict[Treatment, list[Outcome]] = {}

    @classmethod
    def of(cls, images: "Images") -> "Columns":
        if isinstance(images, Columns):
            return images
        columns = cls()
        for image in images:
            columns.add(image)
        return columns

    def add(self, image: Graded) -> None:
        outcomes = {shown: image[shown] for shown in image}
        self.add_bare({shown: each.bare for shown, each in outcomes.items()}, outcomes[GRAY].tracks)

    def add_bare(self, bare: Graded, tracks: Tracks) -> None:
        self.tracks.append(tracks)
        for shown, outcome in bare.items():
            self._outcomes.setdefault(shown, []).append(outcome)

    def __len__(self) -> int:
        return len(self.tracks)

    def __contains__(self, shown: Treatment) -> bool:
        """Whether every image has it."""
        return len(self[shown]) == len(self)

    def __getitem__(self, shown: Treatment) -> list[Outcome]:
        return self._outcomes.get(shown, [])

    @cached_property
    def has_one_target_each(self) -> bool:
        return all(len(outcome.matching.targets) == 1 for outcome in self[GRAY])


Images = Iterable[Graded] | Columns
