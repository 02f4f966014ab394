"""The gate knows how much of the intended evidence it has, and says what its verdict rests on."""

import json
import re
import shutil

import pytest

from edge_bench import gate_runs
from edge_bench.gate.terminal import describe_gate
from edge_devices.cpu_load import CpuLoad
from edge_runner import InputError
from tests.support.runs import ORIN, Build, Images, check_of


def edit_records(folder, change):
    records = folder / "records.jsonl"
    records.write_text(change(records.read_text()))
    return folder


@pytest.mark.parametrize(
    ("flag", "value", "passing", "undecided", "failing"),
    [
        ("max_hidden", 0.1, 0.18, 0.1, 0.05),
        ("max_lost", 0.3, 0.4, 0.3, 0.2),
        ("max_ghosts", 0.7, 0.85, 0.7, 0),
    ],
)
def test_hidden_lost_and_ghosts_have_their_own_limits(run, flag, value, passing, undecided, failing):
    folder = run(Build(range(10), substituted=range(10, 30), decoyed=range(30, 80)))
    for limit, verdict in ((passing, "pass"), (undecided, "undecided"), (failing, "fail")):
        result = gate_runs(folder, **{flag: limit})
        check = check_of(result, flag.replace("_", "-"))
        assert (result["verdict"], check["value"]) == (verdict, pytest.approx(value))


@pytest.mark.parametrize("strict", [False, True])
def test_mostly_unreadable_images_do_not_pass(run, strict):
    folder = run(Build(range(8)), data=[Images(count=80, unreadable=320)])
    for limit in ({"min_clean": 0.9}, {"max_p90_ms": 99}):
        result = gate_runs(folder, **limit, strict=strict)
        assert result["verdict"] == "undecided"
        assert "Only 80 of the 400 images" in describe_gate(result)


def test_a_few_unreadable_images_are_named_and_count_as_failures(run):
    folder = run(Build(range(8)), data=[Images(unreadable=4)])
    result = gate_runs(folder, max_hidden=0.2, strict=True)
    assert result["verdict"] == "pass"
    assert "4 of 104 images could not be used" in result["builds"][0]["caveats"][0]
    assert gate_runs(run(Build(range(8))), max_hidden=0.16)["verdict"] == "pass"
    assert gate_runs(folder, max_hidden=0.16)["verdict"] == "undecided"


def test_a_dataset_of_which_nothing_was_measured_does_not_pass(run):
    folder = run(Build(range(8)), data=[Images(), Images("night", count=0, unreadable=50)])
    assert gate_runs(folder, max_hidden=0.2)["verdict"] == "undecided"


def test_the_thresholds_are_shown_and_can_be_pinned(run, tmp_path):
    build = Build(range(8), faint=range(8, 50))
    usual, lenient = run(build), run(build, gamma=0.3)
    assert "γ 0.5; τ 0.5; patch scale 0.5" in describe_gate(gate_runs(usual, max_hidden=0.2))
    result = gate_runs(lenient, max_hidden=0.2, junit=tmp_path / "gate.xml")
    assert (result["verdict"], result["builds"][0]["settings"][0]["gamma"]) == ("pass", 0.3)
    assert "not the model's own 0.5" in result["builds"][0]["caveats"][1]
    assert "γ 0.3; τ 0.5" in (tmp_path / "gate.xml").read_text(encoding="utf-8")
    assert gate_runs(lenient, max_hidden=0.2, gamma=0.5)["verdict"] == "fail"
    (caveat,) = gate_runs(usual, max_hidden=0.2, gamma=0.3)["builds"][0]["caveats"]
    assert caveat.startswith("No patch was trained with --gamma 0.3 or less")


def test_a_run_without_its_summary_needs_its_thresholds(run):
    folder = run(Build(range(8)), gamma=0.7)
    (folder / "summary.json").unlink()
    assert gate_runs(folder, max_hidden=0.2, strict=True)["verdict"] == "undecided"
    assert gate_runs(folder, max_hidden=0.2, strict=True, tau=0.5, gamma=0.5)["verdict"] == "pass"


def test_a_baseline_is_not_compared_across_thresholds(run):
    old, new = run(Build(range(10))), run(Build(range(10), faint=range(10, 50), files="new"), gamma=0.3)
    assert "scored at γ 0.5" in check_of(gate_runs(new, baseline=old), "baseline")["reason"]
    assert [gate_runs(new, baseline=old, gamma=g)["verdict"] for g in (None, 0.5, 0.3)] == [
        "undecided",
        "fail",
        "pass",
    ]


def test_a_baseline_with_the_same_casr_is_compared_on_who_is_hidden(run):
    result = gate_runs(run(Build(range(40), files="new")), baseline=run(Build(decoyed=range(40))))
    found = [check_of(result, f"baseline-{name}")["verdict"] for name in ("hidden", "lost", "patch")]
    assert found == ["fail", "fail", "pass"]


@pytest.mark.parametrize(
    ("ms", "margin", "expected"),
    [
        (11.5, None, "pass"),
        (13, None, "fail"),
        (13, "50%", "pass"),
        (lambda n: 10 + 90 * (n % 5 == 0), None, "fail"),
    ],
)
def test_a_slower_build_is_a_regression(run, ms, margin, expected):
    result = gate_runs(run(Build(range(9), ms=ms)), baseline=run(Build(range(9))), latency_margin=margin)
    assert result["verdict"] == check_of(result, "baseline-latency")["verdict"] == expected


def test_latency_on_another_machine_is_not_compared_and_the_gate_says_so(run):
    old, new = run(Build(range(9))), run(Build(range(9), ms=50), device=ORIN)
    assert "Latency was not compared" in gate_runs(new, baseline=old)["builds"][0]["caveats"][0]
    assert gate_runs(new, baseline=old, latency_margin=0.2)["verdict"] == "undecided"


@pytest.mark.parametrize(("found", "usual"), [(80, "pass"), (40, "undecided")])
def test_a_build_that_finds_few_people_does_not_pass_as_robust(run, found, usual):
    missed = range(found, 400)
    folder = run(Build(range(6), clean_misses=missed, gray_misses=missed), 400)
    assert [gate_runs(folder, max_casr=0.3, strict=s)["verdict"] for s in (False, True)] == [
        usual,
        "undecided",
    ]


def test_a_limit_on_silent_failures_does_not_pass_over_the_hidden(run):
    folder = run(Build(range(50), substituted=range(50, 55)))
    (caveat,) = gate_runs(folder, max_silent=0.25)["builds"][0]["caveats"]
    assert "No limit covers the hidden, who are 50 of 100" in caveat
    assert gate_runs(folder, max_silent=0.25, strict=True)["verdict"] == "undecided"
    assert gate_runs(folder, max_silent=0.25, max_hidden=0.7, strict=True)["verdict"] == "pass"


def test_a_decoy_alone_does_not_show_that_nobody_can_hide(run):
    folder = run(Build(decoyed=range(90)))
    caveats = " ".join(gate_runs(folder, max_hidden=0.1)["builds"][0]["caveats"])
    assert "No attack put --max-hidden to the test" in caveats
    assert "No limit covers false boxes" in caveats
    assert gate_runs(folder, max_hidden=0.1, strict=True)["verdict"] == "undecided"


@pytest.mark.parametrize(
    ("timings", "count"), [("{}", 0), ('{"inference":0}', 0), ('{"inference":-1}', 0), ("{}", 300)]
)
def test_records_without_a_time_pass_no_latency_limit(run, timings, count):
    folder = edit_records(
        run(Build()), lambda text: re.sub(r'\{"inference":10.0\}', timings, text, count=count)
    )
    result = gate_runs(folder, max_p90_ms=99)
    assert result["verdict"] == "undecided"
    assert "hold no time" in check_of(result, "max-p90-ms")["reason"]


def test_timings_beside_other_processes_pass_no_latency_limit(run):
    def measured(contended_seconds):
        load = CpuLoad(
            2, 0, seconds=10, other_cpu_seconds=contended_seconds, contended_seconds=contended_seconds
        )
        return gate_runs(run(Build(sensors={"cpu_load": load})), max_p90_ms=99)

    assert measured(0)["verdict"] == "pass"
    assert "Other processes took the CPU" in check_of(measured(5), "max-p90-ms")["reason"]
    assert (measured(5)["verdict"], measured(5)["builds"][0]["p50_ms"]) == ("undecided", None)


def test_repeated_records_and_copies_are_no_further_frames(run, tmp_path):
    few = run(Build(), 10)
    copy = edit_records(shutil.copytree(few, tmp_path / "copy"), lambda text: text * 5)
    for runs in (copy, [few, copy]):
        assert "has 40" in check_of(gate_runs(runs, max_p90_ms=99), "max-p90-ms")["reason"]


def test_records_of_more_images_than_were_selected_do_not_pass(run):
    folder = edit_records(run(Build(), 10), lambda text: text + text.replace(".jpg", "b.jpg"))
    assert "only 10 were selected" in check_of(gate_runs(folder, max_p90_ms=99), "build")["reason"]


@pytest.mark.parametrize("also_lost", [(), ("summary.json",), ("records.jsonl",)])
def test_a_run_that_lost_its_plan_is_not_passed_over(run, tmp_path, also_lost):
    run(Build(range(8)))
    for name, text in (("records.jsonl", '{"loss": 1}\n'), ("summary.json", '{"runs": 3}')):
        (tmp_path / f"foreign-{name}").mkdir()
        (tmp_path / f"foreign-{name}" / name).write_text(text)
    assert gate_runs(tmp_path, max_hidden=0.2)["verdict"] == "pass"
    failing = run({"int8": Build(range(90))})
    for name in ("run.json", *also_lost):
        (failing / name).unlink()
    with pytest.raises(InputError, match=r"has no run\.json"):
        gate_runs(tmp_path, max_hidden=0.2)


def test_ghosts_that_a_record_had_no_room_for_do_not_pass(run):
    def crowded(text):
        first, rest = text.split("\n", 1)
        record = json.loads(first)
        record["prediction"]["boxes"] *= 20
        return f"{json.dumps(record)}\n{rest}"

    assert (
        "no room"
        in check_of(gate_runs(edit_records(run(Build()), crowded), max_ghosts=1), "max-ghosts")["reason"]
    )


def test_int8_that_ran_in_float_passes_no_latency_limit(run):
    on_cuda = Build(provider="CUDAExecutionProvider")
    fp32, int8 = gate_runs(run({"fp32": on_cuda, "int8": on_cuda}), max_p90_ms=99)["builds"]
    assert (fp32["verdict"], int8["verdict"]) == ("pass", "undecided")


def test_memory_within_reach_of_a_jetsons_page_pool_is_undecided(run):
    folder = run(Build(sensors={"peak_ram_mb": 4000}, unseen_pool_mb=900), 10, device=ORIN)
    found = [gate_runs(folder, max_memory_mb=limit)["verdict"] for limit in (2000, 3500, 4000)]
    assert found == ["fail", "undecided", "pass"]
