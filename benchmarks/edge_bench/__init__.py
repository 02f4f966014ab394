"""Everything around training, exporting and measuring.

The names in `__all__` are the public interface; submodules are internal.
"""

from typing import TYPE_CHECKING

from edge_runner.startup import lazy_exports

if TYPE_CHECKING:
    from edge_bench.demo import run_demo

__all__ = ["run_demo"]

__getattr__ = lazy_exports(__name__, {"run_demo": "demo"})
