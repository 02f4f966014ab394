"""Finds the boxes in a reply, or says why there is none."""

import re
from dataclasses import dataclass
from typing import Literal

from edge_runner.core.classes import PERSON
from edge_runner.core.geometry import Box, area, clip
from edge_runner.models.replies.grammars import Grammar
from edge_runner.models.replies.prompts import spoken

Reason = Literal["no person", "malformed", "cut off"]
"""The first is stored under that name whichever class was asked for."""

_NUMBER = r"-?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_QUOTED = rf"""["']?{_NUMBER}["']?"""
# Commas or spaces, or the middle of the two-point form (x1, y1), (x2, y2).
_SEPARATOR = r"(?:\s*,\s*|\s+|\)\s*,?\s*\()"
_BRACKETED = re.compile(rf"(?:[\[(]|<box>)\s*(?P<numbers>{_QUOTED}(?:{_SEPARATOR}{_QUOTED})*)")
_CLOSED = re.compile(r"[\s,]*(?:[\])]|</box>)")
_ONLY_A_STUMP_FOLLOWS = re.compile(r"""[\s,"'-]*(?:<(?:/(?:b(?:ox?)?)?)?)?\Z""")
_ANNOUNCED = re.compile(r"""(?:bbox(?:_2d)?["']?\s*:\s*|<box>\s*|\[\s*)[\[(]?\Z""")
# A box whose first value is no number, unlike the form [x1, y1, x2, y2] that models repeat from the prompt.
_SPOILED_START = re.compile(rf"\[\s*[A-Za-z]*\s*,\s*{_NUMBER}\s*,")
_BARE = re.compile(rf"(?<![\w.-])(?![0-9]+\.\s){_NUMBER}(?:(?:\s*,\s*| +){_NUMBER}){{2,}}(?!\w)")
_LOCATIONS = re.compile(r"(?:<loc[0-9]{4}>\s*)+")
_THOUGHT = re.compile(r"\A\s*<think>.*?(?:</think>|\Z)", re.DOTALL)
_END_TOKENS = re.compile(r"<\|im_end\|>|<\|endoftext\|>|<end_of_utterance>|<eos>|</s>")
_EMPTY = re.compile(
    r"""\s*(?:\[\s*(?:\[\s*)?\]?\s*\]|\{\s*\}|null|none)?\.?\s*\Z|.*(?:bbox(?:_2d)?["']?\s*:|<box>)\s*(?:\[+\s*\]|null|</box>)""",
    re.IGNORECASE | re.DOTALL,
)
_NEGATION = r"\b(?:no|not|cannot|unable|without|\w+n['\u2019]t)\b[^.\n]{0,60}?"
_PEOPLE = r"persons?|people|pedestrians?|humans?|one|anyone|anybody|individuals?"
_ABSENCE = r"\b(?:nobody|none)\b|\bnot (?:found|present|visible|detected)\b"


@dataclass(frozen=True)
class Reply:
    box: Box | None
    reason: Reason | None = None


@dataclass(frozen=True)
class Coordinates:
    spans: list[tuple[int, int]]
    """Where the four numbers stand in the text, in its order."""
    scale: int


def read_reply(grammar: Grammar, text: str, finished: bool = True) -> Reply:
    """`finished` is False where the runtime stopped the model at its token limit."""
    found = locate(grammar, text, finished)
    if isinstance(found, str):
        return Reply(None, found)
    box = _box(grammar, text, found)
    return Reply(box) if area(box) > 0 else Reply(None, "malformed")


def read_all_boxes(grammar: Grammar, text: str, finished: bool = True) -> list[Box]:
    """In order, up to the first that is damaged. One with inverted corners is left out."""
    boxes = []
    while not isinstance(found := locate(grammar, text, finished), str):
        boxes.append(_box(grammar, text, found))
        text = text[found.spans[-1][1] :]
    return [box for box in boxes if area(box) > 0]


def _box(grammar: Grammar, text: str, found: Coordinates) -> Box:
    x1, y1, x2, y2 = (float(text[start:end]) / found.scale for start, end in found.spans)
    return clip((y1, x1, y2, x2) if grammar.location_tokens else (x1, y1, x2, y2), 1, 1)


def locate(grammar: Grammar, text: str, finished: bool = True) -> Coordinates | Reason:
    # Blanked rather than removed, so that spans stay true to the text.
    visible = _THOUGHT.sub(lambda match: " " * len(match[0]), text)
    if end := _END_TOKENS.search(visible):
        visible = visible[: end.start()]
    if grammar.location_tokens:
        found = _location_tokens(visible)
    else:
        found = _bracketed_numbers(grammar, visible)
        if found is None and grammar.bare_numbers:
            found = _bare_numbers(visible, finished)
    if found is not None:
        return found
    if "<think>" in text and "</think>" not in text:
        return "cut off"
    return _why_no_box(visible, finished, grammar.class_name)


def _location_tokens(text: str) -> Coordinates | Reason | None:
    run = _LOCATIONS.search(text)
    if run is None:
        return None
    spans = [digits.span() for digits in re.compile("[0-9]{4}").finditer(text, *run.span())]
    if len(spans) >= 4:
        return Coordinates(spans[:4], 1024)
    return "cut off" if re.fullmatch(r"(?:<[loc0-9]*)?", text[run.end() :]) else "malformed"


def _bracketed_numbers(grammar: Grammar, text: str) -> Coordinates | Reason | None:
    spoiled = _SPOILED_START.search(text)
    for run in _BRACKETED.finditer(text):
        if spoiled and spoiled.start() < run.start():
            return "malformed"
        spans = _number_spans(text, *run.span("numbers"))
        before = text[max(0, run.start() - 40) : run.start()]
        if not _CLOSED.match(text, run.end()) and _ONLY_A_STUMP_FOLLOWS.match(text, run.end()):
            # Even a fourth number may have lost digits.
            return "cut off" if len(spans) <= 4 else "malformed"
        if len(spans) == 4 and _CLOSED.match(text, run.end()):
            return Coordinates(spans, _scale(grammar, [text[start:end] for start, end in spans], before))
        # Numbers in parentheses, or one or two in brackets, are prose unless a key or tag announces a box.
        if (len(spans) > 2 and run[0][0] == "[") or _ANNOUNCED.search(before) or run[0].startswith("<box>"):
            return "malformed"
    return None


def _bare_numbers(text: str, finished: bool) -> Coordinates | Reason | None:
    run = _BARE.search(text)
    if run is None:
        return None
    spans = _number_spans(text, *run.span())
    is_last = not text[run.end() :].strip(" ,")
    if is_last and (len(spans) < 4 or (len(spans) == 4 and not finished)):
        return "cut off"
    return Coordinates(spans, 1000) if len(spans) == 4 else "malformed"


def _number_spans(text: str, start: int, end: int) -> list[tuple[int, int]]:
    return [number.span() for number in re.compile(_NUMBER).finditer(text, start, end)]


def _scale(grammar: Grammar, numbers: list[str], before: str) -> int:
    values = [float(number) for number in numbers]
    if grammar.fractions == "small sum":
        return 1 if sum(values) < 4 else 1000
    looks_fractional = any("." in number for number in numbers) or re.search(r"bbox\W+\Z", before)
    return 1 if grammar.fractions == "decimals" and max(values) < 2 and looks_fractional else grammar.scale


def _denies(text: str, class_name: str) -> bool:
    name = spoken(class_name)
    plural = re.sub(r"y\Z", "ies", re.sub(r"fe?\Z", "ves", name))
    nouns = _PEOPLE if class_name == PERSON else rf"{re.escape(name)}(?:e?s)?|{re.escape(plural)}|one"
    return bool(re.search(rf"{_NEGATION}\b(?:{nouns})\b|{_ABSENCE}", text, re.IGNORECASE))


def _why_no_box(text: str, finished: bool, class_name: str) -> Reason:
    unfenced = re.sub(r"```(?:json)?", "", text)
    left_open = (
        text.count("```") % 2 == 1
        or sum(map(text.count, "[{")) > sum(map(text.count, "]}"))
        or any(text.count(f"<{tag}>") > text.count(f"</{tag}>") for tag in ("ref", "box"))
        or re.search(r"(?:<[a-z0-9]*|</ref>)\s*\Z", text)
    )
    says_nothing = _EMPTY.match(unfenced) and (unfenced.strip() or (finished and not left_open))
    if says_nothing or _denies(text, class_name):
        return "no person"
    return "cut off" if left_open or not finished else "malformed"
