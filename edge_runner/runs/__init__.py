"""Prepares a run and takes each build through its frames."""

from typing import TYPE_CHECKING

from edge_runner.startup import lazy_exports

if TYPE_CHECKING:
    from .execution import ThisMachine
    from .job import PatchJob, check_thresholds
    from .labelling import check_all_are_used, hand_over_labels, selection_for
    from .preparation import prepare_job, source_of
else:
    __getattr__ = lazy_exports(__name__)
