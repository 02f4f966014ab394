"""What a build must meet, from the numbers as users write them."""

import math
from dataclasses import dataclass

from edge_runner.console import log
from edge_runner.errors import InputError

Share = float | str
"""A fraction, or text such as `20%`."""

DEFAULT_MARGIN = 0.05


@dataclass(frozen=True)
class Limits:
    max_casr: float | None
    max_silent: float | None
    min_clean: float | None
    max_p90_ms: float | None
    max_memory_mb: float | None
    margin: float | None
    """Set only with a baseline."""


def share(flag: str, given: Share | None) -> float | None:
    if given is None:
        return None
    text = str(given).strip()
    is_percent = text.endswith("%")
    number = _number(text.removesuffix("%"))
    # Reading 20 as 20% would teach a habit by which 1 means 100%, a limit that everything passes.
    if not is_percent and 1 < number <= 100:
        raise InputError(f"{flag} {text} is over 1. Write {number:g}% or {number / 100:g}.")
    value = number / 100 if is_percent else number
    if not 0 <= value <= 1:
        raise InputError(f"{flag} {text} is not a share. Give 0 to 1, such as 0.2, or a percentage: 20%.")
    if value == 1 and not is_percent:
        log.warning("%s %s means 100%%. For one percent, write 1%%.", flag, text)
    return value


def amount(flag: str, given: float | None) -> float | None:
    if given is None:
        return None
    number = _number(str(given))
    if not 0 < number < math.inf:
        raise InputError(f"{flag} {given} is not allowed. Give a number above 0.")
    return number


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
