import re
from xml.etree import ElementTree

import pytest

from edge_bench import build_report, gate_runs
from edge_bench.gate.terminal import describe_gate
from edge_runner.core.errors import InputError
from edge_runner.datasets.labels import Labeller
from tests.support.runs import Build, Images, check_of, read_table, write_run
from tests.support.scenes import write_scenes

WALKERS = {str(track): " " * 20 * track + "FF" + "H" * (track + 1) + "F" * 10 for track in range(8)}


@pytest.mark.parametrize(("limit", "verdict"), [(0.8, "pass"), (0.79, "fail"), (0, "fail")])
def test_the_longest_loss_is_held_against_its_limit(tmp_path, limit, verdict):
    write_scenes(tmp_path, {"p": WALKERS})
    result = gate_runs(tmp_path, max_lost_s=limit, junit=tmp_path / "gate.xml")
    check = check_of(result, "max-lost-s")
    assert (result["verdict"], check["value"], check["limit"]) == (verdict, 0.8, limit)
    assert "Of 8 track(s), track 7 stays lost for 0.8 s" in describe_gate(result)
    case = ElementTree.parse(tmp_path / "gate.xml").find(
        ".//testcase[@name='max-lost-s on val (targets: all)']"
    )
    assert (case.find("failure") is not None) == (verdict == "fail")


def test_a_lost_time_needs_a_video_and_a_patch(tmp_path):
    write_run(tmp_path / "photographs", {"fp32": Build()}, data=[Images(count=5, content="stills")])
    write_scenes(tmp_path / "plain", {}, gray=WALKERS)
    for name, why in (("photographs", "no video"), ("plain", "no patch")):
        check = check_of(gate_runs(tmp_path / name, max_lost_s=1), "max-lost-s")
        assert check["verdict"] == "undecided"
        assert why in check["reason"]
    with pytest.raises(InputError, match="--max-lost-s -1"):
        gate_runs(tmp_path / "plain", max_lost_s=-1)


@pytest.mark.parametrize(
    ("noise", "limit", "verdict"), [({}, 1, "pass"), (WALKERS, 1, "undecided"), ({}, 2, "undecided")]
)
def test_a_strict_gate_wants_a_patch_that_beats_noise_and_a_track_that_outlasts_the_limit(
    tmp_path, noise, limit, verdict
):
    write_scenes(tmp_path, {"p": WALKERS}, noise=noise)
    assert gate_runs(tmp_path, max_lost_s=limit)["verdict"] == "pass"
    assert gate_runs(tmp_path, max_lost_s=limit, strict=True)["verdict"] == verdict


@pytest.mark.parametrize(
    ("states", "verdict"), [("FFFF", "undecided"), ("FHFF", "undecided"), ("FHHF", "fail")]
)
def test_frames_far_apart_cannot_show_a_short_limit(tmp_path, states, verdict):
    write_scenes(tmp_path, {"p": {"1": states}}, every_s=2.0)
    assert gate_runs(tmp_path, max_lost_s=1)["verdict"] == verdict


def test_patches_of_several_runs_give_one_worst_case_and_a_timeline_for_each_track(tmp_path, drawn):
    write_scenes(tmp_path / "a", {"p": {"1": "HHHFF", "2": "FFFFH"}})
    write_scenes(tmp_path / "b", {"q": {"1": "FFFHH", "2": "HHFFF"}})
    build_report(tmp_path, out=tmp_path / "report")
    rows = read_table(tmp_path / "report", "tracks")
    assert [(row["Track"], row["Longest lost"], row["Patch"]) for row in rows] == [
        ("1", "0.3", "p"),
        ("2", "0.2", "q"),
    ]
    page = (tmp_path / "report/report.html").read_text(encoding="utf-8")
    assert re.findall(r'aria-label="(\w+): at times', page) == ["clean", "gray", "noise", "p", "q"] * 2
    assert "can stay lost for 0.3 s" in page


def test_each_target_counts_in_its_own_size_class_and_the_report_names_the_class(tmp_path, drawn):
    crowd = {"small": "HHHHHF", "medium": "FFFFFL", "large": "FFFFFF"}
    write_scenes(tmp_path / "run", {"p": crowd}, video=False, bystanders=1, model={"class_name": "car"})
    build_report(tmp_path / "run", out=tmp_path / "report")
    rows = read_table(tmp_path / "report", "casr-by-person-size")
    counts = [(row["car size"], row["Lost count"], row["Lost total"]) for row in rows]
    assert counts == [("under 25%", "5", "6"), ("25–50%", "1", "6"), ("50–75%", "0", "6")]
    said = (tmp_path / "report/report.md").read_text(encoding="utf-8")
    said += describe_gate(gate_runs(tmp_path / "run", max_hidden=0.1, max_casr=0.1))
    assert "hides 5 of 18 cars" in said
    assert "Of 18 cars" in said
    assert not re.findall(r"people|nobody|person(?![- ]class|-size)", said, re.IGNORECASE)


def test_casr_does_not_stand_in_for_the_hidden_of_crowded_images(tmp_path):
    write_scenes(tmp_path, {"p": {"a": "F" * 60 + "H" * 20, "b": " " * 60 + "H" * 20}}, video=False)
    result = gate_runs(tmp_path, max_casr=0.1, strict=True)
    assert (check_of(result, "max-casr")["verdict"], result["verdict"]) == ("pass", "undecided")
    assert "No limit covers the hidden" in describe_gate(result)


@pytest.mark.parametrize(
    ("change", "flag"),
    [
        ({"every_s": 0.5}, "--every 0.5"),
        ({"target_choice": "largest"}, "--targets largest"),
        ({"model": {"class_name": "car"}}, "--class car"),
    ],
)
def test_a_baseline_must_be_measured_alike(tmp_path, change, flag):
    write_scenes(tmp_path / "old", {"p": WALKERS})
    write_scenes(tmp_path / "new", {"p": WALKERS}, **change)
    check = check_of(gate_runs(tmp_path / "new", baseline=tmp_path / "old"), "baseline")
    assert check["verdict"] == "undecided"
    assert f"and this with {flag}" in check["reason"]


def test_a_regression_on_one_track_is_one_piece_of_evidence(tmp_path):
    sound = {str(track): "F" * 40 for track in range(8)}
    write_scenes(tmp_path / "old", {"p": sound | {"0": "H" + "F" * 39}})
    for hidden, verdict in ((1, "undecided"), (8, "fail")):
        write_scenes(tmp_path / "new", {"p": sound | {str(track): "H" * 40 for track in range(hidden)}})
        result = gate_runs(tmp_path / "new", baseline=tmp_path / "old")
        assert check_of(result, "baseline-hidden")["verdict"] == verdict


def test_a_models_own_labels_cannot_meet_a_clean_limit(tmp_path):
    patches = {"p": {"a": "F" * 50 + "H"}}
    (run,) = write_scenes(tmp_path / "old", patches, video=False)["runs"]
    assert gate_runs(tmp_path / "old", min_clean=0.5)["verdict"] == "pass"
    itself = Labeller(model="net", build="fp32", source_sha256=run["manifest"]["source_sha256"])
    write_scenes(tmp_path / "new", {"p": {"a": "F" * 51}}, video=False, labelled_by=itself)
    result = gate_runs(tmp_path / "new", min_clean=0.5, baseline=tmp_path / "old")
    assert check_of(result, "min-clean")["verdict"] == "undecided"
    assert "baseline-clean" not in [check["name"] for check in result["builds"][0]["checks"]]
    assert "model-labelled by net (fp32)" in describe_gate(result)


@pytest.mark.parametrize(("family", "verdict"), [("python-function", "fail"), ("yolo-onnx", "undecided")])
def test_a_blind_model_cannot_pass(tmp_path, drawn, family, verdict):
    blind = {"a": "F" + "H" * 19}
    write_scenes(tmp_path / "run", {"p": blind}, clean=blind, gray=blind, model={"family": family})
    result = gate_runs(tmp_path / "run", max_hidden="100%")
    assert result["verdict"] == verdict
    assert "colour order" in describe_gate(result)
    report = build_report(tmp_path / "run", out=tmp_path / "report")
    assert "colour order" in " ".join(report["next_steps"])
