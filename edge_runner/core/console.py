"""Notices and progress on stderr. Outside a command, notices go to the `edgepatch` logger alone."""

import json
import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

log = logging.getLogger("edgepatch")

Advance = Callable[[int, str], None]
"""Takes the number of units done so far and a remark to show beside it."""

_SECONDS_BETWEEN_LOGGED_PROGRESS = 15
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_stderr = Console(stderr=True, soft_wrap=True)
_is_showing_progress = ContextVar("is_showing_progress", default=False)


def plain(text: object, style: str = "") -> Text:
    """Users' text for a terminal: no markup, and no escape sequence reaches it."""
    return Text(_CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], str(text)), style)


def print_result(result: object, as_json: bool, text: str) -> None:
    print(json.dumps(result, indent=2) if as_json else plain(text).plain)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix, style = {logging.ERROR: ("Error: ", "red"), logging.WARNING: ("Note: ", "yellow")}.get(
            record.levelno, ("", "")
        )
        _stderr.print(plain(prefix, style) + plain(record.getMessage()))


_handler = _StderrHandler()


def show_notices() -> None:
    log.addHandler(_handler)
    log.setLevel(logging.INFO)
    log.propagate = False


@contextmanager
def silenced() -> Iterator[None]:
    """For reading something again whose notices have been shown already."""

    def reject(_: logging.LogRecord) -> bool:
        return False

    log.addFilter(reject)
    try:
        yield
    finally:
        log.removeFilter(reject)


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Advance]:
    """A bar on a terminal, and an occasional line in a log. Within another, it shows nothing."""
    if _is_showing_progress.get():
        yield lambda count, remark: None
        return
    token = _is_showing_progress.set(True)
    try:
        with _shown_progress(title, total, done) as advance:
            yield advance
    finally:
        _is_showing_progress.reset(token)


@contextmanager
def _shown_progress(title: str, total: int, done: int) -> Iterator[Advance]:
    if _handler in log.handlers and _stderr.is_terminal:
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            MofNCompleteColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
            TextColumn("{task.fields[remark]}", markup=False),
        )
        with Progress(*columns, console=_stderr, refresh_per_second=2) as bar:
            task = bar.add_task(plain(title).plain, total=total, completed=done, remark="")
            yield lambda count, remark: bar.update(task, completed=count, remark=remark)
        return

    last_logged = time.monotonic()

    def log_occasionally(count: int, remark: str) -> None:
        nonlocal last_logged
        if count == total or time.monotonic() - last_logged > _SECONDS_BETWEEN_LOGGED_PROGRESS:
            last_logged = time.monotonic()
            log.info(f"{title}: {count}/{total} {remark}".rstrip())

    yield log_occasionally
