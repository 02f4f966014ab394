"""Checks what a user's function returns. Passed on unchecked, a fault would be counted as an omission."""

import numpy as np

from edge_runner.core.errors import BrokenBuildError, first_line
from edge_runner.core.protocol import CROWDED_SCORE
from edge_runner.models.heads import Floats

_CONTRACT = "It must return (N, 6) rows of x1, y1, x2, y2, score, class, or [] where it finds nothing."
# A fraction passes 1 a little where a box overhangs the frame.
_LARGEST_FRACTION = 1.5


def checked_rows(returned: object, classes: int | None, function: str) -> Floats:
    def refusal(what: str) -> BrokenBuildError:
        return BrokenBuildError(f"{function} returned {what}.", _CONTRACT)

    kind = "None" if returned is None else f"a {type(returned).__name__}"
    try:
        table = np.asarray(returned)
    except Exception as error:  # Another library's tensor can raise anything.
        raise refusal(f"{kind} that is no array of numbers ({first_line(error)})") from error
    if table.dtype.kind not in "fiu":
        raise refusal(f"{kind} that does not hold plain numbers" if table.ndim else kind)
    if table.shape != (0,) and (table.ndim != 2 or table.shape[1] != 6):
        raise refusal(f"the shape {table.shape}")
    with np.errstate(over="ignore"):
        rows: Floats = table.astype(np.float32).reshape(-1, 6)
    x1, y1, x2, y2, score, number = rows.T
    are_fractions = bool(abs(rows[:, :4]).max(initial=0) <= _LARGEST_FRACTION)
    faults = {
        "a value that is not finite (NaN or infinity)": ~np.isfinite(rows).all(axis=1),
        "a score outside 0 to 1": (score < 0) | (score > 1),
        "a class that is not a whole number from 0": (number < 0) | (number != number.round()),
        f"a class beyond its {classes} CLASSES": number >= (classes or np.inf),
        "an inverted box, as when a width and height stand for x2 and y2": (x2 < x1) | (y2 < y1),
        "fractions of the frame, not pixels": are_fractions
        & (score >= CROWDED_SCORE)
        & (x2 > x1)
        & (y2 > y1),
    }
    for fault, is_faulty in faults.items():
        if is_faulty.any():
            row = ", ".join(f"{value:g}" for value in rows[is_faulty.argmax()])
            raise refusal(f"{fault}: [{row}]")
    return rows
