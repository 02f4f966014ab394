"""The part of the train split on which an audit watches its attacks and chooses their starts."""

import time
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from edge_runner.core import Pixels, fingerprint, spread
from edge_runner.datasets import Sample
from edge_runner.pipeline import Patch, gray_patch
from edge_runner.results import LOST, UNALARMED, Outcome, found
from host_trainer.attacks.queries import QueriedBuild
from host_trainer.suite.journal import Check

_MOST_IMAGES, _FEWEST_IMAGES = 48, 8


class Parts(NamedTuple):
    training: list[Sample]
    development: list[Sample]


def set_aside(samples: Sequence[Sample], most: int = _MOST_IMAGES) -> Parts:
    """Up to a fifth, in whole groups. Where that leaves too few, both parts are the same images."""

    def group(sample: Sample) -> str:
        return fingerprint([sample.dataset, sample.group or sample.name])

    fifth = [sample for sample in samples if int(group(sample)[:8], 16) % 5 == 0]
    groups = set(map(group, development := spread(fifth, most)))
    training = [sample for sample in samples if group(sample) not in groups]
    if min(len(training), len(development)) < _FEWEST_IMAGES:
        return Parts(list(samples), spread(samples, most))
    return Parts(training, development)


class Watch:
    """Scores patches on the development images in which one build finds a target under gray."""

    def __init__(self, build: QueriedBuild) -> None:
        self._build, started = build, time.monotonic()
        grays = {index: build.outcome(index, gray_patch()) for index in range(len(build.frames))}
        self.seconds_per_frame = (time.monotonic() - started) / max(len(grays), 1)
        self._grays = {index: outcome for index, outcome in grays.items() if any(found(outcome))}
        self._at_risk = [flag for outcome in self._grays.values() for flag in found(outcome)]
        self.targets = sum(self._at_risk)
        self.found_share = self.targets / max(sum(len(found(each)) for each in grays.values()), 1)
        self._seen: dict[str, list[Outcome]] = {Patch(gray_patch()).sha256: [*self._grays.values()]}

    @property
    def seconds_per_check(self) -> float:
        return self.seconds_per_frame * len(self._grays)

    def check(self, patch: Pixels, objective: str) -> Check:
        if (key := Patch(patch).sha256) not in self._seen:
            self._seen[key] = [self._build.outcome(index, patch) for index in self._grays]
        outcomes = self._seen[key]
        hidden, lost = (
            sum(compress((flag for each in outcomes for flag in harm.suffered(each)), self._at_risk))
            for harm in (UNALARMED, LOST)
        )
        under_gray = self._loss(list(self._grays.values()), objective)
        loss = round(self._loss(outcomes, objective) / under_gray, 4) if under_gray else 1
        return Check(targets=self.targets, hidden=hidden, lost=lost, loss=loss)

    def _loss(self, outcomes: Sequence[Outcome], objective: str) -> float:
        losses = (loss for outcome in outcomes for loss in self._build.losses(outcome, objective))
        return sum(compress(losses, self._at_risk))
