"""A study's output folder. All in it is a copy of what the store holds, and is written anew each time."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from edge_runner.errors import InputError
from edge_runner.files import read_text, to_json, write_atomically
from edge_runner.run_folder import JUDGE_PLAN, PLAN, RECORDS, REPORT, SUMMARY
from edge_runner.stored import Stored, parse_stored

RESULT = "study.json"
_INVENTORY = ".study-files.json"
_OWN = re.compile(r"(runs|sweeps|patches)/\w[\w.-]*")
_CURE = "Choose another --out, or pass --overwrite to replace it."


class _Inventory(Stored):
    study: str
    outputs: list[str] = []


def claim_folder(folder: Path, study: str, overwrite: bool) -> None:
    earlier = _read(folder)
    if not overwrite and earlier and earlier.study != study:
        raise InputError(f"{folder} holds the study {earlier.study}. {_CURE}")
    clashes = [name for name in (RESULT, REPORT, "runs", "sweeps", "patches") if (folder / name).exists()]
    if not overwrite and not earlier and clashes:
        raise InputError(f"{folder / clashes[0]} exists and is not from a study. {_CURE}")
    _write(folder, _Inventory(study=study, outputs=earlier.outputs if earlier else []))


def close_folder(folder: Path, study: str, outputs: Sequence[Path], result: dict[str, Any]) -> None:
    """Drop what the study no longer has, which a gate on this folder would otherwise still judge."""
    names = [path.relative_to(folder).as_posix() for path in outputs]
    earlier = _read(folder)
    for name in filter(_OWN.fullmatch, set(earlier.outputs if earlier else []) - set(names)):
        stale = folder / name
        for file in (
            [stale / part for part in (PLAN, JUDGE_PLAN, RECORDS, SUMMARY)] if stale.is_dir() else [stale]
        ):
            file.unlink(missing_ok=True)
        with suppress(OSError):
            stale.rmdir()
    _write(folder, _Inventory(study=study, outputs=names))
    write_atomically(folder / RESULT, to_json(result))


def _read(folder: Path) -> _Inventory | None:
    path = folder / _INVENTORY
    cure = "Delete it and pass --overwrite."
    return parse_stored(_Inventory, read_text(path), str(path), cure) if path.exists() else None


def _write(folder: Path, inventory: _Inventory) -> None:
    write_atomically(folder / _INVENTORY, inventory.model_dump_json())
