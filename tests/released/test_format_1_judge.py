"""A judge run of the LLaVA twin and an evaluator, as the first release wrote it."""

from edge_bench import build_report, judge_images
from tests.support.released import assert_same_figures, contents, read_json


def test_the_judge_run_resumes_without_new_attacks_or_scores(frozen):
    out = frozen / "judge/run"
    then, work = read_json(out / "summary.json"), contents(out, "records.jsonl", "*.png")
    written = {path: path.stat().st_mtime_ns for path in out.rglob("*.png")}
    now = judge_images(
        frozen / "judge/llava-twin",
        data=frozen / "judge/items/items.csv",
        attack=["asi", "padding"],
        steps=2,
        defence="crop",
        evaluator=f"{frozen}/judge/dark.py:score",
        threads=1,
        out=out,
    )
    assert_same_figures(now, then)
    assert contents(out, "records.jsonl", "*.png") == work
    assert {path: path.stat().st_mtime_ns for path in written} == written


def test_the_judge_run_goes_into_a_report(frozen):
    build_report(frozen / "judge/run", out=frozen / "report")
    page = (frozen / "report/report.html").read_text(encoding="utf-8")
    assert all(name in page for name in ("llava-twin", "dark:score", "asi", "padding"))
