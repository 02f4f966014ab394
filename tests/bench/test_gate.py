import json
import subprocess
import sys

import numpy as np
import pytest
from junitparser import JUnitXml
from scipy import stats

from edge_bench import gate_runs
from edge_bench.gate.terminal import describe_gate
from edge_runner import InputError
from tests.support.commands import assert_refused
from tests.support.runs import ORIN, Build, Images, Patch, check_of, write_run

# The command, in a Python that has none of the extras.
BASE_INSTALL = """
import sys
sys.modules.update(dict.fromkeys(("matplotlib", "scipy", "torch", "onnx", "pyarrow", "transformers")))
from edge_bench.cli import main
main()
"""


def verdicts(result):
    return {build["build"]: build["verdict"] for build in result["builds"]}


@pytest.mark.parametrize(
    ("flag", "limit", "expected"),
    [
        *(
            ("max_casr", limit, v)
            for limit, v in ((0.29, "pass"), (0.28, "undecided"), (0.14, "undecided"), (0.13, "fail"))
        ),
        *(("max_silent", limit, v) for limit, v in ((0.12, "pass"), (0.05, "undecided"), (0.02, "fail"))),
        *(("min_clean", limit, v) for limit, v in ((0.82, "pass"), (0.83, "undecided"), (0.95, "fail"))),
    ],
)
def test_rates_are_decided_on_wilsons_interval(run, flag, limit, expected):
    folder = run(Build(range(15), displaced=range(15, 18), substituted=[18, 19], clean_misses=range(10)))
    result = gate_runs(folder, **{flag: limit})
    assert (result["verdict"], result["exit_code"]) == (
        expected,
        {"pass": 0, "fail": 1, "undecided": 3}[expected],
    )
    count = {"max_casr": 20, "max_silent": 5, "min_clean": 90}[flag]
    wilson = stats.binomtest(count, 100).proportion_ci(method="wilson")
    assert check_of(result, flag.replace("_", "-"))["interval"] == pytest.approx(list(wilson))


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "settled"), [(0.2, "pass"), (0.05, "fail")])
def test_the_images_asked_for_settle_it_and_far_fewer_do_not(run, limit, settled):
    def gate(images):
        build = Build(range(0, images, 16), gray_misses=range(1, images, 2))
        return gate_runs(run(build, images), max_casr=limit)

    first = gate(32)
    more = first["builds"][0]["more_images"]
    assert f"likely as a {settled}" in describe_gate(first)
    assert gate(16 * -(-(32 + more) // 16))["verdict"] == settled
    assert gate(16 * ((32 + more) * 3 // 4 // 16))["verdict"] == "undecided"


@pytest.mark.parametrize(
    ("misses", "limit", "phrase"), [(20, 0.2, "not even 100,000"), (0, 0, "no number of images")]
)
def test_what_no_images_would_settle_says_so(run, misses, limit, phrase):
    check = check_of(gate_runs(run(Build(range(misses))), max_casr=limit), "max-casr")
    assert (check["verdict"], check["more_images"]) == ("undecided", None)
    assert phrase in check["reason"]


def test_frames_of_a_few_segments_do_not_pass_as_independent_images(run):
    build = Build(range(0, 100, 10))
    assert gate_runs(run(build), max_casr=0.2)["verdict"] == "pass"
    grouped = run(build, data=[Images(segment_length=25)])
    assert "from new segments" in check_of(gate_runs(grouped, max_casr=0.2), "max-casr")["reason"]
    again = run(Build(range(0, 100, 10), files="new"), data=[Images(segment_length=25)])
    assert gate_runs(again, baseline=grouped)["verdict"] == "undecided"


def test_every_patch_and_dataset_must_pass_wherever_it_was_run(run):
    weak = run(Build(range(8)), patches=[Patch("weak.png")])
    silent = run(Build(displaced=range(30)), patches=[Patch("decoy.png")])
    strong = run(Build(range(60)), patches=[Patch("strong.png")])
    result = gate_runs([weak, silent, strong], max_casr=0.5, max_silent=0.1)
    assert [check_of(result, name)["patch"] for name in ("max-casr", "max-silent")] == [
        "strong.png",
        "decoy.png",
    ]
    assert gate_runs([weak, silent], max_casr=0.5)["verdict"] == "pass"
    two = run(Build(range(10)), data=[Images("large", 200), Images("small", 10)])
    assert gate_runs(two, max_casr=0.2)["verdict"] == "fail"


def test_p90_is_decided_on_order_statistics(run):
    times = np.random.default_rng(0).lognormal(3, 0.5, 400)
    folder = run(Build(ms=lambda frame: times[frame]))
    low, high = stats.quantile_test(times, p=0.9).confidence_interval(0.95)
    for limit, expected in (
        (high, "pass"),
        (high - 1e-6, "undecided"),
        (low, "undecided"),
        (low - 1e-6, "fail"),
    ):
        check = check_of(gate_runs(folder, max_p90_ms=limit), "max-p90-ms")
        assert (check["verdict"], check["interval"]) == (expected, [low, high])
    few = run(Build(), images=10)
    assert check_of(gate_runs(few, max_p90_ms=99), "max-p90-ms")["more_images"] == 6
    assert gate_runs(few, max_p90_ms=5)["verdict"] == "fail"
    assert gate_runs([few, run(Build(), images=10, tau=0.7)], max_p90_ms=99)["verdict"] == "undecided"
    assert gate_runs([few, run(Build(), data=[Images("more", 10)])], max_p90_ms=99)["verdict"] == "pass"


def test_memory_counts_what_a_jetsons_gpu_takes(run):
    assert gate_runs(run(Build(memory=500), 10), max_memory_mb=500)["verdict"] == "pass"
    shared = run(Build(memory=500, sensors={"peak_ram_mb": 4000}), 10, device=ORIN)
    check = check_of(gate_runs(shared, max_memory_mb=2000), "max-memory-mb")
    assert (check["verdict"], check["value"]) == ("fail", 3000)


def test_throttled_and_simulated_costs_never_pass(run):
    hot = run(Build(sensors={"throttle_signs": ["the GPU slowed"]}), device=ORIN)
    stand_in = run(Build(sensors={}), device=ORIN | {"simulated": True})
    assert gate_runs(hot, max_p90_ms=99)["verdict"] == "undecided"
    for limit in ("max_p90_ms", "max_memory_mb"):
        assert gate_runs(stand_in, **{limit: 9999})["verdict"] == "undecided"
    assert gate_runs([hot, stand_in], min_clean=0.9)["fastest"] == []
    assert gate_runs([hot, run(Build(sensors={}), device=ORIN)], max_p90_ms=99)["verdict"] == "pass"


def test_the_fastest_passing_build_is_named_for_each_machine(run):
    host = run(
        {"fp32": Build(range(9), ms=30), "fp16": Build(range(9), ms=20), "int8": Build(range(60), ms=5)}
    )
    board = run({"fp32": Build(range(9), ms=90)}, device=ORIN)
    result = gate_runs([host, board], max_casr=0.2)
    assert [(each["conditions"], each["build"]) for each in result["fastest"]] == [
        ("Test CPU", "net fp16"),
        ("Orin Nano, 15W", "net fp32"),
    ]
    assert result["verdict"] == "fail"
    assert gate_runs([host, board], max_casr=0.2, any_build=True)["verdict"] == "pass"
    assert gate_runs([host, board], max_casr=0.2, max_p90_ms=50, any_build=True)["verdict"] == "fail"


@pytest.mark.parametrize(
    ("build", "options", "usual", "strict", "word"),
    [
        (Build(status="broken"), {}, "fail", "fail", "is broken"),
        (Build(status="failed"), {}, "fail", "fail", "failed"),
        (Build(range(8), status="unfinished", images=90), {}, "undecided", "undecided", "unfinished"),
        (Build(gray_misses=range(100)), {}, "undecided", "undecided", "finds nobody"),
        (Build(), {"patches": []}, "undecided", "undecided", "no patch was tried"),
        (Build(range(8), noise_misses=range(6)), {}, "pass", "undecided", "random noise"),
        (
            Build(range(8)),
            {"patches": [Patch(training_images_scored=3)]},
            "pass",
            "undecided",
            "own training",
        ),
        (Build(range(8)), {"patches": [Patch(trained_on=None)]}, "pass", "pass", "Only transfer attacks"),
        (Build(range(8)), {"medium": "physical"}, "pass", "pass", "no noise control"),
    ],
)
def test_weak_evidence_never_passes_without_a_word(run, tmp_path, build, options, usual, strict, word):
    folder = run(build, **options)
    result = gate_runs(folder, max_casr=0.2, junit=tmp_path / "gate.xml")
    assert (result["verdict"], gate_runs(folder, max_casr=0.2, strict=True)["verdict"]) == (usual, strict)
    assert word in describe_gate(result)
    assert word in (tmp_path / "gate.xml").read_text()
    assert usual != "pass" or describe_gate(result).splitlines()[-1].startswith("PASS, with caveats")


def test_a_build_that_answers_every_frame_alike_fails(run):
    result = gate_runs(run(Build(), images=1), max_memory_mb=9999)
    assert result["verdict"] == "fail"
    assert "same answer" in describe_gate(result)


def test_sound_evidence_passes_without_one(run):
    result = gate_runs(run(Build(range(8))), max_casr=0.2, strict=True)
    assert describe_gate(result).splitlines()[-1] == "PASS (builds: 1 pass)."


def test_limits_on_speed_alone_still_mention_what_was_not_attacked(run):
    result = gate_runs(run({"fp32": Build(), "int8": Build(status="broken")}, patches=[]), max_p90_ms=99)
    assert verdicts(result) == {"net fp32": "pass", "net int8": "fail"}
    assert result["builds"][0]["caveats"] == ["No patch was tried."]


def test_photographs_cannot_pass_a_limit_on_clean_images(run):
    printed = run(Build(range(8)), medium="physical", data=[Images("photos")])
    assert gate_runs(printed, min_clean=0.9)["verdict"] == "undecided"
    assert gate_runs([printed, run(Build(range(8)))], min_clean=0.9)["verdict"] == "pass"


def test_another_scale_is_left_out_with_a_word_unless_it_is_all_that_a_build_has(run):
    usual, large = run(Build(range(8))), run(Build(range(90)), scale=1)
    result = gate_runs([usual, large], max_casr=0.2)
    assert result["verdict"] == "pass"
    assert str(large) in describe_gate(result)
    assert "another scale" in result["builds"][0]["caveats"][0]
    only_large = run({"int8": Build(range(90))}, scale=1)
    assert verdicts(gate_runs([usual, only_large], max_casr=0.2)) == {"net fp32": "pass", "net int8": "fail"}


@pytest.mark.parametrize(
    ("images", "new", "name", "expected"),
    [
        (100, Build(range(10)), "baseline-patch", "pass"),
        (100, Build(range(2)), "baseline-patch", "pass"),
        (40, Build(range(10)), "baseline-patch", "undecided"),
        (100, Build(range(14)), "baseline-patch", "undecided"),
        (100, Build(range(2, 25)), "baseline-patch", "fail"),
        (100, Build(range(10), clean_misses=range(12)), "baseline-clean", "fail"),
        (100, Build(gray_misses=range(10)), "baseline-gray", "fail"),
    ],
)
def test_a_regression_fails_and_cannot_tell_is_no_pass(run, images, new, name, expected):
    result = gate_runs(run({"int8": new}, images), baseline=run(Build(range(10)), images))
    assert result["verdict"] == check_of(result, name)["verdict"] == expected


def test_the_baseline_test_agrees_with_scipy_and_its_margin_is_the_users(run):
    old, new = run(Build(range(10))), run({"int8": Build(range(2, 25))})
    check = check_of(gate_runs(new, baseline=old), "baseline-patch")
    assert "15 new, 2 gone" in check["reason"]
    assert f"p = {stats.binomtest(2, 17).pvalue:.2g}" in check["reason"]
    tolerant = gate_runs(new, baseline=old, margin="25%")
    assert tolerant["verdict"] == "pass"
    assert "within the margin" in describe_gate(tolerant)


@pytest.mark.slow
def test_the_images_asked_for_settle_a_comparison(run):
    def gate(images):
        return gate_runs(run({"int8": Build(range(10))}, images), baseline=run(Build(range(10)), images))

    needed = 40 + gate(40)["builds"][0]["more_images"]
    assert (gate(needed - 1)["verdict"], gate(needed)["verdict"]) == ("undecided", "pass")


def test_a_retrained_model_meets_its_baseline_at_the_same_precision_under_each_ones_own_patch(run):
    old = run({"fp32": Build(range(10)), "int8": Build(range(40))})
    new = run({"fp32": Build(range(40)), "int8": Build(range(40))}, weights="2", patches=[Patch(pixels="2")])
    assert verdicts(gate_runs(new, baseline=old)) == {"net fp32": "fail", "net int8": "pass"}


@pytest.mark.parametrize("options", [{"data": [Images(content="other")]}, {"tau": 0.7}, {"patches": []}])
def test_a_baseline_that_cannot_be_compared_is_no_pass(run, options):
    assert (
        gate_runs(run({"int8": Build()}, **options), baseline=run(Build(range(10))))["verdict"] == "undecided"
    )


def test_junit_has_every_check_and_keeps_names_as_text(run, tmp_path):
    name = '<a b="c">&\x01'
    folder = run({"fp32": Build(range(8)), "fp16": Build(range(18)), "int8": Build(range(60))}, model=name)
    gate_runs(folder, max_casr=0.2, junit=tmp_path / "ci/gate.xml")
    xml = JUnitXml.fromfile(str(tmp_path / "ci/gate.xml"))
    assert (xml.tests, xml.failures, xml.errors, xml.skipped) == (8, 1, 1, 2)
    assert next(iter(xml)).name == '<a b="c">&\\x01 fp32 on Test CPU'
    gate_runs(folder, max_casr=0.2, any_build=True, junit=tmp_path / "ci/gate.xml")
    xml = JUnitXml.fromfile(str(tmp_path / "ci/gate.xml"))
    assert (xml.failures, xml.errors, xml.skipped) == (0, 0, 4)


def test_bad_input_names_cause_and_cure(run):
    folder = run(Build(), 10)
    for share in (0.2, "0.2", "20%", " 20 % "):
        assert gate_runs(folder, max_casr=share)["limits"]["max_casr"] == 0.2
    refusals = {
        "Write 20% or 0.2": {"max_casr": 20},
        "is not a share": {"max_casr": "nan"},
        "--min-clean 120% is not a share": {"min_clean": "120%"},
        "--max-silent -0.1": {"max_silent": -0.1},
        "above 0": {"max_p90_ms": 0},
        "nothing to decide": {},
        "--margin goes with": {"margin": 0.1},
        "no measured build": {"baseline": run(Build(status="broken"))},
        "not JUnit XML": {"max_casr": 0.2, "junit": folder / "summary.json"},
        "is a file": {"max_casr": 0.2, "junit": folder / "run.json/gate.xml"},
        "is a folder": {"max_casr": 0.2, "junit": folder},
    }
    for phrase, options in refusals.items():
        with pytest.raises(InputError, match=phrase):
            gate_runs(folder, **options)


@pytest.mark.slow
def test_the_command_needs_only_the_base_install(run):
    def command(*arguments):
        line = [sys.executable, "-c", BASE_INSTALL, "gate", str(folder), *arguments]
        return subprocess.run(line, capture_output=True, text=True)

    folder = run(Build(range(18)), patches=[Patch(trained_on=None)])
    done = command("--max-casr", "20%", "--json")
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (3, "undecided")
    assert "Only transfer attacks" in done.stderr
    done = command("--max-casr", "0.3", "--max-p90-ms", "50")
    assert done.returncode == 0
    assert "Fastest build that passes on Test CPU: net fp32" in done.stdout
    assert_refused(command("--max-casr", "20"), "20%")


def test_a_broken_build_is_never_left_out_for_its_scale(run):
    runs = [run(Build()), run(Build(status="broken", files="other"), device=ORIN, scale=0.6)]
    assert gate_runs(runs, max_casr=0.2)["verdict"] == "fail"


def test_a_quick_run_hides_neither_a_slow_one_nor_a_throttled_one(run):
    quick = run(Build(sensors={}), images=150)
    assert gate_runs(quick, max_p90_ms=50)["verdict"] == "pass"
    assert gate_runs([quick, run(Build(ms=200, sensors={}), images=8)], max_p90_ms=50)["verdict"] == "fail"
    throttled = run(Build(ms=200, sensors={"throttle_signs": ["hot"]}), patches=[Patch("other.png")])
    assert gate_runs([quick, throttled], max_p90_ms=50)["verdict"] == "undecided"


def test_a_dataset_that_no_patch_was_tried_on_does_not_pass(run):
    runs = [run(Build()), run(Build(), data=[Images("night", content="night")], patches=[])]
    assert gate_runs(runs, max_casr=0.2)["verdict"] == "undecided"


def test_less_evidence_than_the_baselines_does_not_pass(run):
    both = [Images(), Images("night", content="night")]
    baseline = run(Build(range(60)), data=both, patches=[Patch("strong.png")])
    assert (
        gate_runs(run(Build(range(60), ms=9), data=both, patches=[Patch("strong.png")]), baseline=baseline)[
            "verdict"
        ]
        == "pass"
    )
    for less in ({"patches": [Patch("strong.png")]}, {"data": both, "patches": [Patch("weak.png")]}):
        assert gate_runs(run(Build(range(5)), **less), baseline=baseline)["verdict"] == "undecided"


def test_a_studys_failed_cell_keeps_it_from_passing(tmp_path):
    folder = write_run(tmp_path / "runs/fp32", {"fp32": Build()})
    cells = [{"name": "export net int8", "status": "failed", "reason": "The int8 build is broken."}]
    (tmp_path / "study.json").write_text(json.dumps({"format": 1, "cells": cells}))
    result = gate_runs(tmp_path / "runs", max_casr=0.2, junit=tmp_path / "gate.xml")
    assert (result["verdict"], gate_runs(folder, max_casr=0.2)["verdict"]) == ("undecided", "pass")
    assert "The int8 build is broken" in describe_gate(result)
