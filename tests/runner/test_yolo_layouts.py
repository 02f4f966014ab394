"""Each kind of YOLO file is read rightly or refused. The toy, with other endings, stands for them."""

import json

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16

from edge_bench import pack_bundle
from edge_bench.study import reporting
from edge_bench.study.run import run_study
from edge_export import export_build
from edge_runner import InputError, measure, run_bundle
from edge_runner.core.geometry import Size
from edge_runner.loading import engine_file, onnx_source
from edge_runner.loading.sources import resolve_source
from edge_runner.loading.yolo_file import YoloFile
from edge_runner.loading.yolo_layout import recognise_head
from edge_runner.loading.yolo_metadata import Metadata
from edge_runner.models.builds import read_manifest, write_manifest
from edge_runner.models.heads import decode_boxes
from edge_runner.models.layouts import LAYOUTS, Head
from edge_runner.models.onnx_outline import read_outline
from edge_runner.models.spec import ModelSpec
from host_trainer import train_patch
from host_trainer.victims.loading import load_victim
from tests.support import studies
from tests.support.toy_detector import edited

NAMES = "{0: 'person', 1: 'dog'}"
SQUARE = Size.square(320)
COUNTS = ("clean_hits", "gray_hits", "misses")
TRANSPOSED = "y = Transpose<perm = [0, 2, 1]>(x)"
AS_FRACTIONS = (
    "t = Transpose<perm = [0, 2, 1]>(x) "
    "c = Constant<value = float[6] {0.015625, 0.015625, 0.015625, 0.015625, 1, LAST}>() y = Mul(t, c)"
)
ENDINGS = {
    "yolov8-transposed": (TRANSPOSED, {}),
    "rt-detr": (AS_FRACTIONS.replace("LAST", "0"), {"head": "RTDETRDecoder"}),
    "rt-detr-scores": (AS_FRACTIONS.replace("LAST", "1"), {"description": "Ultralytics rt-detr-l model"}),
}


def in_layout(toy, folder, layout):
    tail, metadata = ENDINGS[layout]
    return edited(toy, folder / "m.onnx", tail, names=NAMES, **metadata)


def with_nms(toy_models, path, threshold, **metadata):
    """As Ultralytics ends a graph: a comparison with a constant, then the rows that pass."""
    tail = (
        f"c = Constant<value = float {{{threshold}}}>() i = Constant<value = int64 {{4}}>() "
        "z = Constant<value = int64 {0}>() a = Gather<axis = 0>(x, z) s = Gather<axis = 1>(a, i) "
        "m = Greater(s, c) n = NonZero(m) r = Gather<axis = 0>(n, z) y = Gather<axis = 1>(x, r)"
    )
    return edited(toy_models["end-to-end"], path, tail, names=NAMES, **metadata)


def manifest_of(path):
    return resolve_source(path).as_given.manifest


def counts(summary):
    return [summary["runs"][0][key] for key in COUNTS]


@pytest.mark.parametrize("layout", ENDINGS)
def test_another_layout_of_one_model_gives_its_figures_and_its_proposals(
    toy, figures, blue_patch, tmp_path, layout
):
    path = in_layout(toy, tmp_path, layout)
    assert manifest_of(path).head.layout == layout
    options = {"data": figures, "patch": blue_patch, "limit": 4}
    assert counts(measure(path, **options)) == counts(measure(toy, **options)) == [4, 4, 4]

    frames = torch.zeros(2, 3, 64, 64)
    frames[:, 0, 8:50, 20:40] = 1
    ours, plain = (
        load_victim(resolve_source(file).as_given, torch.device("cpu")).proposals(frames)
        for file in (path, toy)
    )
    torch.testing.assert_close(ours.boxes, plain.boxes)
    torch.testing.assert_close(ours.logits, plain.logits)
    built = export_build(path, "int8", data=figures)
    assert (built["parity"]["verdict"], manifest_of(built["folder"]).head.layout) == ("drift", layout)


def test_rt_detr_boxes_are_centres_and_sizes_in_fractions_and_none_is_suppressed():
    rows = [[0.5, 0.25, 0.2, 0.1, 0.9, 1], [0.5, 0.25, 0.2, 0.1, 0.8, 1], [0.1, 0.1, 0.1, 0.1, 0.7, 0]]
    found = decode_boxes(ModelSpec(Size.square(200), LAYOUTS["rt-detr"], class_id=1), [np.float32([rows])])
    assert np.allclose(found, [(80, 40, 120, 60, 0.9), (80, 40, 120, 60, 0.8)])


def grid_table(kind, classes=3, anchors=1, size=SQUARE):
    """What a detector gives for the background of a frame, one row a candidate."""
    random, centres = np.random.default_rng(0), []
    for stride in (8, 16, 32):
        y, x = np.mgrid[: size.height // stride, : size.width // stride]
        centres += [(np.stack([x.ravel(), y.ravel()], axis=1) + 0.5) * stride] * anchors
    centres = np.concatenate(centres)
    rows = len(centres)
    boxes = np.hstack([centres, random.uniform(20, 30, (rows, 2))])
    faint = random.uniform(0, 1e-3, (rows, classes))
    shares = random.dirichlet(np.ones(classes), rows)
    parts = {
        "v8": [boxes, faint],
        "v8 rounded": [boxes, faint[:, :1], 0 * faint[:, 1:]],
        "v8 with masks": [boxes, faint, random.normal(size=(rows, 32))],
        "v8 with an angle": [boxes, faint, shares[:, :1]],
        "v8 in corners": [centres - boxes[:, 2:] / 2, centres + boxes[:, 2:] / 2, faint],
        "v8 in fractions": [boxes / 320, faint],
        "objectness": [boxes, faint[:, :1], shares],
        "v6": [boxes, np.ones((rows, 1)), faint],
        "yolox": [random.normal(0.5, 1, (rows, 4)), faint[:, :1], shares],
    }[kind]
    return np.hstack(parts)


def ranked(*row):
    return np.array([row] * 300, float)


def named(classes=3, **entries):
    return {"names": str(["person", *"abcd"][:classes]), **entries}


def recognised(table, entries, size=SQUARE):
    return recognise_head("m.onnx", table[None].astype(np.float32), size, Metadata(entries))


@pytest.mark.parametrize(
    ("table", "entries", "layout", "classes"),
    [
        (grid_table("v8").T, {}, "yolov8", 3),
        (grid_table("v8", 1).T, named(1), "yolov8", 1),
        (grid_table("v8 with masks").T, named(task="segment"), "yolov8", 3),
        (grid_table("v8"), named(), "yolov8-transposed", 3),
        (grid_table("v8", 1), named(1), "yolov8-transposed", 1),
        (grid_table("v8 rounded", 2), named(2), "yolov8-transposed", 2),
        (grid_table("v8 with masks"), named(task="segment"), "yolov8-transposed", 3),
        (grid_table("objectness", anchors=3), {}, "yolov5", 3),
        (grid_table("objectness", anchors=4), {}, "yolov5", 3),
        (grid_table("objectness", 1, anchors=3), {}, "yolov5", 1),
        (grid_table("v6"), {}, "yolov5", 3),
        (grid_table("v6"), named(), "yolov5", 3),
        (ranked(10, 20, 50, 90, 0.1, 2), {}, "end-to-end", None),
        (
            ranked(10, 20, 50, 90, 0.1, 2, *[-3] * 32),
            named(task="segment", end2end="True"),
            "end-to-end",
            None,
        ),
        (ranked(0.5, 0.5, 0.1, 0.1, 0.1, 2), named(head="RTDETRDecoder"), "rt-detr", None),
        (ranked(0.5, 0.5, 0.1, 0.1, 0.1, 0.2), named(2, head="RTDETRDecoder"), "rt-detr-scores", 2),
    ],
)
def test_outputs_that_leave_no_doubt(table, entries, layout, classes):
    assert recognised(table, entries) == Head(layout=layout, classes=classes)


@pytest.mark.parametrize(
    ("table", "entries", "cause"),
    [
        (grid_table("v8"), {}, "transposed YOLOv8.*keep the class names"),
        (grid_table("v8 rounded", 2), {}, "transposed YOLOv8"),
        (grid_table("v8", anchors=3), {}, "transposed YOLOv8"),
        (grid_table("v8 with masks"), named(), "transposed YOLOv8"),
        (grid_table("objectness"), {}, "as in YOLOX"),
        (grid_table("objectness"), named(), "as YOLOX has"),
        (grid_table("objectness", 1), named(1), "as YOLOX has"),
        (grid_table("yolox"), {}, "still to be decoded.*YOLOX"),
        (grid_table("yolox"), named(), "still to be decoded"),
        (grid_table("yolox").T, {}, "still to be decoded"),
        (grid_table("objectness", anchors=3).T, {}, "transposed YOLOv5"),
        (grid_table("objectness", anchors=3).T, named(), "transposed YOLOv5"),
        (grid_table("v6").T, {}, "transposed YOLOv5"),
        (grid_table("v8 with an angle").T, named(), "rotated boxes"),
        (grid_table("v8 in corners").T, named(), "as corners"),
        (grid_table("v8 in corners"), named(end2end="True"), "end-to-end head, but"),
        (grid_table("v8 in fractions").T, named(), "fractions"),
        (grid_table("v8", 5).T, named(task="detect"), "names 3 classes"),
        (grid_table("v8", 2).T, named(), "names 3 classes"),
        (ranked(0.1, 0.1, 0.5, 0.5, 0.1, 2), {}, "fractions"),
        (ranked(200, 200, 50, 90, 0.1, 2), {}, "end before they start"),
        (ranked(10, 20, 50, 90, 0, 0.3), {}, "class ahead of its score"),
        (ranked(10, 20, 50, 90, 0.1, 2), named(head="RTDETRDecoder"), "not fractions"),
        (np.zeros((300, 4)), {}, r"shape \(1, 300, 4\)"),
    ],
)
def test_outputs_in_doubt_are_refused(table, entries, cause):
    with pytest.raises(InputError, match=cause):
        recognised(table, entries)


def test_the_grid_of_a_wide_frame_is_recognised():
    wide = Size(320, 192)
    assert recognised(grid_table("objectness", anchors=3, size=wide), {}, wide).layout == "yolov5"
    with pytest.raises(InputError, match="as corners"):
        recognised(grid_table("v8 in corners", size=wide).T, named(), wide)


@pytest.mark.parametrize("task", ["obb", "classify", "semantic", "depth"])
def test_other_tasks_are_refused(toy, tmp_path, task):
    with pytest.raises(InputError, match=f"'{task}' model"):
        resolve_source(edited(toy, tmp_path / "m.onnx", task=task))


@pytest.mark.parametrize(
    ("arguments", "precision"),
    [
        ({"half": True}, "fp16"),
        ({"quantize": 16}, "fp16"),
        ({"half": False}, "fp32"),
        ({"int8": True}, "fp32"),
    ],
)
def test_fp16_is_read_from_the_arguments_and_int8_from_the_graph_alone(toy, tmp_path, arguments, precision):
    assert manifest_of(edited(toy, tmp_path / "m.onnx", args=str(arguments))).build == precision


def test_fp16_weights_behind_an_fp32_input_are_fp16_without_metadata(toy, tmp_path):
    onnx.save(convert_float_to_float16(onnx.load(toy), keep_io_types=True), tmp_path / "m.onnx")
    assert manifest_of(tmp_path / "m.onnx").build == "fp16"
    with pytest.raises(InputError, match="is fp16 already"):
        measure(tmp_path / "m.onnx", build="fp32")


@pytest.mark.parametrize(
    "limit",
    [
        numpy_helper.from_array(np.float32(0.3), "limit"),
        numpy_helper.from_array(np.array([0.3], np.float16), "limit"),
        helper.make_tensor("limit", TensorProto.FLOAT, [1], [0.3]),
        helper.make_tensor("limit", TensorProto.FLOAT16, [], [0.3]),
    ],
)
def test_the_threshold_of_an_nms_operator_is_read_however_it_is_stored(tmp_path, limit):
    nodes = [
        helper.make_node("Cast", ["limit"], ["cast"], to=TensorProto.FLOAT),
        helper.make_node("NonMaxSuppression", ["boxes", "scores", "", "iou", "cast"], ["kept"]),
    ]
    constants = [limit, numpy_helper.from_array(np.float32(0.7), "iou")]
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", [], [], constants)), tmp_path / "m.onnx")
    assert read_outline(tmp_path / "m.onnx").score_threshold == 0.3


def test_no_gamma_under_a_graphs_own_threshold_is_scored(toy_models, figures, tmp_path):
    path = with_nms(toy_models, tmp_path / "m.onnx", 0.4, args="{'nms': True}")
    assert manifest_of(path).head.score_floor == 0.4
    assert manifest_of(toy_models["end-to-end"]).head == Head(layout="end-to-end")
    with pytest.raises(InputError, match=r"no score under 0.4, so --gamma 0.3 .*without NMS"):
        measure(path, data=figures, gamma=0.3)
    assert measure(path, data=figures, gamma=0.4, limit=2)["runs"][0]["clean_hits"] == 2
    pack_bundle(path, data=figures, limit=2, out=tmp_path / "b.zip")
    with pytest.raises(InputError, match=r"no score under 0.4"):
        run_bundle(tmp_path / "b.zip", gamma=0.3)


def test_the_default_gamma_rises_to_a_graphs_own_threshold(toy_models, tmp_path):
    assert resolve_source(with_nms(toy_models, tmp_path / "m.onnx", 0.6)).model.threshold == 0.6


def engine_with(path, **entries):
    text = json.dumps({"task": "detect", "imgsz": [64, 64], "names": {"0": "person"}, **entries}).encode()
    path.write_bytes(len(text).to_bytes(4, "little") + text + b"plan")
    return path


@pytest.mark.parametrize(
    ("entries", "head"),
    [
        ({"head": "RTDETRDecoder", "end2end": False}, Head(layout="rt-detr")),
        ({"args": {"nms": True}}, Head(layout="end-to-end", score_floor=0.25)),
        ({"args": {"nms": False}, "end2end": True}, Head(layout="end-to-end")),
        ({"head": "Detect"}, Head(layout="yolov8", classes=1)),
    ],
)
def test_an_engine_is_read_from_its_prefix(tmp_path, monkeypatch, entries, head):
    monkeypatch.setattr(engine_file, "find_spec", lambda name: None)
    assert manifest_of(engine_with(tmp_path / "m.engine", **entries)).head == head


def test_an_engine_that_states_a_wide_input_takes_wide_frames(tmp_path, monkeypatch):
    monkeypatch.setattr(engine_file, "find_spec", lambda name: None)
    assert resolve_source(engine_with(tmp_path / "m.engine", imgsz=[64, 96])).model.frame_size == (96, 64)


@pytest.mark.parametrize(("scores", "floor"), [([0.9, 0], 0.25), ([0.9, 0.05, 0], 0.05), ([0.9, 0.6], 0.001)])
def test_empty_rows_give_away_the_nms_of_an_engine(tmp_path, monkeypatch, scores, floor):
    output = np.array([[[10, 10, 30, 50, score, 0] if score else [0] * 6 for score in scores]], np.float32)
    monkeypatch.setattr(engine_file, "find_spec", lambda name: True)
    monkeypatch.setattr(engine_file, "call_isolated", lambda *arguments: (Size.square(64), [output]))
    (tmp_path / "m.engine").write_bytes(b"plan")
    assert manifest_of(tmp_path / "m.engine").head.score_floor == floor


def read_as(monkeypatch, layout, precision="fp32"):
    """As the first release read the file."""
    found = YoloFile(Size.square(64), Head(layout=layout), {0: "person"}, precision, [])
    monkeypatch.setattr(onnx_source, "inspect_yolo_file", lambda *arguments: found)


def test_nothing_from_a_misreading_is_reused(toy, figures, blue_patch, tmp_path, monkeypatch):
    path, options = in_layout(toy, tmp_path, "rt-detr"), {"data": figures, "patch": blue_patch, "limit": 2}
    with monkeypatch.context() as earlier:
        read_as(earlier, "end-to-end")
        misread = measure(path, **options)
        build = export_build(path, "int8", data=figures)["folder"]
        pack_bundle(path, **options, out=tmp_path / "b.zip")
        train_patch(path, figures, epochs=1, patch_size=8, out=tmp_path / "p.png")
    assert counts(misread)[0] == 0
    for summary in (
        measure(path, **options),
        measure(path, build="int8", **options),
        measure(build, **options),
        run_bundle(tmp_path / "b.zip"),
    ):
        assert counts(summary) == [2, 2, 2]
    assert manifest_of(build).parity.verdict == "not checked"
    with pytest.raises(InputError, match="what differs: model or builds"):
        measure(path, **options, out=misread["folder"])
    with pytest.raises(InputError, match="what differs: output layout"):
        train_patch(path, figures, epochs=2, patch_size=8, out=tmp_path / "p.png")


def test_a_study_measures_a_misread_file_again(toy, figures, blue_patch, tmp_path, monkeypatch):
    studies.run_cells_in_this_process(monkeypatch)
    monkeypatch.setattr(reporting, "write_report", lambda *_, **__: None)
    in_layout(toy, tmp_path, "rt-detr")
    text = f"models = 'm.onnx'\ndatasets = '{figures}'\npatches = ['{blue_patch}']\n"
    study, cell = studies.write_study(tmp_path, text), "measure m fp32 on cpu, figures"
    with monkeypatch.context() as earlier:
        read_as(earlier, "end-to-end")
        assert counts(studies.summary_of(run_study(study), cell))[0] == 0
    assert counts(studies.summary_of(run_study(study), cell))[0] == 8


def test_a_stored_build_of_a_file_that_is_now_refused_is_refused(toy, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        read_as(earlier, "yolov5")
        export_build(edited(toy, tmp_path / "m.onnx", TRANSPOSED, names=None), "fp32", out=tmp_path / "b")
    with pytest.raises(InputError, match="transposed YOLOv8"):
        resolve_source(tmp_path / "b")


def test_a_stored_build_gains_its_score_floor(toy_models, figures, tmp_path):
    export_build(with_nms(toy_models, tmp_path / "m.onnx", 0.25), "fp32", data=figures, out=tmp_path / "b")
    earlier = read_manifest(tmp_path / "b").model_copy(update={"head": Head(layout="end-to-end")})
    write_manifest(tmp_path / "b", earlier)
    assert manifest_of(tmp_path / "b").head.score_floor == 0.25


def test_training_on_an_fp16_file_that_was_labelled_fp32_goes_on(toy, figures, tmp_path, monkeypatch):
    path = edited(toy, tmp_path / "m.onnx", names=NAMES, args="{'half': True}")
    with monkeypatch.context() as earlier:
        read_as(earlier, "yolov8")
        train_patch(path, figures, epochs=2, patch_size=8, out=tmp_path / "p.png")
    with pytest.raises(InputError, match="has been trained for 2 epochs already"):
        train_patch(path, figures, epochs=1, patch_size=8, out=tmp_path / "p.png")
