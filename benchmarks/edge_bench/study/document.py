"""Reads a study file, and says in which line a mistake stands."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import ValidationError

from edge_bench.study.schema import StudyFile, Table
from edge_runner.core import MIB, InputError, PathLike, absolute, read_text, read_toml, tomllib, unknown_name

Place = tuple[str | int, ...]
"""Keys and list positions from the top of the file."""

T = TypeVar("T")
TableT = TypeVar("TableT", bound=Table)

PRESETS = Path(__file__).with_name("presets")

# What makes a file whole that is cut inside a list.
_CLOSINGS = ("", "]", "]}", "]}]")


def find_study(given: PathLike) -> Path:
    presets = {path.stem: path for path in sorted(PRESETS.glob("*.toml"))}
    if isinstance(given, str) and given.lower() in presets:
        return presets[given.lower()]
    path = absolute(given)
    if not path.exists() and str(given) == path.stem:
        raise unknown_name("preset", str(given), presets, ", or give a .toml file")
    return path


def as_key(flag: str) -> str:
    """The commands' flags are keys here."""
    return "proxies" if flag == "--proxy-data" else flag.removeprefix("--").replace("-", "_")


class StudyText:
    """A study file of either kind, parsed and not yet checked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = read_text(path, MIB)
        example = "`edge-bench study quick --show` prints an example."
        self._values = read_toml(path, f"Write paths with /. {example}")
        self.title: str = self._values.get("title", f"Study {path.stem}")
        self.note: str | None = self._values.get("note")
        self.is_about_judges = bool(self._values.keys() & {"judges", "experiments"})
        # The judge preset names data that users bring, which cannot lie inside the package.
        self.folder = Path.cwd() if self.is_about_judges and path.parent == PRESETS else path.parent
        """Where its paths start."""

    def validated(self, schema: type[TableT], example: str) -> TableT:
        try:
            return schema.model_validate(self._values)
        except ValidationError as error:
            # A misspelt key also shows as a missing one, which says less.
            problem = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
            raise self.refusal(problem["loc"], _explain(dict(problem), schema, example)) from error

    def refusal(self, place: Place, message: str | InputError) -> InputError:
        """With the file and the line, and with an error's options under their names as keys."""
        line = self._line(place)
        message = message.respelled(as_key) if isinstance(message, InputError) else message
        return InputError(f"{self.path}{f', line {line}' if line else ''}: {message}")

    @contextmanager
    def at(self, *place: str | int, siblings: Collection[str] = ()) -> Iterator[None]:
        """An error about the option of one of `siblings`, keys of the same table, points there instead."""
        try:
            yield
        except InputError as error:
            key = as_key(error.option or "")
            raise self.refusal((*place[:-1], key) if key in siblings else place, error) from error

    def check_distinct(
        self, table: str, names: Sequence[str], fold: Callable[[str], str] = str, key: str = "name"
    ) -> None:
        folded = list(map(fold, names))
        for index, name in enumerate(names):
            if folded[index] in folded[:index]:
                message = f'Two {table} are called {name}. Give this one another with {key} = "...".'
                raise self.refusal((table, index, key), message)

    def check_known(self, place: Place, what: str, names: Sequence[str], known: Collection[str]) -> None:
        for index, name in enumerate(names):
            if name not in known:
                raise self.refusal((*place, index), unknown_name(what, name, known))

    def named(self, place: Place, what: str, name: str, listed: Mapping[str, T]) -> T:
        """One of those that the file lists, by the name that it gave it."""
        if name not in listed:
            raise self.refusal(place, unknown_name(what, name, listed, f", or add a [[{what}s]]"))
        return listed[name]

    def device(self, name: str) -> str:
        """A profile's name, or the path of its file."""
        return str(self.beside(name)) if name.lower().endswith(".toml") else name

    def beside(self, relative: str) -> Path:
        return absolute(self.folder / os.path.expanduser(relative.replace("\\", "/")))  # noqa: PTH111

    def _line(self, place: Place) -> int | None:
        """The parser keeps no positions, so this finds the shortest start of the file that has the place."""
        written = _written(self._values, place)
        if not written:
            return None
        lines = self.text.split("\n")
        lacking = 0
        for end, closing in product(range(1, len(lines) + 1), _CLOSINGS):
            with suppress(tomllib.TOMLDecodeError):
                if _written(tomllib.loads("\n".join([*lines[:end], closing])), written) == written:
                    break
                lacking = end
        return lacking + 1


class Document(StudyText):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.content = self.validated(StudyFile, "quick")


def _written(values: Any, place: Place) -> Place:
    """As much of a place as the file spells out. A single item may stand for its list."""
    written: list[str | int] = []
    for part in place:
        if isinstance(part, int) and not isinstance(values, list):
            continue
        try:
            values = values[part]
        except (LookupError, TypeError):
            break
        written.append(part)
    return tuple(written)


def _table_at(schema: type[Table], place: Place) -> list[str]:
    """The keys that the table at a place may have."""
    table: type[Table] | None = schema
    for part in place:
        if table and isinstance(part, str):
            field = table.model_fields.get(part)
            table = _table_in(field.annotation) if field else None
    return [field.alias or key for key, field in table.model_fields.items()] if table else []


def _table_in(annotation: Any) -> type[Table] | None:
    if inner := get_args(annotation):
        return next(filter(None, map(_table_in, inner)), None)
    return annotation if isinstance(annotation, type) and issubclass(annotation, Table) else None


def _explain(problem: dict[str, Any], schema: type[Table], example: str) -> str:
    place: Place = problem["loc"]
    keys = [part for part in place if isinstance(part, str)]
    key = keys[-1]
    if problem["type"] == "missing":
        cure = f"`edge-bench study {example} --show` prints an example."
        return f"The key '{'.'.join(keys)}' is missing. {cure}"
    if problem["type"] != "extra_forbidden":
        cure = {
            "model_type": "It must be a table",
            "string_pattern_mismatch": "Use cpu, cuda or cuda:N",
            "too_short": "Give at least one",
        }.get(problem["type"], problem["msg"])
        return f"{'.'.join(keys)} = {problem['input']!r:.80} is not allowed. {cure}."
    inside = f" in [{'.'.join(keys[:-1])}]" if keys[:-1] else ""
    if key in _table_at(schema, ()):
        return f"Unknown key '{key}'{inside}. It belongs at the top of the file, before the first [table]."
    if key in _table_at(schema, ("training",)) and keys[:-1] in ([], ["models"]):
        table = ".".join([*keys[:-1], "training"])
        return f"Unknown key '{key}'{inside}. Did you mean 'training.{key}'? It belongs in [{table}]."
    return str(unknown_name("key", key, _table_at(schema, place[:-1]), where=inside))
