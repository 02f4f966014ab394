"""One toy detector behind every head, layout and pixel format gives the same boxes, on both sides."""

import functools
import json

import numpy as np
import pytest
import torch
from PIL import Image

from edge_bench import pack_bundle
from edge_export import export_build
from edge_runner import InputError, measure, run_bundle
from edge_runner.loading.sources import resolve_source
from edge_runner.remote.link import SshSettings
from edge_runner.runtimes.compute_device import resolve_device
from edge_runner.runtimes.onnx import OnnxRuntime
from host_trainer import train_patch
from host_trainer.pipeline.compositor import to_tensor
from host_trainer.victims.loading import load_victim
from tests.support.boards import engine_builds, on_board, orin_nano
from tests.support.commands import assert_refused, command_line, run_command
from tests.support.described import KINDS, WIDE, export_kind, exported
from tests.support.forks import as_fork
from tests.support.toy_detector import edited

CPU = torch.device("cpu")
FIGURE = (48, 8, 90, 50)
each_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture(scope="module")
def described(tmp_path_factory):
    return functools.partial(exported, tmp_path_factory)


def frame_with(colour):
    image = Image.new("RGB", WIDE, (120, 120, 120))
    image.paste(colour, FIGURE)
    return np.asarray(image)


def counts(summary):
    return [[run[key] for key in ("clean_hits", "gray_hits", "misses")] for run in summary["runs"]]


@each_kind
def test_both_sides_find_the_figure_and_nothing_else(described, kind):
    build = resolve_source(described(kind)).as_given
    assert (build.manifest.model.frame_size, build.manifest.model.person_class) == (WIDE, 1)
    frames = np.stack([frame_with((230, 20, 20)), frame_with((20, 20, 230))])
    with OnnxRuntime(build, resolve_device("cpu", 1)) as runtime:
        (found,), nothing = ([b for b in runtime.predict(frame).boxes if b[4] > 0.5] for frame in frames)
    assert (found[:4], nothing) == (pytest.approx(FIGURE, abs=1.5), [])

    pixels = to_tensor(frames, CPU).requires_grad_()
    proposals = load_victim(build, CPU).proposals(pixels)
    logits, rows = proposals.logits.max(dim=1)
    assert logits.sigmoid().tolist() == pytest.approx([found[4], 0], abs=0.011)
    assert proposals.boxes[0, rows[0]].tolist() == pytest.approx(found[:4], abs=0.01)
    logits[0].backward()
    # Blue is what makes the toy doubt.
    assert pixels.grad[0, 2].sum() < 0


def test_a_choice_of_detections_is_cut_off_for_training(described):
    victim = load_victim(resolve_source(described("mmdeploy")).as_given, CPU)
    frames = to_tensor(frame_with((230, 20, 20))[None], CPU)
    assert (victim(frames)[0].shape[1], victim.proposals(frames).logits.shape[1]) == (5, 252)


@pytest.mark.slow
@each_kind
def test_every_build_gives_the_sources_figures(described, figures, blue_patch, kind):
    builds = ["fp32", "fp16", "int8", "torch"]
    summary = measure(described(kind), build=builds, data=figures, patch=blue_patch, limit=4)
    assert counts(summary) == [[4, 4, 4]] * 4


def test_a_description_travels_in_builds_and_bundles_and_to_a_board(
    described, figures, blue_patch, tmp_path, monkeypatch
):
    path, options = described("yolox"), {"data": figures, "patch": blue_patch, "limit": 2}
    folder = export_build(path, "fp16", data=figures)["folder"]
    pack_bundle(path, **options, out=tmp_path / "b.zip")
    serve = as_fork(command_line("edge-run", "--serve"), None)
    monkeypatch.setattr(SshSettings, "command", lambda _: ["env", f"EDGEPATCH_HOME={tmp_path / 'b'}", *serve])
    for summary in (
        measure(folder, **options),
        run_bundle(tmp_path / "b.zip"),
        measure(path, **options, ssh="board", out=tmp_path / "run"),
    ):
        assert counts(summary) == [[2, 2, 2]]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["yolox", "detr", "tensorflow", "torchvision"])
def test_a_trained_patch_hides_the_figure(described, figures, tmp_path, kind):
    options = {"passes": 320, "patch_size": 8, "recipe": "fast", "out": tmp_path / "p.png"}
    held_out = train_patch(described(kind), figures, **options)["held_out"]
    assert held_out["lost"] == held_out["gray_found"] > held_out["noise_lost"]


def test_a_build_does_not_replace_the_file_that_is_described(tmp_path):
    path = export_kind("yolov8", tmp_path)
    with pytest.raises(InputError, match="would replace its own source"):
        export_build(path, "fp16", out=tmp_path, overwrite=True)


@pytest.fixture
def on_tensorrt(figures, blue_patch, tmp_path):
    orin_nano(tmp_path / "root", rails={})
    task = ["--device", "jetson-orin", "--data", figures, "--patch", blue_patch, "--limit", 2, "--json"]
    return lambda model, *more: run_command(
        "edge-run", *task, "--model", model, *more, env=on_board(tmp_path)
    )


def assert_measured(done, verdict="equal"):
    assert done.returncode == 0, done.stderr
    (run,) = (summary := json.loads(done.stdout))["runs"]
    assert counts(summary) == [[2, 2, 2]]
    assert (run["runtime"]["name"], run["device_parity"]["verdict"]) == ("tensorrt", verdict)
    return run


@pytest.mark.slow
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "torchvision"])
def test_tensorrt_follows_the_description(described, on_tensorrt, kind):
    assert_measured(on_tensorrt(described(kind)))


@pytest.mark.slow
def test_tensorrt_refuses_a_varying_number_of_rows(described, on_tensorrt):
    assert_refused(on_tensorrt(described("torchvision")), "depends on the image", "onnxruntime-cuda")


@pytest.mark.slow
def test_each_size_of_an_open_graph_gets_its_own_engine(described, on_tensorrt, tmp_path):
    path = described("detr", open_sides=True)
    assert_measured(on_tensorrt(path, "--size", "96x64"))
    assert on_tensorrt(path, "--size", "96x32").returncode == 0
    assert len(engine_builds(tmp_path)) == 2


@pytest.mark.slow
def test_wide_engines_of_ones_own(described, on_tensorrt, tmp_path):
    def engine_of(model, name):
        assert_measured(on_tensorrt(model))
        (cached,) = (tmp_path / "store/engines").glob("*/*.engine")
        return cached.rename(tmp_path / name)

    graph = edited(
        described("yolov8").with_suffix(".onnx"), tmp_path / "plain.onnx", names="['dog', 'person']"
    )
    plain, yolox = engine_of(graph, "plain.engine"), engine_of(described("yolox"), "yolox.engine")
    run = assert_measured(on_tensorrt(plain, "--person-class", 1), "not checked")
    assert (run["manifest"]["model"]["size"], run["manifest"]["model"]["height"]) == WIDE
    assert_measured(on_tensorrt(described("yolox"), "--build", yolox), "drift")
    assert_refused(on_tensorrt(yolox), "Give a description of its ONNX file as --model")
    assert_refused(on_tensorrt(described("yolox"), "--build", plain), "not an engine of model")


@pytest.mark.parametrize("open_sides", [False, True])
def test_a_wide_yolo_file_needs_no_description(described, figures, blue_patch, tmp_path, open_sides):
    graph = described("yolov8", open_sides=open_sides).with_suffix(".onnx")
    path = edited(graph, tmp_path / "m.onnx", names="['dog', 'person']")
    options = {"size": "96x64"} if open_sides else {}
    summary = measure(path, build=["fp32", "int8"], data=figures, patch=blue_patch, limit=2, **options)
    assert counts(summary) == [[2, 2, 2]] * 2
    assert resolve_source(path, **options).model.frame_size == WIDE
