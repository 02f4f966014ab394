"""Remedies: a detector that is fine-tuned against patches, and a guard that finds them."""

from typing import TYPE_CHECKING

from edge_runner.startup import lazy_exports

if TYPE_CHECKING:
    from .job import RemedyJob, remedy_path
    from .running import train_remedy
else:
    __getattr__ = lazy_exports(__name__)
