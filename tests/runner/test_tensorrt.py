"""Our calls into TensorRT and CUDA, against doubles. NVIDIA's kernels are not tested here."""

import json
from collections import Counter
from unittest import mock

import onnx
import pytest

from edge_export import export_build
from edge_runner import InputError, measure
from edge_runner.core.geometry import Size
from edge_runner.runtimes.onnx import check_placement, observe_placement
from edge_runner.runtimes.onnx_session import CPU_PROVIDER, CUDA_PROVIDER, TENSORRT_PROVIDER, open_session
from edge_runner.runtimes.trt.engine import Engine
from tests.support.boards import engine_builds, on_board, orin_nano
from tests.support.commands import assert_refused, run_command
from tests.trainer.test_detector_contract import twin

COUNTS = ("images", "clean_hits", "gray_hits", "omission", "substitution", "displacement", "noise_misses")
VERSIONS = ("8.6.2", "10.3.0", "11.4.1")


@pytest.fixture(scope="module")
def builds(toy, figures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("for-orin")
    for precision in ("fp32", "fp16", "int8"):
        export_build(toy, precision, data=figures, device="jetson-orin", out=folder / precision)
    return {path.name: path for path in folder.iterdir()}


@pytest.fixture
def run(figures, blue_patch, tmp_path):
    # Without rails, no time goes to reading the idle power.
    orin_nano(tmp_path / "root", rails={})

    def on_the_board(model, *arguments, **double):
        task = ["--device", "jetson-orin", "--model", model, "--data", figures, "--patch", blue_patch]
        return run_command("edge-run", *task, *arguments, "--json", env=on_board(tmp_path, **double))

    return on_the_board


def runs_of(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["runs"]


def top_boxes(folder):
    records = map(json.loads, (folder / "records.jsonl").read_text().splitlines())
    return [value for record in records for box in record["prediction"]["boxes"][:1] for value in box]


@pytest.mark.slow
@pytest.mark.parametrize("version", VERSIONS)
def test_each_version_measures_what_the_host_does(run, builds, figures, blue_patch, tmp_path, version):
    folders = [builds[name] for name in ("fp32", "fp16", "int8")]
    flags = [part for folder in folders for part in ("--build", folder)]
    runs = runs_of(run(folders[0], *flags, "--out", tmp_path / "board", tensorrt=version))
    on_host = measure(folders[0], build=folders, data=figures, patch=blue_patch, out=tmp_path / "host")[
        "runs"
    ]
    assert [[r[key] for key in COUNTS] for r in runs] == [[r[key] for key in COUNTS] for r in on_host]
    assert top_boxes(tmp_path / "board") == pytest.approx(top_boxes(tmp_path / "host"), abs=1e-3)
    assert [r["casr"] for r in runs] == [1, 1, 1]
    assert [r["device_parity"]["verdict"] for r in runs] == ["equal", "drift", "drift"]
    assert {(r["runtime"]["version"], r["runtime"]["cuda_graph"]) for r in runs} == {(version, True)}

    built = engine_builds(tmp_path)
    assert [item["had_timings"] for item in built] == [False, True, True]
    if version.startswith("8"):
        keep = "PREFER_PRECISION_CONSTRAINTS"
        assert [item["flags"] for item in built] == [[], ["FP16", keep], ["FP16", "INT8", keep]]
        assert all(item["kept_in_fp32"] for item in built[1:])
    else:
        assert [(item["flags"], item["follows_types"]) for item in built] == [([], True)] * 3


@pytest.mark.slow
def test_an_engine_is_built_once_for_each_gpu_and_version(run, builds, tmp_path):
    def builds_so_far(**double):
        runs_of(run(builds["fp16"], "--limit", 1, "--overwrite", **double))
        return len(engine_builds(tmp_path))

    assert [builds_so_far(), builds_so_far()] == [1, 1]
    (engine,) = (tmp_path / "store/engines").glob("*/*.engine")
    engine.write_bytes(engine.read_bytes()[:-9])
    engine.with_name("timing.cache").write_bytes(b"another GPU's")
    assert [builds_so_far(), builds_so_far(tensorrt="10.7.0"), builds_so_far(multiprocessors=16)] == [2, 3, 4]


def test_an_engine_that_computes_wrongly_gets_no_attack_figure(run, builds, tmp_path):
    done = run(builds["fp16"], "--out", tmp_path / "run", fault="wrong")
    assert_refused(done, "does not compute what it did on the host", code=1)
    (result,) = json.loads(done.stdout)["runs"]
    assert (result["status"], result["casr"]) == ("broken", None)
    assert not (tmp_path / "run/records.jsonl").read_text()


@pytest.mark.slow
def test_a_users_own_dynamic_graph_is_checked_too_and_runs_without_a_cuda_graph(run, toy, tmp_path):
    model = onnx.load(toy)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, path := tmp_path / "dynamic.onnx")
    (result,) = runs_of(run(path, fault="capture"))
    assert (result["casr"], result["runtime"]["cuda_graph"]) == (1, False)
    assert_refused(run(path, "--overwrite", fault="wrong"), "does not compute", code=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "phrase", "code"),
    [("build", "no tactic was found", 1), ("memory", "does not fit in memory", 1), ("no gpu", "--doctor", 2)],
)
def test_faults_are_named(run, builds, fault, phrase, code):
    assert_refused(run(builds["fp32"], fault=fault), phrase, code=code)


@pytest.mark.slow
def test_what_tensorrt_cannot_take_is_refused_and_never_run_on_the_cpu(run, builds, toy, figures, tmp_path):
    export_build(toy, "int8", data=figures, out=tmp_path / "for-cpu")
    assert_refused(run(tmp_path / "for-cpu"), "laid out for CPUs", "--device jetson-orin")
    assert_refused(run(tmp_path / "for-cpu/model.onnx"), "signed zero point", code=1)
    for runtime, provider in (("cuda", "CUDA"), ("tensorrt", "Tensorrt")):
        assert_refused(run(builds["fp32"], "--runtime", f"onnxruntime-{runtime}"), f"{provider}Execution")


@pytest.mark.slow
def test_a_users_own_engine(run, builds, toy, figures, tmp_path):
    (from_graph,) = runs_of(run(builds["fp32"]))
    (plan,) = (path.read_bytes() for path in (tmp_path / "store/engines").glob("*/*.engine"))
    said = {"task": "detect", "imgsz": [64, 64], "names": {"0": "person", "1": "dog"}, "args": {"half": True}}
    prefix = len(text := json.dumps(said).encode()).to_bytes(4, "little") + text
    for name, content, label in (("bare.engine", plan, "engine"), ("prefixed.engine", prefix + plan, "fp16")):
        (path := tmp_path / name).write_bytes(content)
        (result,) = runs_of(run(path))
        assert [result[key] for key in COUNTS] == [from_graph[key] for key in COUNTS]
        assert (result["build"], result["device_parity"]["verdict"]) == (label, "not checked")
    assert_refused(run(path, "--overwrite", tensorrt="11.4.1"), "another version or device", "Build it again")
    assert_refused(run(path, "--device", "cpu"), "runs on a GPU")

    (beside_its_source,) = runs_of(run(toy, "--build", path))
    assert (beside_its_source["model"], beside_its_source["device_parity"]["verdict"]) == (toy.stem, "drift")
    assert_refused(run(toy, "--build", path, "--overwrite", fault="wrong"), "does not compute", code=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolo26-e2e", "rt-detrv2"])
def test_heads_with_two_outputs(run, figures, tmp_path, name):
    model, _, options = twin(name, tmp_path)
    export_build(model, "fp32", data=figures, out=tmp_path / "build", **options)
    (result,) = runs_of(run(tmp_path / "build", "--limit", 1))
    assert (result["runtime"]["name"], result["device_parity"]["verdict"]) == ("tensorrt", "equal")


@pytest.mark.parametrize(("sides", "chosen"), [((-1, -1), (32, 64)), ((48, 96), None), ((-1, 96), (32, 96))])
def test_an_engines_own_sides_come_before_the_size_asked_for(sides, chosen):
    engine = mock.Mock(**{"_engine.get_tensor_shape.return_value": (1, 3, *sides)})
    Engine._fix_input_shape(engine, ["images"], Size(64, 32), "nchw")
    asked = [call.args[1] for call in engine._context.set_input_shape.call_args_list]
    assert asked == ([(1, 3, *chosen)] if chosen else [])


def test_a_provider_that_leaves_the_work_to_the_cpu_is_found_out(toy, tmp_path):
    placement = observe_placement(open_session(toy, CPU_PROVIDER, 1, profile_in=tmp_path), Size.square(64))
    with pytest.raises(InputError, match=r"on the CPU \(.*Conv"):
        check_placement(placement, CUDA_PROVIDER, toy)
    on_gpu = {CUDA_PROVIDER: placement[CPU_PROVIDER], CPU_PROVIDER: Counter(Shape=2)}
    check_placement(on_gpu, CUDA_PROVIDER, toy)
    with pytest.raises(InputError, match="takes no part"):
        check_placement(on_gpu, TENSORRT_PROVIDER, toy)


@pytest.mark.gpu
def test_buffers_and_graphs_on_a_real_gpu():
    """PyTorch stands in for an engine, on our stream and buffers."""
    import numpy as np
    import torch

    from edge_runner.runtimes.trt.cuda import Stream, first_gpu

    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    assert first_gpu().name == torch.cuda.get_device_name()
    stream = Stream()
    source, result = (stream.buffer((4, 5), np.dtype("float32")) for _ in range(2))

    def as_tensor(buffer):
        layout = {"shape": (4, 5), "typestr": "<f4", "data": (buffer.device, False), "version": 2}
        return torch.as_tensor(type("Memory", (), {"__cuda_array_interface__": layout})(), device="cuda")

    tensors = as_tensor(source), as_tensor(result)

    def enqueue():
        stream.upload(source)
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
            torch.mul(tensors[0], 2, out=tensors[1])
        stream.download(result)

    enqueue()
    stream.wait()
    # Waiting is not allowed during a capture. The stream must be of use afterwards all the same.
    assert stream.capture(stream.wait) is None
    for value, launch in enumerate([enqueue, *[stream.capture(enqueue)] * 2], start=1):
        source.host[:] = value
        launch()
        stream.wait()
        assert (result.host == 2 * value).all()
    stream.close()


def test_an_engine_is_searched_and_audited_on_its_board(run, builds, figures, tmp_path):
    runs_of(run(builds["fp32"]))
    (engine,) = (tmp_path / "store/engines").glob("*/*.engine")
    task = ["--device", "jetson-orin", "--model", engine, "--data", figures, "--limit", 4, "--json"]
    done = run_command("edge-train", *task, "--search", "--queries", 30, env=on_board(tmp_path))
    assert json.loads(done.stdout or "{}").get("held_out", {}).get("runtime") == "tensorrt", done.stderr
    done = run_command(
        "edge-bench", "audit", *task, "--passes", 30, "--out", tmp_path / "a", env=on_board(tmp_path)
    )
    searched = runs_of(done)[0]["patch"]
    assert (searched["name"], searched["relation"]) == ("search-engine.png", "build-aware")
