"""A study of the toy detector and one of a judge, with their cells, as the first release wrote them.

The paths in their study.json were made relative, and of their reports only report.md is kept.
"""

import pytest

from edge_bench import gate_runs, run_study
from tests.support.released import assert_same_figures, contents, read_json
from tests.support.studies import statuses


@pytest.mark.parametrize("name", ["study", "judge"])
def test_the_study_resumes_in_its_own_folder_without_new_work(frozen, monkeypatch, name):
    store, out = frozen / name / "store", frozen / name / "results"
    monkeypatch.setenv("EDGEPATCH_HOME", str(store))
    cells, work = statuses(read_json(out / "study.json")), contents(store, "*.jsonl", "*.png", "*.onnx")
    summaries = {path: read_json(path) for path in contents(out, "summary.json")}

    result = run_study(frozen / name / "study.toml", out=out)
    assert result["complete"]
    assert statuses(result) == dict.fromkeys(cells, "reused")
    assert contents(store, "*.jsonl", "*.png", "*.onnx") == work
    assert set(out.rglob("summary.json")) == set(summaries)
    for path, then in summaries.items():
        assert_same_figures(read_json(path), then)


def test_the_studys_results_are_gated_as_they_are(frozen):
    result = gate_runs(frozen / "study/results", min_clean=0.1)
    assert result["verdict"] == "pass"
    assert sorted(build["precision"] for build in result["builds"]) == ["fp32", "int8"]
