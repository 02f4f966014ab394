"""How long an audit is: in time, or in image passes, which give the same patches on every run."""

import math
import re
from typing import Literal

from edge_runner.core import Data, InputError

_DEFAULT = "10m"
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


def parse_budget(budget: str | None, passes: int | None) -> AuditBudget:
    if passes is not None:
        if budget is not None:
            raise InputError("--budget and --passes both set the length of the audit.", "Give one of them.")
        if passes < 1:
            raise InputError(f"--passes {passes} is not allowed.", "Give 1 or more.", option="--passes")
        return AuditBudget(unit="passes", amount=passes)
    text = (_DEFAULT if budget is None else str(budget)).strip().lower()
    seconds = sum(float(number) * _SECONDS[unit[0]] for number, unit in _PART.findall(text))
    if _PART.sub("", text) or not 0 < seconds < math.inf:
        remedy = "Give a time with its unit, such as 90s, 10m or 1h30m."
        raise InputError(f"--budget {budget} is not allowed.", remedy, option="--budget")
    return AuditBudget(unit="seconds", amount=math.ceil(seconds))
