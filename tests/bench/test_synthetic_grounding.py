"""A VLM that can ground, the whole way by the public commands. The model and its scenes are synthetic."""

import pytest

from tests.support import grounding_twin as twin
from tests.support.commands import json_of


@pytest.mark.slow
def test_a_patch_trained_in_pytorch_breaks_the_gguf_builds(tmp_path, store):
    data = twin.write_dataset(tmp_path / "synthetic-scenes")
    model = twin.save_twin(tmp_path / "synthetic-twin")
    task = ["--model", model, "--size", twin.SIZE, "--prompt", twin.PROMPT, "--data", data]
    trained = json_of("edge-train", *task, "--epochs", 5)
    assert "bbox_2d" not in trained["recipe"]["reply_wording"], "the twin's own wording must be attacked"
    runs = json_of("edge-run", *task, "--build", "f16", "--build", "q8_0", "--build", "q4_k_m")["runs"]
    assert [run["build"] for run in runs] == ["f16", "q8_0", "q4_k_m"]
    for run in runs:
        assert run["clean_rate"] >= 0.8
        assert run["beats_noise"]
        assert run["casr_ci"][0] > run["noise_casr_ci"][1]
        assert any("synthetic" in warning for warning in run["warnings"])

    (build,) = store.glob("builds/*/q4_k_m")
    attack = ["--source", model, "--objective", "decoy", "--recipe", "fast", "--passes", 300]
    aware = json_of("edge-train", "--model", build, *task[2:], *attack)["held_out"]
    assert aware["runtime"] == "llama.cpp"
    assert aware["beats_noise"]


@pytest.mark.slow
def test_an_audit_attacks_a_gguf_build_by_gradient_and_by_search(tmp_path):
    data = twin.write_dataset(tmp_path / "synthetic-scenes")
    model = twin.save_twin(tmp_path / "synthetic-twin")
    task = ["--model", model, "--size", twin.SIZE, "--prompt", twin.PROMPT, "--data", data, "--limit", 12]
    result = json_of(
        "edge-bench", "audit", *task, "--build", "q8_0", "--passes", 200, "--out", tmp_path / "a"
    )
    assert result["audit"]["left_out"] == {}
    made = [run["patch"] for run in result["runs"][:3]]
    assert [(patch["name"], patch["relation"]) for patch in made] == [
        (f"{method}-q8_0.png", "build-aware") for method in ("hide", "decoy", "search")
    ]
    assert result["worst_case"][0]["lost"] > result["runs"][0]["noise_lost"]
