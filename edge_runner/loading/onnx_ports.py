"""The inputs and outputs that an ONNX file declares."""

from dataclasses import dataclass
from typing import Any

from edge_runner.models.layouts import Axes


@dataclass(frozen=True)
class Port:
    name: str
    type: str
    """Such as float, float16 or uint8."""
    shape: tuple[int | None, ...]
    """None for a side that the file leaves open."""

    @classmethod
    def of(cls, declared: Any) -> "Port":
        """From an entry of a session's inputs or outputs."""
        shape = tuple(side if isinstance(side, int) and side > 0 else None for side in declared.shape)
        return cls(declared.name, declared.type.removeprefix("tensor(").removesuffix(")"), shape)

    def __str__(self) -> str:
        return f"{self.name} {self.type} ({', '.join(str(side or '?') for side in self.shape)})"

    @property
    def possible_axes(self) -> list[Axes]:
        """The ways in which it can be one colour image. A stated 3 outweighs an open side."""
        ways: list[Axes] = ["nchw", "nhwc", "chw", "hwc"]
        ways = [axes for axes in ways if len(axes) == len(self.shape)]
        stated = [axes for axes in ways if self.side(axes, "c") == 3]
        return stated or [axes for axes in ways if self.side(axes, "c") is None]

    def side(self, axes: Axes, letter: str) -> int | None:
        return dict(zip(axes, self.shape, strict=True)).get(letter)


def listed(ports: list[Port]) -> str:
    return ", ".join(map(str, ports)) or "nothing"
