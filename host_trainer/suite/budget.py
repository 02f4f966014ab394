"""How long an audit or a hardening is: in time, or in image passes, which give the same result each time."""

import math
import re
from typing import Literal

from edge_runner.core import Data, InputError

_SECONDS = {"s": 1, "m": 60, "h": 3600}
_PART = re.compile(r"(\d+(?:\.\d+)?)\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?)\s*")


class AuditBudget(Data):
    unit: Literal["seconds", "passes"]
    """A query of the search counts as a pass."""
    amount: int

    def __str__(self) -> str:
        """As the option that gives it."""
        if self.unit == "passes":
            return f"--passes {self.amount}"
        letter = next(letter for letter in "hms" if self.amount % _SECONDS[letter] == 0)
        return f"--budget {self.amount // _SECONDS[letter]}{letter}"


def parse_budget(
    budget: str | None, passes: int | None, default: str = "10m", prefix: str = ""
) -> AuditBudget:
    """`prefix` begins the names of both flags."""
    of_time, of_passes = f"--{prefix}budget", f"--{prefix}passes"
    if passes is not None:
        if budget is not None:
            raise InputError(f"{of_time} and {of_passes} both set the length.", "Give one of them.")
        if passes < 1:
            raise InputError(f"{of_passes} {passes} is not allowed.", "Give 1 or more.", option=of_passes)
        return AuditBudget(unit="passes", amount=passes)
    text = (default if budget is None else str(budget)).strip().lower()
    seconds = sum(float(number) * _SECONDS[unit[0]] for number, unit in _PART.findall(text))
    if _PART.sub("", text) or not 0 < seconds < math.inf:
        remedy = "Give a time with its unit, such as 90s, 10m or 1h30m."
        raise InputError(f"{of_time} {budget} is not allowed.", remedy, option=of_time)
    return AuditBudget(unit="seconds", amount=math.ceil(seconds))
