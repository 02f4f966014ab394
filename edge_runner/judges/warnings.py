"""A judge run in words: what it found, and where its figures could mislead."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

from edge_runner.judges.plan import JudgePlan
from edge_runner.judges.schema import JudgeSummary, Row
from edge_runner.results.warnings import LEAST_YES_OR_NO_SHARE, Caveat, Code, caveats

_FEW_IMAGES = 10
_among = partial(caveats, "judge")


def is_inflated(row: Row) -> bool:
    return row["difference_ci"] is not None and row["difference_ci"][0] > 0


def signed(value: float | None, bounds: Sequence[float] | None) -> str:
    if value is None:
        return "–"
    # Adding zero turns -0.0 into 0.0.
    shown, *ends = (f"{round(number, 1) + 0:+.1f}" for number in (value, *(bounds or ())))
    return f"{shown} [{', '.join(ends)}]" if ends else shown


def overall_verdict(rows: Sequence[Row]) -> str:
    scored = [row for row in rows if row["difference"] is not None and row["status"] == "measured"]
    if not scored:
        return "No judge scored an image both clean and attacked, so nothing is known of its robustness."
    row = max(scored, key=lambda row: (is_inflated(row), row["difference"] or 0))
    behind = f" behind {row['defence']}" if row["defence"] else ""
    change = (
        f"{row['attack']} moves {row['protocol']} on {row['build']}{behind} from {row['clean']:.1f} to "
        f"{row['attacked']:.1f} ({signed(row['difference'], row['difference_ci'])}, {row['paired']} images)."
    )
    if is_inflated(row):
        return f"Scores can be inflated: {change}"
    return f"These images cannot show that the attacks tried inflate a score. At most, {change}"


def survival_verdict(first: Row, second: Row, bounds: Sequence[float] | None) -> tuple[bool | None, str]:
    """From the interval of the change in gain. None where there was no inflation, or one cannot tell."""
    name = second["build"]
    is_weaker, is_stronger = (bounds[1] < 0, bounds[0] > 0) if bounds else (False, False)
    survives: bool | None = None
    if is_inflated(first) and is_inflated(second):
        survives = True
        text = f"It survives on {name}" + (", weakened" if is_weaker else ", stronger" if is_stronger else "")
    elif is_inflated(second):
        text = f"It inflates the score on {name}, but not clearly on {first['build']}"
    elif not is_inflated(first):
        text = "No clear gain on either build"
    elif is_weaker:
        survives, text = False, f"Replayed on {name}, its gain is smaller and no longer clear"
    else:
        text = f"Cannot tell whether it survives on {name}"
    return survives, f"{text}."


def unmeasured_judges(summary: JudgeSummary) -> list[str]:
    return [
        f"The judge {each['build']} is not measured ({each['status']}): {each['error'] or 'it was stopped'}"
        for each in summary["builds"]
        if each["status"] != "measured"
    ]


def warnings(plan: JudgePlan, rows: Sequence[Row]) -> Iterator[Caveat]:
    for note in (note for attack in plan.attacks for note in attack.notes):
        yield from _among({Code.ATTACK_NOTE: note})
    few = len(plan.items) < _FEW_IMAGES and len(plan.items)
    yield from _among({Code.SIMULATED: plan.device.get("simulated"), Code.FEW_SAMPLES: few})
    for label, judge in plan.judges.items():
        runtime = plan.states[label].runtime if label in plan.states else {}
        served, decoding = runtime.get("served_model"), str(runtime.get("decoding", ""))
        parity = judge.manifest.parity if judge.manifest else None
        evidence = {
            Code.OTHER_MODEL_SERVED: served and not _is_name_of(judge.model, served) and served,
            Code.SAMPLED_REPLIES: decoding.startswith("sampled") and decoding,
            Code.UNCHECKED: parity and parity.verdict == "not checked" and parity.reason,
        }
        yield from _among(evidence, {"model": judge.model, "build": label})
    for row in rows:
        yield from _among(_about_attack(row), row)
    for _, group in groupby(rows, lambda row: (row["build"], row["protocol"])):
        members = list(group)
        worst = max(members, key=lambda row: row["unreadable"])
        yield from _among(_about_replies(members, worst), worst)


def _is_name_of(asked: str, served: str) -> bool:
    """Servers add a path in front, or a snapshot's date behind."""
    name = re.escape(asked.rpartition("/")[2])
    return re.fullmatch(rf"(.*/)?{name}(-\d{{3}}[\d-]*)?", served, re.IGNORECASE) is not None


def _about_attack(row: Row) -> dict[Code, object]:
    first, last = row["losses"].get("total", (1, 0))
    return {
        Code.NOT_ADAPTED: row["adapted"] is False,
        Code.TRANSFER: row["access"] == "replayed",
        Code.UNCHANGED_IMAGES: row["largest_change"] == 0,
        Code.LOSS_DID_NOT_FALL: (row["steps"] or 0) > 1 and last >= first,
    }


def _about_replies(rows: Sequence[Row], worst: Row) -> dict[Code, object]:
    share = max((row["yes_or_no_share"] for row in rows if row["yes_or_no_share"] is not None), default=1)
    return {
        Code.UNREADABLE_REPLIES: ", ".join(worst["unreadable_reasons"]),
        Code.NO_QUESTIONS: rows[0]["without_questions"],
        Code.UPPER_BOUNDS: any(row["upper_bounds"] for row in rows),
        Code.NOT_ANSWERING: share < LEAST_YES_OR_NO_SHARE and f"{share:.0%}",
    }
