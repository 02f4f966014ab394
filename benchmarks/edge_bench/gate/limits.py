"""What a build must meet, from the numbers as users write them."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationInfo

from edge_runner.core import Data, InputError, Thresholds, from_options, log

Share = float | str
"""A fraction, or text such as `20%`."""

_DEFAULT_MARGIN = 0.05


def _share(given: Share, field: ValidationInfo) -> float:
    flag, text = _flag(field), str(given).strip()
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


def _amount(given: float, field: ValidationInfo) -> float:
    number = _number(str(given))
    if not (0 < number < math.inf or (given == 0 and field.field_name in ("max_ghosts", "max_lost_s"))):
        raise InputError(f"{_flag(field)} {given} is not allowed. Give a number above 0.")
    return number


def _flag(field: ValidationInfo) -> str:
    return f"--{field.field_name}".replace("_", "-")


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


_Share = Annotated[float | None, BeforeValidator(_share)]
_Amount = Annotated[float | None, BeforeValidator(_amount)]


class Limits(Data):
    max_hidden: _Share = None
    max_hidden_unalarmed: _Share = None
    max_false_alarms: _Share = None
    max_false_yes: _Share = None
    max_lost: _Share = None
    max_lost_s: _Amount = None
    max_ghosts: _Amount = None
    max_casr: _Share = None
    max_silent: _Share = None
    min_clean: _Share = None
    max_p90_ms: _Amount = None
    max_memory_mb: _Amount = None
    margin: _Share = None
    """Set only with a baseline."""
    latency_margin: _Share = None
    """Set only where it was asked for."""
    tau: float | None = None
    gamma: float | None = None
    """Where they are set, the records are scored at these instead of each run's own."""
    strict: bool = Field(False, exclude=True)
    any_build: bool = Field(False, exclude=True)

    @property
    def has_attack_limit(self) -> bool:
        limits = (
            self.max_hidden,
            self.max_hidden_unalarmed,
            self.max_lost,
            self.max_lost_s,
            self.max_ghosts,
            self.max_casr,
            self.max_silent,
        )
        return any(limit is not None for limit in limits)


def read_limits(options: Mapping[str, Any]) -> Limits:
    """From the arguments of `gate_runs`."""
    for flag, name in (("--margin", "margin"), ("--latency-margin", "latency_margin")):
        if options[name] is not None and not options["baseline"]:
            raise InputError(f"{flag} goes with --baseline. Drop it, or give the run to compare with.")
    from_options(Thresholds, **options)
    margin = _DEFAULT_MARGIN if options["baseline"] and options["margin"] is None else options["margin"]
    limits = from_options(Limits, **{**options, "margin": margin})
    if not limits.model_dump(exclude={"tau", "gamma"}, exclude_none=True):
        raise InputError(
            "There is nothing to decide on. Give --max-hidden, --max-lost, --max-lost-s, --max-ghosts, "
            "--max-casr, --max-silent, --min-clean, --max-hidden-unalarmed, --max-false-alarms, "
            "--max-false-yes, --max-p90-ms, --max-memory-mb or --baseline."
        )
    return limits
