"""The remedies that are compared, and an audit of each that knows it."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from shlex import quote
from typing import Any, NamedTuple

from edge_bench.audit.run import run_audit
from edge_bench.harden.original import as_model
from edge_runner.core import SCORE_FLOOR, InputError, OtherResultsError, log
from edge_runner.models import Remedy, RemedyKind, read_outline, remedy_in
from host_trainer.hardening import RemedyJob, remedy_path
from host_trainer.suite import JOURNAL, AuditBudget, Rematch, read_journal

AUDITS = "audits"
FINE_TUNED, GUARDED, BOTH = "fine-tuned", "guard", "fine-tuned-guard"


class Option(NamedTuple):
    name: str
    """Of its audit's folder."""
    title: str
    changes: Mapping[str, Any] = {}
    """To the arguments of the original's audit."""

    @property
    def usage(self) -> str:
        return " ".join(f"--{name} {quote(str(value))}" for name, value in self.changes.items())


ORIGINAL = Option("original", "The original")


def stored_remedy(job: RemedyJob, kind: RemedyKind) -> Remedy | None:
    """The one in the job's folder, if it was made for the job's model."""
    path = remedy_path(job.folder, kind)
    remedy = remedy_in(read_outline(path), path) if path.is_file() else None
    if remedy and remedy.source_sha256 != job.source_sha256:
        log.warning("%s was made for another model, %s, so it is not compared.", path, remedy.model)
        return None
    return remedy


def remedies_for(job: RemedyJob) -> Iterator[Option]:
    """Half of γ is fixed in advance, since the held-out images must not choose it."""
    own = job.source.as_given
    floor = own.head.score_floor if own and own.manifest.head else SCORE_FLOOR
    gamma = job.spec.thresholds.gamma or job.source.model.threshold
    if job.source.model.kind != "vlm" and gamma and (lower := max(gamma / 2, floor)) < gamma:
        yield Option("lower-gamma", f"A lower γ, {lower:g}", {"gamma": lower})
    yield Option("lgs", "LGS", {"defence": "lgs"})
    guarded = {"defence": f"guard:{remedy_path(job.folder, 'guard')}"} if stored_remedy(job, "guard") else {}
    if guarded:
        yield Option(GUARDED, "The guard", guarded)
    if stored_remedy(job, "model"):
        hardened = {"model": as_model(remedy_path(job.folder, "model"), job.source)}
        yield Option(FINE_TUNED, "The fine-tuned model", hardened)
        if guarded:
            yield Option(BOTH, "The fine-tuned model behind the guard", hardened | guarded)


def remove_audits_of(job: RemedyJob) -> None:
    """Once its file has changed, or the gate would pass weights that are gone."""
    for name in (GUARDED if job.kind == "guard" else FINE_TUNED, BOTH):
        if ((folder := job.folder / AUDITS / name) / JOURNAL).exists():
            log.info("Removing %s, which is of an earlier %s.", folder, job.path.name)
            shutil.rmtree(folder)


def at_least_as_before(budget: AuditBudget, folder: Path) -> AuditBudget:
    """A second remedy in one folder meets the audit that the first did."""
    with suppress(InputError):
        spent = read_journal(folder / AUDITS / ORIGINAL.name).spent
        if spent and (spent.unit != budget.unit or spent.amount > budget.amount):
            return spent
    return budget


def audit_each(given: Mapping[str, Any], remedies: list[Option], budget: AuditBudget, folder: Path) -> None:
    """`given` holds the arguments of `harden_model`. No attack shares its seed with the training's."""

    def audit(option: Option, rematch: Rematch | None, overwrite: bool) -> None:
        own = {"out": folder / AUDITS / option.name, "seed": given["seed"] + 1, "overwrite": overwrite}
        if rematch and "defence" in option.changes:
            bare = FINE_TUNED if option.name == BOTH else ORIGINAL.name
            rematch = rematch.with_undefended(folder / AUDITS / bare)
        run_audit({**given, **own, **option.changes}, rematch.budget if rematch else budget, rematch)

    rematch = None
    for number, option in enumerate([ORIGINAL, *remedies], start=1):
        log.info("Audit %d of %d: %s.", number, len(remedies) + 1, option.name)
        try:
            audit(option, rematch, overwrite=False)
        except OtherResultsError as error:
            # A remedy's audit goes out of date when the original's is taken further.
            if not (rematch or given["overwrite"]):
                remedy = f"Repeat the earlier options, or move {folder / AUDITS} away. The training is kept."
                raise error.restated(remedy=remedy) from error
            audit(option, rematch, overwrite=True)
        rematch = rematch or Rematch.of(folder / AUDITS / ORIGINAL.name)
