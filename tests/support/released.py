"""Compares today's results with those that a release stored."""

import json

import pytest

_SENTENCES = {"verdict", "warnings", "not_measured", "advice", "reason", "notes", "cautions"}


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def contents(folder, *patterns):
    found = {path: path.read_bytes() for pattern in patterns for path in folder.rglob(pattern)}
    assert found
    return found


def assert_same_figures(now, then, where="summary"):
    """Keys may have been added, and sentences reworded."""
    if isinstance(then, dict):
        for key in then.keys() - _SENTENCES:
            assert key in now, f"{where} has lost {key}"
            assert_same_figures(now[key], then[key], f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_same_figures(*pair, f"{where}[{index}]")
    elif isinstance(then, float):
        assert now == pytest.approx(then), where
    elif not (isinstance(then, str) and " " in then):
        assert now == then, where
