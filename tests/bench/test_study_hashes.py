"""A cell's work is found by its hash, so only a setting that is really used may change that."""

import shutil
from dataclasses import field, fields, make_dataclass, replace
from pathlib import Path

import pytest
from pydantic import create_model

from edge_bench.study import grid
from edge_bench.study.document import StudyText
from edge_bench.study.judges import layout
from edge_bench.study.judges.resolve import load_judge_study
from edge_bench.study.resolve import load_study
from edge_runner.defences import registry
from tests.support.studies import write_study

FROZEN = Path(__file__).parents[1] / "released/format-1"
JUDGE_STUDY = """
steps = 3
question_model = "served"
max_tokens = 9
limit = 1
datasets = [{ name = "items", data = "items/items.csv" }]
judges = [
    { name = "twin", model = "llava-twin" },
    { name = "large", model = "llava-1.5-7b" },
    { name = "served", model = "stub", endpoint = "http://127.0.0.1:1" },
]

[[experiments]]
title = "Local"
dataset = "items"
judge = "twin"
protocols = ["vqascore", "tifa"]
attacks = ["mgsia:through=jpeg", "attackvlm-it"]
defences = ["jpeg", "diffusion:7"]
projection = "vqascore"
attention = "vqascore"

[[experiments]]
title = "Served"
dataset = "items"
judge = "served"
attacker = "large"
protocols = "brief"
attacks = ["noise:epsilon=4", "asi"]
"""
# As the first release's code gave them. Never update these.
JUDGE_HASHES = [
    "questions/fec16d9ac2c59648b21c",
    "attack/d56a143995c904f57dae/plan-6820eaf63a30b552.json",
    "attack/076a2a882cf742ee4049/plan-52ebd618a9a47e00.json",
    "questions/8d6ef0c6538b5aeec648",
    "defence/98b7f1815e11e35cbedf",
    "score/2476d8883adead60d79f/68863af1c0f7b1017657",
    "look/d7694dd40135cea3ef10",
    "attack/f797149fb052f6b68524/plan-52ebd618a9a47e00.json",
    "questions/75eb4effc9f30c97b880",
    "download/dec41f5cf182a89f105c",
    "attack/6be7b26f891b01dceb65/plan-82074b8b238cf7bf.json",
    "score/2baa3796193dfbfa95fa/05dde0b4405914e032c4",
]


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    """Those of a judge study with every kind, then those of a patch study."""
    frozen = shutil.copytree(FROZEN, tmp_path_factory.mktemp("hashes") / "frozen")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EDGEPATCH_HOME", str(frozen / "store"))
        judges, _ = layout.lay_out(load_judge_study(StudyText(write_study(frozen / "judge", JUDGE_STUDY))))
        # Or a test that takes the diffusion extra away would still find this defence open.
        registry._open.cache_clear()
        return [*judges, *grid.lay_out(load_study(frozen / "study/study.toml"))]


def place_of(cell):
    inputs = {name: {"sha256": name} for name in (*cell.needs, *cell.wants)}
    path = cell._plan_file(inputs) if cell.kind == "attack" else cell.folder(inputs)
    return path.relative_to(cell.home / "cells").as_posix()


def extended(value, path, setting):
    """`value` as a later version might have it: what lies at `path` has a new field, whose default is 0."""
    if path:
        inner = {path[0]: extended(getattr(value, path[0]), path[1:], setting)}
        return value.model_copy(update=inner) if hasattr(value, "model_copy") else replace(value, **inner)
    if hasattr(value, "model_copy"):
        return create_model("Later", __base__=type(value), added=(int, 0))(**dict(value), added=setting)
    later = make_dataclass("Later", [("added", int, field(default=0))], bases=(type(value),), frozen=True)
    return later(**{each.name: getattr(value, each.name) for each in fields(value)}, added=setting)


def test_a_judge_studys_cells_keep_their_hashes(cells):
    assert list(map(place_of, cells[: len(JUDGE_HASHES)])) == JUDGE_HASHES


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        *((kind, []) for kind in ("train", "export", "measure", "questions", "attack", "score", "look")),
        ("measure", ["staging"]),
        ("measure", ["device", "entry"]),
        ("measure", ["device", "profile"]),
        ("attack", ["attack"]),
        ("attack", ["shared"]),
        ("score", ["shared"]),
        ("score", ["shared", "wording"]),
    ],
    ids=str,
)
def test_a_new_setting_counts_only_when_it_differs_from_its_default(cells, kind, path):
    cell = next(cell for cell in cells if cell.kind == kind)
    assert place_of(extended(cell, path, 0)) == place_of(cell) != place_of(extended(cell, path, 1))
