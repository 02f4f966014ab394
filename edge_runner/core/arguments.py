"""What the Python functions' arguments have in common."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


def as_list(given: object) -> list[Any]:
    """Where a flag may repeat, its argument takes one value or several."""
    if given is None:
        return []
    if isinstance(given, Iterable) and not isinstance(given, str) and not callable(given):
        return list(given)
    return [given]


def spread(items: Sequence[T], most: int) -> list[T]:
    """Up to `most` of them, from all along."""
    count = min(len(items), most)
    return [items[index * len(items) // count] for index in range(count)]
