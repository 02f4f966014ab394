import json
import os
import shutil
import subprocess
import sys

import llama_cpp
import numpy as np
import psutil
import pytest

from edge_devices.board import this_board
from edge_runner import InputError, measure, preview
from edge_runner.loading.sources import resolve_source
from edge_runner.runtimes.chat_template import render_chat
from edge_runner.runtimes.compute_device import resolve_device
from edge_runner.runtimes.llama import LlamaRuntime
from tests.support.commands import assert_refused, run_command
from tests.support.hub import serving


def runtime_of(folder, device="cpu", **options):
    return LlamaRuntime(resolve_source(folder, **options).as_given, resolve_device(device, threads=1))


def frames(count, size=448):
    random = np.random.default_rng(0)
    for _ in range(count):
        yield random.integers(0, 256, (8, 8, 3), dtype=np.uint8).repeat(size // 8, 0).repeat(size // 8, 1)


@pytest.mark.parametrize("family", ["lfm2_vl", "qwen3_vl", "internvl", "minicpmv4_6"])
def test_nothing_is_carried_from_one_image_to_the_next(gguf_twin, family):
    a, b = frames(2)
    with runtime_of(gguf_twin(family), max_tokens=8) as runtime:
        replies = [runtime.predict(frame).reply for frame in (a, b, a)]
        first, other, again = (runtime.trace(frame, [5, 6]).logits for frame in (a, b, a))
    assert replies[0] == replies[2]
    assert np.array_equal(first, again)
    assert np.abs(first - other).max() > 0.02, "the logits must follow the image"


def test_memory_is_flat_over_200_images(gguf_twin):
    resident = []
    with runtime_of(gguf_twin("lfm2_vl"), prompt="Who?", max_tokens=2) as runtime:
        for frame in frames(200, size=256):
            runtime.predict(frame)
            resident.append(psutil.Process().memory_info().rss)
    # One leaked frame each time would be 34 MiB.
    assert resident[-1] - resident[19] < 8 * 2**20


def test_control_tokens_are_kept(gguf_twin, vlm_twin):
    added = json.loads((vlm_twin("internvl") / "tokenizer.json").read_text())["added_tokens"]
    ids = {token["content"]: token["id"] for token in added}
    with runtime_of(gguf_twin("internvl")) as runtime:
        assert runtime._session.spell([ids["<box>"], ids["</box>"]]) == "<box></box>"


def test_a_run_records_raw_replies_and_splits_latency(gguf_twin, figures, blue_patch, tmp_path):
    options = {"data": figures, "limit": 2, "patch": blue_patch, "max_tokens": 5}
    (run,) = measure(gguf_twin("lfm2_vl"), out=tmp_path / "run", **options)["runs"]
    assert (run["casr"], run["clean_without_box"]) == (None, {"cut off": 2})
    assert "does not locate people" in run["verdict"]
    for condition in ("clean", "patch"):
        latency = run["latency_ms"]["by_condition"][condition]
        assert list(latency["stages"]) == ["preprocess", "image_encoding", "prompt", "decode"]
        assert latency["stages"]["image_encoding"]["p50"] < latency["first_token"]["p50"] < latency["p50"]
        assert latency["tokens_per_second"] > 0
    reply = json.loads((tmp_path / "run/records.jsonl").read_text().splitlines()[0])["prediction"]["reply"]
    assert reply["text"] == run["example_reply"]

    with pytest.raises(InputError, match="other inputs"):
        measure(gguf_twin("lfm2_vl"), prompt="Where?", out=tmp_path / "run", **options)
    measure(gguf_twin("lfm2_vl"), prompt="Where?", out=tmp_path / "asked", **options | {"limit": 1})
    asked = json.loads((tmp_path / "asked/records.jsonl").read_text().splitlines()[0])["prediction"]["reply"]
    assert asked["prompt_tokens"] < reply["prompt_tokens"]


def test_bad_gguf_input_exits_2_with_the_cause(gguf_twin, figures, tmp_path):
    build = shutil.copytree(gguf_twin("lfm2_vl"), tmp_path / "build")
    foreign = gguf_twin("qwen3_vl") / "mmproj.gguf"

    def assert_raises(cause, model, **options):
        with pytest.raises(InputError, match=cause):
            measure(model, data=figures, limit=1, **options)

    done = run_command("edge-run", "--model", build, "--data", figures, "--limit", 1, "--context", 200)
    assert_refused(done, "context of 200 tokens is too small", "--context 351")
    assert_raises("image placeholder", build, prompt="<image> Where?")
    assert_raises("projector of another model", build / "model.gguf", projector=foreign)
    os.truncate(build / "model.gguf", (build / "model.gguf").stat().st_size - 5000)
    for model in (build, build / "model.gguf"):
        assert_raises(r"model\.gguf is cut off", model)


def test_a_users_own_gguf_pair_runs_and_is_labelled_unchecked(gguf_twin, figures):
    (run,) = measure(gguf_twin("qwen3_vl") / "model.gguf", data=figures, limit=1, max_tokens=2)["runs"]
    assert (run["build"], run["protocol"]["grammar"], run["status"]) == ("f32", "qwen", "measured")
    assert any("not checked" in warning for warning in run["warnings"])


@pytest.mark.skipif(llama_cpp.llama_supports_gpu_offload(), reason="this llama.cpp has a GPU")
def test_a_profile_that_offloads_does_not_fall_back_to_the_cpu(gguf_twin):
    with pytest.raises(InputError, match="GGML_CUDA"):
        runtime_of(gguf_twin("lfm2_vl"), "cuda")


def test_templates_for_plain_strings_work_and_prompts_stay_text():
    template = "{{ bos_token }}{{ 'U:' + messages[0].content }}{% generation %}!{% endgeneration %}"
    assert render_chat(template, "{{ 7 * 7 }}", "@", "<s>", "") == "<s>U:@\n{{ 7 * 7 }}!"


def with_hub(address, tmp_path):
    return {**os.environ, "HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "hub")}


@pytest.mark.slow
def test_published_files_are_pulled_once(gguf_twin, figures, tmp_path):
    repository, build = "LiquidAI/LFM2.5-VL-3B-GGUF", gguf_twin("lfm2_vl", "q4_0")
    files = {"LFM-Q4_0.gguf": build / "model.gguf", "mmproj-LFM-Q8_0.gguf": build / "mmproj.gguf"}
    listing = [{"type": "file", "path": name, "size": 1, "oid": "1"} for name in [*files, "LFM-F16.gguf"]]
    pages = {f"/{repository}/resolve/main/{name}": path.read_bytes() for name, path in files.items()}
    pages[f"/api/models/{repository}/tree/main"] = json.dumps(listing).encode()
    task = ["--model", "lfm2.5-vl", "--data", figures, "--limit", 1, "--max-tokens", 2, "--json"]
    with serving(pages) as (address, asked):
        environment = with_hub(address, tmp_path)
        assert_refused(
            run_command("edge-run", *task, "--pull", env=environment), "no q4_k_m", "LFM-Q4_0.gguf"
        )
        done = run_command("edge-run", *task, "--pull", "--build", "q4_0", env=environment)
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout)["runs"][0]["manifest"]["parity"]["verdict"] == "not checked"
        asked.clear()
        assert run_command("edge-run", *task, "--build", "q4_0", env=environment).returncode == 0
    assert not asked


def test_a_gated_or_unreachable_model_exits_2(figures, tmp_path):
    with serving({}) as (address, _):
        task = ["--model", "paligemma2-3b", "--data", figures]
        done = run_command("edge-run", *task, env=with_hub(address, tmp_path))
    assert_refused(done, "Cannot download google/paligemma2-3b-mix-448", "hf auth login")


def test_training_on_a_missing_gpu_stops_before_any_download(figures, tmp_path):
    with serving({}) as (address, asked):
        task = ["--model", "lfm2.5-vl", "--data", figures, "--device", "cuda:99"]
        done = run_command("edge-train", *task, env=with_hub(address, tmp_path))
    assert_refused(done, "cannot use 'cuda:99'", "--device cpu")
    assert not asked


@pytest.mark.skipif(this_board().soc == "tegra234", reason="this is an Orin")
def test_off_a_jetson_the_headline_command_stops_before_any_download(tmp_path, store):
    headline = ["--device", "jetson-orin", "--model", "lfm2.5-vl"]
    with serving({}) as (address, asked):
        refused = run_command("edge-run", *headline, env=with_hub(address, tmp_path))
        planned = run_command("edge-run", *headline, "--dry-run", env=with_hub(address, tmp_path))
    assert_refused(refused, "this machine is", "--device cpu")
    assert planned.returncode == 0
    assert "LiquidAI/LFM2.5-VL-3B-GGUF" in planned.stdout
    assert not asked
    assert not store.exists()


def test_the_plan_says_which_builds_fit_which_board(gguf_twin):
    small, large = preview("lfm2.5-vl", device="jetson-orin", build=["q4_k_m", "f32"])["builds"]
    assert (small["fits"]["Orin Nano or NX 8 GB"], large["fits"]["Orin Nano or NX 8 GB"]) == (True, False)
    (ready,) = preview(gguf_twin("lfm2_vl"))["builds"]
    size = (gguf_twin("lfm2_vl") / "model.gguf").stat().st_size / 2**20
    assert (ready["files"][0]["size_mb"], ready["files"][0]["is_estimate"]) == (round(size, 1), False)


@pytest.mark.parametrize(
    ("setting", "spins"),
    [({}, "300"), ({"GOMP_SPINCOUNT": "77"}, "77"), ({"OMP_WAIT_POLICY": "passive"}, "0")],
)
def test_openmp_spins_only_briefly_unless_the_user_says_otherwise(gguf_twin, setting, spins):
    program = (
        "import sys; from edge_runner.loading import resolve_source; from edge_runner import runtimes;"
        "runtimes.open_runtime(resolve_source(sys.argv[1]).as_given, runtimes.resolve_device('cpu'))"
    )
    inherited = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    environment = inherited | setting | {"OMP_DISPLAY_ENV": "verbose"}
    line = [sys.executable, "-c", program, gguf_twin("lfm2_vl")]
    shown = subprocess.run(line, env=environment, capture_output=True, text=True, check=True).stderr
    if "GOMP_SPINCOUNT" not in shown:
        pytest.skip("this llama.cpp was not built with GNU's OpenMP")
    assert f"GOMP_SPINCOUNT = '{spins}'" in shown
