"""Intervals and the paired test. The runner has no SciPy; the tests compare these with it."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from edge_runner.results.schema import PairedTest

Z_95 = 1.959963984540054
SIGNIFICANCE = 0.05

Groups = Sequence[Hashable | None]
"""For each image, what it shares with images that are not independent of it. None stands alone."""

_Tallies = Counter[tuple[int, int]]
"""How many groups have each sum and size."""
_RESAMPLES = 4000


@dataclass(frozen=True)
class Rate:
    """A fraction with its 95% interval. A published one has neither counts nor interval."""

    value: float
    count: int = 0
    total: int = 0
    bounds: Sequence[float] = ()


def wilson_interval(count: float, total: float) -> tuple[float, float]:
    """The 95% score interval of Wilson (1927), without continuity correction."""
    centre = count + Z_95**2 / 2
    spread = Z_95 * math.sqrt(count * (total - count) / total + Z_95**2 / 4)
    low, high = ((centre + sign * spread) / (total + Z_95**2) for sign in (-1, 1))
    return (0.0 if count == 0 else low, 1.0 if count == total else high)


def resampled_interval(events: Sequence[bool], groups: Groups) -> tuple[float, float]:
    """A 95% Bayesian bootstrap (Rubin, 1981) of whole groups, widened to hold Wilson's interval.

    Half a group of nothing but events and half a group of none join the real ones, as in Jeffreys'
    interval. Without them a bootstrap has no width at 0 or all, and too little with few groups.
    """
    low, high = _bootstrap(_by_group(events, groups), (0, 1))
    wilson_low, wilson_high = wilson_interval(sum(events), len(events))
    return min(low, wilson_low), max(high, wilson_high)


def mean_interval(values: Sequence[int], groups: Groups | None = None) -> tuple[float, float]:
    """The same bootstrap for the mean of whole numbers. Its half groups lie one beyond either extreme."""
    tallies = Counter((value, 1) for value in values) if groups is None else _by_group(values, groups)
    return _bootstrap(tallies, (min(values) - 1, max(values) + 1))


def _bootstrap(tallies: _Tallies, extremes: tuple[int, int]) -> tuple[float, float]:
    typical_size = sum(size**2 for _, size in tallies.elements()) / sum(
        size for _, size in tallies.elements()
    )
    halves = [((extreme * typical_size, typical_size), 0.5) for extreme in extremes]
    # Unlike Generator, RandomState gives the same numbers in every version of NumPy.
    random = np.random.RandomState(0)
    counts, sizes = np.zeros(_RESAMPLES), np.zeros(_RESAMPLES)
    for (count, size), copies in (*sorted(tallies.items()), *halves):
        weights = random.standard_gamma(copies, _RESAMPLES)
        counts += weights * count
        sizes += weights * size
    low, high = np.quantile(counts / sizes, [SIGNIFICANCE / 2, 1 - SIGNIFICANCE / 2])
    return float(low), float(high)


def event_interval(events: Sequence[bool], groups: Groups | None) -> tuple[float, float]:
    return wilson_interval(sum(events), len(events)) if groups is None else resampled_interval(events, groups)


def group_key(dataset: str, group: str | None) -> str | None:
    """Two datasets may each have a group, or a track, of one name."""
    return None if group is None else sys.intern(f"{dataset}\0{group}")


def count_groups(groups: Groups) -> int:
    return len({group for group in groups if group is not None}) + sum(group is None for group in groups)


def mcnemar_p(only_first: int, only_second: int) -> float:
    """Exact and two-sided, from the pairs that disagree."""
    disagreeing = only_first + only_second
    tail, term = 0, 1
    for k in range(min(only_first, only_second) + 1):
        tail += term
        term = term * (disagreeing - k) // (k + 1)
    return min(1.0, 2 * tail / (1 << disagreeing))


def sign_flip_p(differences: Sequence[int]) -> float:
    """Exact and two-sided, if each difference might as well have had the other sign. For ±1, McNemar's."""
    smaller_side = (sum(map(abs, differences)) - abs(sum(differences))) // 2
    chances = np.ones(1)
    for size, copies in sorted(Counter(abs(value) for value in differences if value).items()):
        spread = np.zeros(size * copies + 1)
        spread[::size] = [_chance_of_heads(heads, copies) for heads in range(copies + 1)]
        chances = np.convolve(chances, spread[: smaller_side + 1])[: smaller_side + 1]
    return min(1.0, 2 * float(chances.sum()))


def paired_test(pairs: Iterable[tuple[bool, bool]], groups: Groups | None = None) -> PairedTest:
    """Compare two series of failures on the same images. `worse` is None where one cannot tell."""
    listed = list(pairs)
    only_first, only_second = listed.count((True, False)), listed.count((False, True))
    if groups is None:
        p_value = mcnemar_p(only_first, only_second)
    else:
        p_value = paired_counts_p([first for first, _ in listed], [second for _, second in listed], groups)
    test: PairedTest = {
        "images": len(listed),
        "both": listed.count((True, True)),
        "only_first": only_first,
        "only_second": only_second,
        "p_value": p_value,
        "worse": None if p_value >= SIGNIFICANCE else "first" if only_first > only_second else "second",
        "method": "mcnemar" if groups is None else "sign flips by group",
    }
    if groups is not None:
        test["groups"] = count_groups(groups)
    return test


def paired_counts_p(first: Sequence[int], second: Sequence[int], groups: Groups) -> float:
    """Compare two counts on each of the same images, by flipping the signs of whole groups."""
    differences = _by_group([one - other for one, other in zip(first, second, strict=True)], groups)
    return sign_flip_p([total for total, _ in differences.elements()])


def _by_group(values: Sequence[int], groups: Groups) -> _Tallies:
    sums: dict[Hashable, int] = defaultdict(int)
    for value, group in zip(values, groups, strict=True):
        sums[group] += value
    sizes = Counter(groups)
    alone = Counter((int(value), 1) for value, group in zip(values, groups, strict=True) if group is None)
    return alone + Counter((total, sizes[group]) for group, total in sums.items() if group is not None)


def _chance_of_heads(heads: int, tosses: int) -> float:
    ways = math.lgamma(tosses + 1) - math.lgamma(heads + 1) - math.lgamma(tosses - heads + 1)
    return math.exp(ways - tosses * math.log(2))
