"""The `edge-run` command and its Python functions."""

from typing import TYPE_CHECKING

from edge_runner.startup import lazy_exports

if TYPE_CHECKING:
    from .places import Place, open_place
    from .run import measure
else:
    __getattr__ = lazy_exports(__name__)
