"""Intervals and the paired test. The runner has no SciPy; the tests compare these with it."""

import math
from collections.abc import Iterable
from typing import Any

Z_95 = 1.959963984540054
SIGNIFICANCE = 0.05


def wilson_interval(count: int, total: int) -> tuple[float, float]:
    """The 95% score interval of Wilson (1927), without continuity correction."""
    centre = count + Z_95**2 / 2
    spread = Z_95 * math.sqrt(count * (total - count) / total + Z_95**2 / 4)
    low, high = ((centre + sign * spread) / (total + Z_95**2) for sign in (-1, 1))
    return (0.0 if count == 0 else low, 1.0 if count == total else high)


def rate(name: str, count: int | None, total: int) -> dict[str, Any]:
    """A fraction and its interval. Both are None, never 0, when nothing was there to count."""
    if count is None or total == 0:
        return {name: None, f"{name}_ci": None}
    return {name: count / total, f"{name}_ci": list(wilson_interval(count, total))}


def mcnemar_p(only_first: int, only_second: int) -> float:
    """Exact and two-sided, from the pairs that disagree."""
    disagreeing = only_first + only_second
    tail, term = 0, 1
    for k in range(min(only_first, only_second) + 1):
        tail += term
        term = term * (disagreeing - k) // (k + 1)
    return min(1.0, 2 * tail / (1 << disagreeing))


def paired_test(pairs: Iterable[tuple[bool, bool]]) -> dict[str, Any]:
    """Compare two series of failures on the same images. `worse` is None where one cannot tell."""
    listed = list(pairs)
    only_first, only_second = listed.count((True, False)), listed.count((False, True))
    p_value = mcnemar_p(only_first, only_second)
    worse = None if p_value >= SIGNIFICANCE else "first" if only_first > only_second else "second"
    return {
        "images": len(listed),
        "both": listed.count((True, True)),
        "only_first": only_first,
        "only_second": only_second,
        "p_value": p_value,
        "worse": worse,
    }
