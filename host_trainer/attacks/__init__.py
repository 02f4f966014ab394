"""How a patch is proposed: objectives, gradients and update rules."""

from typing import TYPE_CHECKING

from edge_runner.startup import lazy_exports

if TYPE_CHECKING:
    from .ranks import these_ranks
    from .recipe import DEFAULT_EPOCHS, PAPER, Budget, Recipe, make_budget, make_recipe
else:
    __getattr__ = lazy_exports(__name__)
