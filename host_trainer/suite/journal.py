"""audit.json: what an audit has tried so far, and how each attack has fared on the development images."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict

from edge_runner.core import (
    Data,
    InputError,
    OtherResultsError,
    Stored,
    differing_keys,
    parse_stored,
    read_text,
    write_atomically,
)
from edge_runner.results import PLAN, Progress
from host_trainer.suite.budget import AuditBudget
from host_trainer.training.checkpoint import checkpoint_path

SUITE = 1
"""Raise it when the attacks, the ready patches or the sharing of the budget change."""
JOURNAL = "audit.json"
PATCHES = "patches"

Method = Literal["hide", "decoy", "search"]

_CURE = "Choose another --out, or pass --overwrite to start again."
# Doubling the length of an attack that has levelled off removes less than this share of the loss under gray.
_NOTABLE_GAIN = 0.02
# An attack can lie flat for this long before it takes hold.
_FEWEST_PASSES: dict[Method, int] = {"hide": 1000, "decoy": 500, "search": 5000}


class Check(Data):
    """One look at the development images. Passes and seconds are the attack's own, in all."""

    passes: int = 0
    seconds: float = 0
    targets: int
    hidden: int
    """Behind a guard, without an alarm."""
    lost: int
    loss: float
    """As a share of that under gray."""


class AttackLog(Data):
    build: str
    method: Method
    file: str
    is_warm: bool = False
    """Whether it starts from a patch that was made before the remedy."""
    start: str | None = None
    """What it began from: a patch's file name, or words."""
    checks: list[Check] = []
    """The first is of its start."""

    @property
    def passes(self) -> int:
        return self.checks[-1].passes if self.checks else 0

    @property
    def halfway(self) -> Check:
        """The last check within the first half of its passes."""
        return [check for check in self.checks if check.passes <= self.passes / 2][-1]

    @property
    def recent_gain(self) -> float:
        return self.halfway.loss - self.checks[-1].loss

    @property
    def progress(self) -> Progress:
        last = self.checks[-1]
        if self.method != "decoy" and self.halfway.hidden == last.hidden == last.targets:
            return "levelled off"
        if self.passes < _FEWEST_PASSES[self.method]:
            return "too short to tell"
        return "still gaining" if self.recent_gain > _NOTABLE_GAIN else "levelled off"

    @property
    def seconds_for_a_firmer_answer(self) -> float:
        """To double its length, or reach one at which its progress can be told."""
        more_passes = max(self.passes, 2 * _FEWEST_PASSES[self.method] - self.passes)
        return more_passes * self.checks[-1].seconds / max(self.passes, 1)


class Journal(Stored):
    model_config = ConfigDict(frozen=False)

    suite: int = SUITE
    inputs: dict[str, Any]
    seconds: float = 0
    """Of all commands so far, up to the last check."""
    spent: AuditBudget | None = None
    """Set once the attacks have used it up."""
    training_images: int = 0
    development_images: int = 0
    develops_on_training_images: bool = False
    attacks: list[AttackLog] = []
    left_out: dict[str, str] = {}
    """The attacks that could not be run, with the reason."""

    def save(self, folder: Path) -> None:
        write_atomically(folder / JOURNAL, self.model_dump_json(indent=2) + "\n")


def claim_journal(folder: Path, inputs: dict[str, Any], overwrite: bool) -> Journal:
    """Start an audit here or go on with the same one. Other work goes only when asked."""
    if overwrite:
        with suppress(InputError):
            _remove_patches(folder, read_journal(folder))
    elif (folder / JOURNAL).exists():
        journal = read_journal(folder)
        if journal.suite != SUITE:
            cause = f"{folder} holds an audit by suite {journal.suite}, and this release has suite {SUITE}."
            raise OtherResultsError(cause, _CURE)
        if changed := differing_keys(journal.inputs, inputs):
            cause = f"{folder} holds an audit with other inputs (what differs: {', '.join(changed)})."
            raise OtherResultsError(cause, _CURE)
        return journal
    elif found := [name for name in (PLAN, PATCHES) if (folder / name).exists()]:
        raise OtherResultsError(f"{folder} already has {found[0]}, which no audit made.", _CURE)
    journal = Journal(inputs=inputs)
    journal.save(folder)
    return journal


def read_journal(folder: Path) -> Journal:
    path = folder / JOURNAL
    return parse_stored(Journal, read_text(path), str(path), _CURE, option="--overwrite")


def _remove_patches(folder: Path, journal: Journal) -> None:
    for attack in journal.attacks:
        path = folder / PATCHES / Path(attack.file).name
        for each in (path, checkpoint_path(path)):
            each.unlink(missing_ok=True)
