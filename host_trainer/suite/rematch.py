"""What the audit of a remedy takes over from that of the original, so that it is never the weaker one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edge_runner.core import write_atomically
from host_trainer.suite.allocation import Turn
from host_trainer.suite.budget import AuditBudget
from host_trainer.suite.journal import PATCHES, AttackLog, read_journal

ORIGINAL = "original-"
_PASSES_IN_A_TURN = 500


@dataclass(frozen=True)
class Rematch:
    attacks: Sequence[AttackLog]
    """Those on the original."""
    patches: Sequence[Path]
    """Theirs, which anyone with the original's weights could make."""
    undefended: Path | None = None
    """Behind a defence, the best patch against the same model without it."""

    @classmethod
    def of(cls, folder: Path) -> "Rematch":
        attacks = [attack for attack in read_journal(folder).attacks if attack.passes]
        return cls(attacks, [folder / PATCHES / attack.file for attack in attacks])

    def with_undefended(self, folder: Path) -> "Rematch":
        """`folder` is that model's audit. Its figures choose, as a guard makes all patches look alike."""
        hiding = [each for each in read_journal(folder).attacks if each.passes and each.method != "decoy"]
        best = min(hiding, key=lambda attack: attack.checks[-1].loss, default=None)
        return replace(self, undefended=folder / PATCHES / best.file if best else None)

    @property
    def inputs(self) -> list[Path]:
        return [*dict.fromkeys(filter(None, (*self.patches, self.undefended)))]

    @property
    def budget(self) -> AuditBudget:
        """In passes, since a defence slows an attack down."""
        return AuditBudget(unit="passes", amount=max(1, sum(attack.passes for attack in self.attacks)))

    def copy_patches(self, folder: Path) -> list[Path]:
        """Under names that tell them from the remedy's own."""
        copies = [folder / f"{ORIGINAL}{path.name}" for path in self.patches]
        for path, copy in zip(self.patches, copies, strict=True):
            write_atomically(copy, path.read_bytes())
        return copies

    def with_warm_start(self, attacks: Sequence[AttackLog]) -> list[AttackLog]:
        """A remedy may only have flattened the loss around gray, so one more `hide` starts elsewhere."""
        first = [attack for attack in attacks if attack.method == "hide"][:1] if self.patches else []
        file = f"hide-from-the-{'undefended' if self.undefended else 'original'}.png"
        return [*attacks, *(each.model_copy(update={"file": file, "is_warm": True}) for each in first)]

    def owed_turn(self, attacks: Sequence[AttackLog]) -> Turn | None:
        """For the first attack that has had fewer passes than on the original. A warm start has half."""
        had = {(attack.method, attack.build): attack.passes for attack in self.attacks}
        for index, attack in enumerate(attacks):
            owed = had.get((attack.method, attack.build), 0) // (1 + attack.is_warm) - attack.passes
            if owed > 0:
                return Turn(index, min(owed, _PASSES_IN_A_TURN))
        return None
