"""Who is hidden or lost, and how that is put into words."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_runner import InputError, measure, rescore
from edge_runner.report.opening import opening_of_run
from edge_runner.report.terminal import print_summary
from edge_runner.results.matching import Detection, match
from host_trainer import train_patch
from tests.support.runs import Build, Images, Patch, write_run

PERSON, OTHER = (0, 0, 40, 100), (30, 0, 70, 100)


def matched(objects, *boxes):
    return match([Detection.among(objects, box, 1) for box in boxes], len(objects), 0.5)


@pytest.mark.parametrize(
    ("boxes", "state", "ghosts"),
    [
        ([], "hidden", 0),
        ([(0, 0, 40, 50)], "found", 0),
        ([(0, 0, 40, 49)], "misplaced", 1),
        ([(10, 40, 30, 60), PERSON], "found", 1),
        ([PERSON, PERSON], "found", 1),
        ([(30, 0, 50, 20)], "misplaced", 1),
        ([(31, 0, 51, 20)], "hidden", 1),
        ([(0, 0, 300, 300)], "misplaced", 1),
        ([(5, 5, 5, 5)], "hidden", 1),
    ],
)
def test_one_person_at_the_boundaries(boxes, state, ghosts):
    assert matched([PERSON], *boxes) == ((state,), ghosts)


def test_a_box_finds_one_object_and_a_matched_box_touches_no_other():
    near = (5, 0, 45, 100)
    assert matched([PERSON, near], near) == (("hidden", "found"), 0)
    assert matched([PERSON, near], near, near) == (("found", "found"), 0)
    assert matched([PERSON, OTHER], OTHER, (0, 0, 10, 10)) == (("misplaced", "found"), 1)


boxes = st.builds(lambda x, y, w, h: (x, y, x + w, y + h), *[st.integers(0, 9)] * 2, *[st.integers(1, 9)] * 2)


@given(st.lists(boxes, max_size=3), st.lists(boxes, max_size=5))
def test_every_box_is_a_find_or_a_ghost(objects, drawn):
    states, ghosts = matched(objects, *drawn)
    assert states.count("found") + ghosts == len(drawn)


@pytest.mark.parametrize("is_vlm", [False, True])
def test_the_counts_of_a_run(tmp_path, is_vlm):
    build = Build(
        range(10),
        displaced=range(10, 15),
        substituted=range(15, 22),
        decoyed=range(22, 52),
        clean_misses=range(4),
        gray_misses=[0, 99],
        noise_misses=[0, 1],
    )
    (run,) = rescore(write_run(tmp_path, {"fp32": build}, is_vlm=is_vlm))["runs"]
    expected = {"targets": 100, "clean_found": 96, "gray_found": 98, "hidden": 14, "lost": 21, "misses": 51}
    expected |= {"ghosts": 42, "gray_ghosts": 0, "hidden_rate": 14 / 98, "noise_lost_rate": 1 / 98}
    assert (
        {key: run[key] for key in expected} == {key: run["datasets"][0][key] for key in expected} == expected
    )


def test_nobody_who_still_has_a_box_is_called_lost_or_hidden(tmp_path, capsys):
    summary = rescore(write_run(tmp_path, {"fp32": Build(decoyed=range(100))}))
    assert summary["runs"][0]["casr"] == 1
    assert summary["verdict"].startswith("patch.png hides none of 100 people")
    print_summary({**summary, "folder": str(tmp_path)}, as_json=False)
    printed = capsys.readouterr().out
    assert printed.index("Hidden") < printed.index("Lost") < printed.index("Ghosts") < printed.index("cASR")
    assert "Do not read this as safe" in printed
    assert "lose" not in printed + json.dumps(summary)


@pytest.mark.parametrize(
    ("images", "build", "phrase"),
    [(4, Build(range(4)), "too few images"), (100, Build(range(4)), "cannot be told from")],
)
def test_too_few_images_are_told_apart_from_a_failed_attack(tmp_path, images, build, phrase):
    (run,) = rescore(write_run(tmp_path, {"fp32": build}, data=[Images(count=images)]))["runs"]
    said = " ".join([run["verdict"], *run["warnings"]])
    assert [each for each in ("too few images", "cannot be told from") if each in said] == [phrase]


def test_a_patch_from_another_build_has_one_name(tmp_path, capsys):
    patches = [Patch(), Patch("aware.png", aware_of="int8")]
    summary = rescore(write_run(tmp_path, {"int8": Build(range(20))}, patches=patches))
    print_summary({**summary, "folder": str(tmp_path)}, as_json=False)
    said = capsys.readouterr().out + summary["verdict"] + str(summary["runs"][0]["warnings"])
    assert "transfer" in said
    assert "replayed" not in said


def test_a_patch_that_was_trained_on_stretched_frames_is_a_transfer_to_letterboxed_ones(toy, figures):
    patch = train_patch(toy, figures, passes=8, limit=4)["path"]
    runs = (
        measure(toy, patch=patch, data=figures, limit=2, resize=r)["runs"][0]
        for r in ("stretch", "letterbox")
    )
    assert [run["patch"]["attack"] for run in runs] == ["direct", "transfer"]


def test_a_lower_threshold_is_priced_as_a_rescore_would(tmp_path):
    run = write_run(tmp_path, {"fp32": Build(range(5), faint=range(5, 18), clean_misses=range(7))})
    summary = rescore(run)
    rows = {row["gamma"]: row for row in summary["worst_case"][0]["by_gamma"]}
    keys = ("gray_found", "hidden", "lost", "ghosts", "clean_ghosts")
    for gamma in (0.1, 0.3, 0.5, 0.8):
        (again,) = rescore(run, gamma=gamma)["runs"]
        assert [rows[gamma][key] for key in keys] == [again[key] for key in keys]
    assert (rows[0.3]["clean_ghosts"], rows[0.1]["clean_ghosts"]) == (0, 7)
    assert "at γ 0.3 instead of 0.5, 5 of these 18 people stay hidden" in opening_of_run(summary).steps[0]


@pytest.mark.parametrize(("faint", "advice"), [(4, "helps little"), (5, "The cheapest remedy")])
def test_a_threshold_that_brings_few_back_is_not_called_a_remedy(tmp_path, faint, advice):
    run = write_run(tmp_path, {"fp32": Build(range(faint, 20), faint=range(faint))})
    assert advice in opening_of_run(rescore(run)).steps[0]


def test_a_model_that_finds_almost_nobody_is_called_misread_and_shown(toy, figures, blue_patch, tmp_path):
    result = measure(toy, patch=blue_patch, data=figures, split="all", limit=6, tau=1, out=tmp_path)
    assert result["runs"][0]["probably_misread"]
    assert "the labels or the class are probably misread" in result["verdict"]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("No patch, and no box fits the label.</figcaption>") == 3


def test_records_that_repeat_count_once_and_those_that_disagree_are_refused(tmp_path):
    records = write_run(tmp_path, {"fp32": Build(range(3))}, data=[Images(count=10)]) / "records.jsonl"
    lines = records.read_text()
    records.write_text(lines * 3)
    (run,) = rescore(tmp_path)["runs"]
    assert (run["images"], run["latency_ms"]["samples"], run["repeated_records"]) == (10, 40, 80)
    for changed, cause in (
        (lines.replace("0.55", "0.56"), "and they differ"),
        (lines.replace("patch.png", "other.png"), "does not list"),
        (lines.replace('"fp32"', '"fp8"'), "does not list"),
    ):
        records.write_text(lines + changed)
        with pytest.raises(InputError, match=cause):
            rescore(tmp_path)
