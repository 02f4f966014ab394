"""One check of one build, and how many more images an undecided one needs."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

Verdict = Literal["pass", "fail", "undecided"]
EXIT_CODES: dict[Verdict, int] = {"pass": 0, "fail": 1, "undecided": 3}
BEST_FIRST: tuple[Verdict, ...] = ("pass", "undecided", "fail")

MOST_IMAGES = 100_000


@dataclass(frozen=True)
class Check:
    name: str
    verdict: Verdict
    reason: str
    dataset: str | None = None
    patch: str | None = None
    value: float | None = None
    interval: Sequence[float | None] | None = None
    limit: float | None = None
    more_images: int | None = None
    patches: list[str] = field(default_factory=list)
    """Those that `patch` stands for: several, where it is their worst case."""


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=BEST_FIRST.index)


def deciding(checks: Sequence[Check], sign: int = 1) -> Check:
    """Of several checks of one limit, the worst. With `sign` −1 it is the lower value that is worse."""
    return max(checks, key=lambda check: (BEST_FIRST.index(check.verdict), sign * (check.value or 0)))


def at_most(low: float | None, high: float | None, limit: float) -> Verdict:
    """None is a bound that the data cannot give."""
    if high is not None and high <= limit:
        return "pass"
    return "fail" if low is not None and low > limit else "undecided"


def settling(images: int, verdict_at: Callable[[float], Verdict]) -> tuple[int | None, str]:
    """About how many more images decide a check if its rates hold, and that in words.

    `verdict_at` gives the verdict on so many times the images.
    """
    too_few, enough = images, 2 * images
    while verdict_at(enough / images) == "undecided":
        if enough - images >= MOST_IMAGES:
            return None, f"not even {MOST_IMAGES:,} more images would settle it"
        too_few, enough = enough, min(2 * enough, images + MOST_IMAGES)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (
            (middle, enough) if verdict_at(middle / images) == "undecided" else (too_few, middle)
        )
    unit = 10 ** max(0, len(str(enough - images)) - 2)
    more = unit * math.ceil((enough - images) / unit)
    plural = "" if more == 1 else "s"
    return (
        more,
        f"about {more:,} more image{plural} would settle it, likely as a {verdict_at(enough / images)}",
    )
