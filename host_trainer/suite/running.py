"""Runs the suite's attacks in turns until the budget is spent. It never sees a held-out image."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from edge_runner.core import EdgePatchError, InputError, OtherResultsError, log, make_folder, progress, slug
from edge_runner.datasets import Dataset
from edge_runner.loading import Source
from edge_runner.pipeline import load_patches, ready_patches
from edge_runner.runs import PatchJob
from edge_runner.runtimes import ComputeDevice
from host_trainer.attacks.base import Attack
from host_trainer.pipeline.frames import FrameBank, FrameStorage
from host_trainer.suite.allocation import Turn, next_turn
from host_trainer.suite.budget import AuditBudget
from host_trainer.suite.builds import SuiteBuild
from host_trainer.suite.development import set_aside
from host_trainer.suite.journal import PATCHES, SUITE, AttackLog, Journal, Method
from host_trainer.suite.rematch import Rematch
from host_trainer.suite.starting import offered_starts, open_attack, suite_recipe, with_start
from host_trainer.training.job import Job, check_has_frames
from host_trainer.training.loop import SECONDS_BETWEEN_CHECKPOINTS

_METHODS: tuple[Method, ...] = ("hide", "decoy", "search")
_CONTROLS = 3
# Starting a build's process, checking it, and its part of the report.
_SECONDS_AROUND_A_BUILD = 5
_CHECKS_IN_A_TURN = 8


def run_suite(
    source: Source,
    measured: PatchJob,
    training: list[Dataset],
    compute: ComputeDevice,
    budget: AuditBudget,
    journal: Journal,
    folder: Path,
    started: float,
    rematch: Rematch | None = None,
) -> list[Path]:
    """Attacks the builds of `measured`, and gives the patches to measure. `started` is the command's."""
    make_folder(folder / PATCHES)
    known = rematch.copy_patches(folder / PATCHES) if rematch else []
    if not (spent := journal.spent) or spent.unit != budget.unit or spent.amount < budget.amount:
        with ExitStack() as opened:
            _Suite(
                source, measured, training, compute, budget, journal, folder, started, opened, rematch, known
            ).run()
    made = [folder / PATCHES / attack.file for attack in journal.attacks if attack.passes]
    return [*made, *known, *ready_patches(source.model)]


@dataclass
class _Suite:
    source: Source
    measured: PatchJob
    training: list[Dataset]
    compute: ComputeDevice
    budget: AuditBudget
    journal: Journal
    folder: Path
    started: float
    opened: ExitStack
    rematch: Rematch | None
    known: list[Path]
    _builds: dict[str, SuiteBuild] = field(default_factory=dict)
    _attacks: dict[str, tuple[Job, Attack]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.started -= self.journal.seconds
        self._ready = load_patches(ready_patches(self.source.model))
        self._is_timed = self.budget.unit == "seconds"

    def run(self) -> None:
        self._open_builds()
        journal, total = self.journal, self._total()
        with progress(f"Attacking, {self.budget.unit}", math.ceil(total)) as advance:
            while turn := self._next_turn(total):
                with self._or_left_out(journal.attacks[turn.attack]):
                    for _ in self._take(turn):
                        advance(min(int(self._used()), math.ceil(total) - 1), self._remark(turn, total))
            advance(math.ceil(total), "")
        journal.spent = self.budget
        self._save_journal()

    def _next_turn(self, total: float) -> Turn | None:
        attacks, left = self.journal.attacks, total - self._used()
        if self.rematch and (owed := self.rematch.owed_turn(attacks)):
            return owed
        if not attacks or (left <= 0 and all(attack.passes for attack in attacks)):
            return None
        turn = next_turn(attacks, total, self._is_timed)
        return turn._replace(amount=self._fitted(turn, left))

    def _open_builds(self) -> None:
        model, journal = self.source.model, self.journal
        parts = set_aside([sample for dataset in self.training for sample in dataset.samples])
        storage, recipe = FrameStorage(folder=self.folder), suite_recipe("search", self.measured.spec)
        banks = [FrameBank(part, model.frame_size, recipe.resize, storage, model.pad) for part in parts]
        check_has_frames(banks[0])
        journal.training_images, journal.development_images = map(len, banks)
        journal.develops_on_training_images = parts.development[0] in parts.training
        self._builds = {
            label: SuiteBuild(self.source, build, self.compute, banks[0], banks[1], recipe, self.opened)
            for label, build in self.measured.builds.items()
            if not build.manifest.is_broken
        }
        begun = {attack.file: attack for attack in journal.attacks if attack.checks}
        names = _file_names(list(self.measured.builds))
        journal.left_out = {}
        planned = [
            AttackLog(build=label, method=method, file=f"{method}-{names[label]}.png")
            for method in _METHODS
            for label in self._builds
            if not (method == "decoy" and model.is_presence)
        ]
        planned = self.rematch.with_warm_start(planned) if self.rematch else planned
        journal.attacks = [begun.get(attack.file, attack) for attack in planned]
        for attack in list(journal.attacks):
            with self._or_left_out(attack):
                self._prepare(attack)

    def _prepare(self, attack: AttackLog) -> None:
        """Finds out at once what cannot run, and gives the user a first figure."""
        build = self._builds[attack.build]
        if not build.watch.targets:
            model = self.source.model
            raise InputError(f"The build finds no {model.class_name} under gray in the development images.")
        if attack.method != "search":
            _ = build.differentiable
            return
        check = build.watch.check(self._ready[best := build.best_of(self._ready, "hide")].pixels, "hide")
        log.info(
            "On %s, the ready patch %s hides %d of %d targets in the development images.",
            *(attack.build, best, check.hidden, check.targets),
        )

    @contextmanager
    def _or_left_out(self, attack: AttackLog) -> Iterator[None]:
        """An attack that cannot start is named in the results. One that fails later stops the audit."""
        try:
            yield
        except EdgePatchError as error:
            current = [each for each in self.journal.attacks if each.file == attack.file]
            if isinstance(error, OtherResultsError) or any(each.passes for each in current):
                raise
            name = f"{attack.method} on {attack.build}"
            log.warning("The attack %s is left out. %s", name, error)
            self.journal.left_out[name] = str(error)
            self.journal.attacks = [each for each in self.journal.attacks if each not in current]

    def _total(self) -> float:
        """The part of the budget that measuring leaves."""
        if not self._is_timed:
            return self.budget.amount
        attacks, images = self.journal.attacks, len(self.measured.samples)
        frames = images * (_CONTROLS + len(self._ready) + len(attacks)) + len(self.measured.negatives)
        watches = [self._builds[attack.build].watch for attack in attacks if attack.method == "search"]
        measuring = sum(frames * watch.seconds_per_frame + _SECONDS_AROUND_A_BUILD for watch in watches)
        if measuring > self.budget.amount / 2:
            log.warning(
                "Measuring %d held-out images will take about %s, so the audit will overrun %s to leave half "
                "of that for its attacks. Give a larger budget, or fewer images with --limit.",
                *(images, _in_minutes(measuring), self.budget),
            )
        return max(self.budget.amount - measuring, self.budget.amount / 2)

    def _used(self) -> float:
        if self._is_timed:
            return time.monotonic() - self.started
        running = {file: attack.image_passes for file, (_, attack) in self._attacks.items()}
        return sum(running.get(attack.file, attack.passes) for attack in self.journal.attacks)

    def _fitted(self, turn: Turn, left: float) -> float:
        """Long enough that checks take little of the time, and short enough to leave the others a turn."""
        attacks = self.journal.attacks
        waiting = sum(not each.passes for index, each in enumerate(attacks) if index != turn.attack)
        check = self._builds[attacks[turn.attack].build].watch.seconds_per_check * self._is_timed
        return min(max(turn.amount, _CHECKS_IN_A_TURN * check), left / (1 + waiting) - check)

    def _take(self, turn: Turn) -> Iterator[None]:
        """Yields after each step."""
        if self.journal.attacks[turn.attack].file not in self._attacks:
            self._open(turn.attack)
        entry = self.journal.attacks[turn.attack]
        (job, attack), watch = self._attacks[entry.file], self._builds[entry.build].watch
        began = saved = time.monotonic()
        while attack.image_passes == entry.passes or (
            (time.monotonic() - began if self._is_timed else attack.image_passes - entry.passes) < turn.amount
        ):
            attack.step()
            if time.monotonic() - saved > SECONDS_BETWEEN_CHECKPOINTS:
                self._save_checkpoint(job, attack)
                saved = time.monotonic()
            yield
        self._save_checkpoint(job, attack)
        check = watch.check(attack.proposal(), job.recipe.objective)
        seconds = round(entry.checks[-1].seconds + time.monotonic() - began, 1)
        check = check.model_copy(update={"passes": attack.image_passes, "seconds": seconds})
        entry = self.journal.attacks[turn.attack] = entry.model_copy(
            update={"checks": [*entry.checks, check]}
        )
        samples = [sample for dataset in self.training for sample in dataset.samples]
        job.save_patch(attack, samples, {}, suite=SUITE, start=entry.start, progress=entry.progress)
        self._save_journal()

    def _open(self, index: int) -> None:
        entry, folder = self.journal.attacks[index], self.folder / PATCHES
        build = self._builds[entry.build]
        undefended = self.rematch and self.rematch.undefended
        known = [undefended] if entry.is_warm and undefended else self.known
        offered = offered_starts(entry, self.journal.attacks, folder, known, self.source.model)
        if not entry.checks:
            entry = self.journal.attacks[index] = with_start(entry, build, offered)
        self._attacks[entry.file] = open_attack(
            entry, build, offered, self.measured.spec, self.training, folder
        )

    def _remark(self, turn: Turn, total: float) -> str:
        attack, used = self.journal.attacks[turn.attack], self._used()
        elapsed, check = time.monotonic() - self.started, attack.checks[-1]
        left = self.budget.amount - elapsed if self._is_timed else elapsed * (total - used) / max(used, 1)
        hidden = f"{check.hidden}/{check.targets} hidden in development images"
        return f"{attack.method} on {attack.build}, {hidden}, about {_in_minutes(left)} left"

    def _save_checkpoint(self, job: Job, attack: Attack) -> None:
        attack.checked_loss()
        job.save_checkpoint(attack)
        self._save_journal()

    def _save_journal(self) -> None:
        self.journal.seconds = round(time.monotonic() - self.started, 1)
        self.journal.save(self.folder)


def _file_names(labels: Sequence[str]) -> dict[str, str]:
    """A label is a precision, or a folder where two builds share that."""
    names = [slug(Path(label).name) for label in labels]
    return {
        label: name if names.count(name) == 1 else f"{name}-{number}"
        for number, (label, name) in enumerate(zip(labels, names, strict=True), start=1)
    }


def _in_minutes(seconds: float) -> str:
    return f"{max(1, round(seconds / 60))} min"
