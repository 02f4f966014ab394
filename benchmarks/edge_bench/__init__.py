"""Everything around training, exporting and measuring.

The names in `__all__` are the public interface; submodules are internal.
"""

from typing import TYPE_CHECKING

from edge_runner.startup import lazy_exports

if TYPE_CHECKING:
    from .audit.run import audit_model
    from .data.get import get_dataset
    from .data.sheet import contact_sheet
    from .demo import run_demo
    from .gate.decision import gate_runs
    from .harden.run import harden_model
    from .judge.run import judge_images
    from .pack import pack_bundle
    from .printing.document import print_patch
    from .report.build import build_report
    from .study.run import run_study
else:
    __getattr__ = lazy_exports(__name__)

__all__ = [
    "audit_model",
    "build_report",
    "contact_sheet",
    "gate_runs",
    "get_dataset",
    "harden_model",
    "judge_images",
    "pack_bundle",
    "print_patch",
    "run_demo",
    "run_study",
]
