"""Neither a new setting nor a reworded message orphans saved work, and no setting can be forgotten."""

import json
import zipfile
from inspect import signature
from pathlib import Path

import pytest
import typer

from edge_bench import cli as bench_cli
from edge_bench import pack_bundle
from edge_runner import measure, run_bundle
from edge_runner.api import cli as runner_cli
from edge_runner.core.errors import OtherResultsError
from edge_runner.core.identity import label_of
from edge_runner.core.protocol import Staging
from edge_runner.judges import folder as judge_folder
from edge_runner.judges.folder import read_judge_plan
from edge_runner.models.answers import Query
from edge_runner.models.catalogue import Model
from edge_runner.pipeline.run_spec import RunSpec
from edge_runner.results import run_folder
from edge_runner.results.run_folder import RunPlan, read_plan

RELEASED = Path(__file__).parents[1] / "released/format-1"
# As the first release computes them.
RUN_ID, JUDGE_RUN_ID = "8db15a5baf770f45", "61661ffcc74c58e5"
CHANGED = {"resize": "letterbox", "scale": 0.4, "eot": True, "seed": 3, "tau": 0.6, "gamma": 0.4}
ADDED = {"camera": "mild"}


class LaterStaging(Staging):
    weather: str = "none"


class LaterModel(Model):
    temperature: float = 0.0


@pytest.fixture
def plan():
    return read_plan(RELEASED / "bundle/run")


def with_later_staging(plan, **changes):
    return plan.model_copy(update={"staging": LaterStaging(**dict(plan.staging), **changes)})


def with_later_model(plan, **changes):
    label, build = next(iter(plan.builds.items()))
    model = LaterModel(**dict(build.manifest.model), **changes)
    build = build.model_copy(update={"manifest": build.manifest.model_copy(update={"model": model})})
    return plan.model_copy(update={"builds": plan.builds | {label: build}})


@pytest.mark.parametrize(
    ("later", "name", "value"),
    [(with_later_staging, "weather", "fog"), (with_later_model, "temperature", 1)],
)
def test_a_new_setting_changes_a_runs_id_only_where_it_is_set(plan, later, name, value):
    assert later(plan).id == plan.id == RUN_ID
    changed = later(plan, **{name: value})
    assert changed.id != RUN_ID
    (difference,) = changed.differences_from(plan)
    assert f"--{name} was None, now {value}" in difference


@pytest.mark.parametrize(("default", "is_kept"), [(0.0, True), (1.0, False)])
def test_a_new_setting_of_a_query_changes_a_judge_runs_id_only_where_it_is_set(monkeypatch, default, is_kept):
    class LaterQuery(Query):
        temperature: float = default

    monkeypatch.setattr("edge_runner.judges.protocols.Query", lambda **old: LaterQuery(**old, temperature=0))
    assert (read_judge_plan(RELEASED / "judge/run").id == JUDGE_RUN_ID) == is_kept


def test_rewording_a_label_changes_the_refusal_and_no_id(plan, monkeypatch, tmp_path):
    monkeypatch.setitem(run_folder._LABELS, "patches", "the stickers")
    monkeypatch.setitem(judge_folder._LABELS, "the protocol", "the way of asking")
    judged = read_judge_plan(RELEASED / "judge/run")
    assert (plan.id, judged.id) == (RUN_ID, JUDGE_RUN_ID)
    assert plan.model_copy(update={"patches": {}}).differences_from(plan) == ["the stickers"]
    for name in ("judge.json", "records.jsonl"):
        (tmp_path / name).write_bytes((RELEASED / "judge/run" / name).read_bytes())
    with pytest.raises(OtherResultsError, match="left out: the way of asking vqascore"):
        judge_folder.claim_folder(tmp_path, judged.model_copy(update={"protocols": ["fooling"]}), False)


def test_a_label_stands_for_whole_words():
    labels = {"the judge": "the model"}
    found = [label_of(key, labels) for key in ("the judge", "the judge q8_0", "the judgement")]
    assert found == ["the model", "the model q8_0", "the judgement"]


def test_every_setting_has_an_argument_a_flag_and_a_place_in_the_plan():
    settings = RunSpec.of({}).options().keys()
    assert settings == {*CHANGED, *ADDED, "defence"}, "give the new setting a value in ADDED"
    for function in (measure, pack_bundle):
        assert settings <= signature(function).parameters.keys()
    commands = (
        typer.main.get_command(runner_cli.app),
        typer.main.get_command(bench_cli.app).commands["pack"],
    )
    for command in commands:
        assert settings <= {flag.name for flag in command.params}
    assert RunSpec.model_fields.keys() - RunPlan.model_fields.keys() == {"thresholds"}


@pytest.mark.parametrize("name", CHANGED | ADDED)
def test_a_setting_is_part_of_the_identity_unless_it_only_scores(name):
    plain, changed = RunSpec.of({}), RunSpec.of({name: (CHANGED | ADDED)[name]})
    assert RunSpec.of(changed.options()) == changed != plain
    assert (changed.identity() == plain.identity()) == (name in ("tau", "gamma"))


def test_every_first_setting_travels_in_a_bundle_of_the_first_format(toy, figures, tmp_path):
    spec = RunSpec.of({**CHANGED, "defence": "jpeg"})
    pack_bundle(toy, data=figures, limit=1, out=tmp_path / "toy.zip", **spec.options())
    runs = run_bundle(tmp_path / "toy.zip", device="cpu", out=tmp_path / "run")["runs"]
    assert [run["defence"] for run in runs] == [None, "jpeg:75"]
    assert {name: runs[0]["protocol"][name] for name in CHANGED} == CHANGED
    with zipfile.ZipFile(tmp_path / "toy.zip") as archive:
        texts = [archive.read("bundle.json"), (tmp_path / "run/run.json").read_bytes()]
    assert [json.loads(text)["format"] for text in texts] == [1, 1]
