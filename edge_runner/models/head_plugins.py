"""Heads that other packages add: each entry point in `edgepatch.heads` is a `Reader`."""

from contextlib import suppress
from typing import cast

from edge_runner.core.errors import InputError, first_line
from edge_runner.core.plugins import HEADS, load_plugin, plugin_names
from edge_runner.models.readers import Reader

PLUGIN_LAYOUT = r"plugin:(.+)@(.+)"
"""A stored name holds the head's revision, so that a build is read as it was when it was checked."""


def plugin_layout_name(head: str) -> str:
    return f"plugin:{head}@{_revision(_load(head))}"


def plugin_layout_names() -> list[str]:
    names = []
    for head in plugin_names(HEADS):
        # A broken plug-in is reported to those who use it, and stops nobody else.
        with suppress(InputError):
            names.append(plugin_layout_name(head))
    return names


def plugin_reader(head: str, revision: str) -> Reader:
    reader = _load(head)
    if _revision(reader) != revision:
        raise InputError(
            f"The build was made with revision {revision} of the head '{head}', but revision "
            f"{_revision(reader)} is installed.",
            "Make the build again, or install the package that it was made with.",
        )
    return reader


def _revision(reader: Reader) -> str:
    return str(getattr(reader, "revision", 1))


def _load(head: str) -> Reader:
    try:
        reader = load_plugin(HEADS, head)
    except InputError:
        raise
    except Exception as error:  # Importing another package's code can raise anything.
        raise _broken(head, f"importing it raised {type(error).__name__} ({first_line(error)})") from error
    if not callable(reader):
        raise _broken(head, f"its entry point is a {type(reader).__name__}, not a function")
    return cast(Reader, reader)


def _broken(head: str, fault: str) -> InputError:
    return InputError(f"The head '{head}' is broken: {fault}.", "Correct or upgrade its package.")
