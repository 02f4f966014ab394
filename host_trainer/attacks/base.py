"""The contract that every attack on a patch keeps. It asks for no gradient, and loads no torch."""

from typing import Any, Protocol

from edge_runner.core import Pixels
from edge_runner.models import Floats


class Resumable(Protocol):
    steps: int

    def state(self) -> dict[str, Floats]:
        """All that a checkpoint needs besides `steps`, under the same names at every step."""

    def restore(self, arrays: dict[str, Floats], steps: int) -> None: ...


class Attack(Resumable, Protocol):
    """Proposes a patch, one step at a time. The training loop holds the budget and grades the patch."""

    images: int
    """Those that it learns from."""
    device: str
    steps_per_epoch: int
    steps_between_checks: int
    """How often to call `checked_loss`, which makes the host wait for a GPU."""

    @property
    def image_passes(self) -> int:
        """How many images the models have been shown so far."""

    def step(self) -> None: ...

    def proposal(self) -> Pixels:
        """The patch that would be saved now."""

    def position(self, total_steps: int) -> str:
        """How far it has come, in its own terms."""

    def details(self) -> dict[str, Any]:
        """What the patch's provenance says of it besides the recipe."""

    def checked_loss(self) -> float:
        """The epoch's mean loss so far. It raises if a step went wrong."""
