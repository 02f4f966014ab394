"""The audit's suite of attacks, and how a budget is shared among them."""

from typing import TYPE_CHECKING

from edge_runner.startup import lazy_exports

if TYPE_CHECKING:
    from .budget import AuditBudget, parse_budget
    from .journal import JOURNAL, PATCHES, SUITE, AttackLog, Journal, claim_journal, read_journal
    from .rematch import Rematch
    from .running import run_suite
else:
    __getattr__ = lazy_exports(__name__)
