"""A description is read as people write it, refused where the file contradicts it, and drafted on refusal."""

import logging

import onnx
import pytest

from edge_export import export_build
from edge_runner import InputError, measure
from edge_runner.core.plugins import HEADS
from edge_runner.core.toml_files import tomllib
from edge_runner.loading.class_names import COCO_BY_ID
from edge_runner.loading.model_store import build_folder, patches_folder
from edge_runner.loading.sources import resolve_source
from edge_runner.models.builds import read_manifest
from edge_runner.models.layouts import layout_names
from host_trainer import train_patch
from host_trainer.victims.attacked import Attacked
from tests.support.described import KINDS, describe, exported
from tests.support.plugins import install_plugin
from tests.support.toy_detector import edited


@pytest.fixture
def changed(tmp_path_factory, tmp_path):
    """Writes a kind's description with other keys."""

    def write(kind, **keys):
        graph = exported(tmp_path_factory, kind).with_suffix(".onnx")
        usual = {"file": graph, "classes": ["dog", "person"], **KINDS[kind].keys}
        return describe(tmp_path / "model.toml", **usual | keys)

    return write


def manifest_of(path, **options):
    return resolve_source(path, **options).as_given.manifest


@pytest.mark.parametrize(
    "keys",
    [
        {"color": "bgr"},
        {"mean": [1, 0, 0]},
        {"std": 254},
        {"resize": "letterbox"},
        {"pad": 0},
        {"nms_iou": 0.3},
        {"threshold": 0.4},
        {"box_format": "xywh"},
        {"classes": ["person", "dog"]},
        {"classes": ["cat", "person"]},
    ],
    ids=str,
)
def test_two_descriptions_of_one_file_share_no_stored_work(changed, keys):
    def stored_as(path):
        build = resolve_source(path).as_given
        model = build.manifest.model
        return model.identity(), Attacked(build).sha256, build_folder(model, "int8"), patches_folder(model)

    usual, other = stored_as(changed("yolov8")), stored_as(changed("yolov8", **keys))
    assert [first == second for first, second in zip(usual, other, strict=True)] == [False] * 4


def test_a_changed_description_goes_on_with_no_run_and_no_training(changed, figures, tmp_path):
    run, training = {"data": figures, "limit": 1, "out": tmp_path / "run"}, {"limit": 2, "patch_size": 8}
    measure(changed("yolov8"), **run)
    train_patch(changed("yolov8"), figures, epochs=1, out=tmp_path / "p.png", **training)
    with pytest.raises(InputError, match="what differs: model or builds"):
        measure(changed("yolov8", color="bgr"), **run)
    with pytest.raises(InputError, match="what differs: model"):
        train_patch(changed("yolov8", color="bgr"), figures, epochs=2, out=tmp_path / "p.png", **training)


def test_keys_reach_the_model_and_its_decoding(changed):
    keys = {"resize": "letterbox-top-left", "pad": 0, "threshold": 0.25}
    manifest = manifest_of(changed("yolov8", nms_iou=0.3, **keys), target_class="dog")
    assert manifest.model.model_dump(include={*keys, "person_class"}) == keys | {"person_class": 0}
    assert manifest.head.find_layout().nms_iou == 0.3


def test_spelling_and_stated_defaults_change_nothing(changed, tmp_path):
    path = changed("yolox")
    usual, graph = manifest_of(path), tomllib.loads(path.read_text())["file"]
    (tmp_path / "my models").mkdir()
    (tmp_path / "my models/a.onnx").symlink_to(graph)
    text = (
        "# Größe: 96×64\nstd = [1.0, 1.0, 1.0]\nhead = 'YOLOX'\nfile = 'my models\\a.onnx'\ncolor = ' BGR'\n"
        "classes = ['dog', 'person',]\nmean = 0\nsize = '96 × 64'\nlayout = 'NCHW'\noutputs = 'output'\n"
    )
    for encoding in ("utf-8-sig", "utf-16", "cp1252"):
        path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert manifest_of(path).model == usual.model


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.names", "dog\nperson"),
        ("a.txt", "\ufeff# ours\r\n\r\ndog \r\n person\r\n\r\n"),
        ("a.txt", "1  person\n0  dog\n"),
        ("a.txt", "0: dog\n1: person\n"),
        ("a.csv", 'id;name\n0;"dog"\n1;"person"\n'),
        ("a.txt", "dog, person\n"),
        ("data.yaml", "path: .\nnames:\n  0: dog\n  1: person\n"),
        ("config.json", '{\n\t"id2label": {"0": "dog", "1": "person"}}'),
        ("a.json", '["dog", "person"]'),
    ],
)
def test_a_file_of_class_names(changed, tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert manifest_of(changed("torchvision", classes=name)).head.names == {0: "dog", 1: "person"}


def test_an_empty_line_among_class_names_is_not_guessed_at(changed, tmp_path):
    (tmp_path / "a.txt").write_text("dog\n\nperson\n")
    with pytest.raises(InputError, match="empty line"):
        resolve_source(changed("torchvision", classes="a.txt"))


def test_coco_counted_from_one(changed, tmp_path_factory, tmp_path, caplog, monkeypatch):
    assert [COCO_BY_ID[number] for number in (1, 3, 13, 90)] == ["person", "car", "stop sign", "toothbrush"]
    assert manifest_of(changed("torchvision", classes="coco91")).model.person_class == 1
    graph = exported(tmp_path_factory, "rt-detr of transformers").with_suffix(".onnx")
    widen = "p = Constant<value = int64[6] {0, 0, 0, 0, 0, 90}>() y = Pad(x, p)"
    keys = {"head": "detr", "classes": "coco", "outputs": {"logits": "y"}}
    path = changed("detr", file=edited(graph, tmp_path / "m.onnx", widen), **keys)
    assert manifest_of(path).model.person_class == 1
    monkeypatch.setattr(logging.getLogger("edgepatch"), "propagate", True)
    resolve_source(changed("mmdeploy", classes="coco"))
    assert 'give classes = "coco91"' in caplog.text


@pytest.mark.parametrize(
    ("kind", "keys", "cause"),
    [
        ("yolov8", {"colour": "bgr"}, "Unknown key 'colour'.*Did you mean 'color'"),
        ("yolov8", {"head": "yolov9"}, "Unknown head 'yolov9'"),
        ("yolov8", {"head": None}, "has no 'head'"),
        ("yolov8", {"file": "gone.onnx"}, "gone.onnx, which does not exist"),
        ("yolov8", {"classes": None}, "Add 'classes'"),
        ("yolov8", {"classes": ""}, "classes = '' is not allowed"),
        ("yolov8", {"classes": 80}, "a list of names"),
        ("yolov8", {"classes": "coco"}, "2 classes, but 80 are named"),
        ("yolov8", {"classes": ["person"]}, "2 classes, but 1 are named"),
        ("yolov8", {"color": "gray"}, "'rgb' or 'bgr'"),
        ("yolov8", {"mean": [1, 2]}, "list of three"),
        ("yolov8", {"std": [1, 0, 1]}, "above 0"),
        ("yolov8", {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}, "Multiply both by 255"),
        ("yolov8", {"mean": [0.485, 0.456, 0.406]}, "Multiply both by 255"),
        ("yolov8", {"size": [64, 96]}, "the width and the height"),
        ("yolov8", {"size": "64x96"}, "not 64×96 px"),
        ("yolov8", {"layout": "nhwc"}, "is not nhwc"),
        ("yolov8", {"threshold": 50}, "threshold = 50 is not allowed"),
        ("yolov8", {"outputs": "boxes"}, "has no output 'boxes'"),
        ("yolov8", {"head": "yolox"}, "cannot be read as yolox"),
        ("yolov8", {"head": "detr"}, "nothing says which .* holds the boxes"),
        ("yolox", {"head": "yolov5"}, "still to be decoded"),
        ("yolox", {"head": "yolov8"}, "3 classes, but 2 are named"),
        ("yolox", {"box_format": "xyxy"}, "fixes the form of its boxes"),
        ("yolov5 in corners, channels last", {"head": "end-to-end", "outputs": "other"}, "cannot be read"),
        ("rt-detr", {"box_format": "xyxy"}, "end before they start"),
        ("end-to-end in xywh", {"box_units": "fractions"}, "not fractions"),
        ("tensorflow", {"box_units": None}, 'Give box_units = "fractions"'),
        ("tensorflow", {"std": 255}, "takes uint8"),
        ("tensorflow", {"classes": ["person"]}, "reports class 1"),
        (
            "tensorflow",
            {"outputs": {"labels": "detection_scores", "scores": "detection_classes"}},
            "not whole",
        ),
        ("tensorflow", {"outputs": ["detection_boxes"]}, "Give outputs = "),
        ("detr", {"head": "rt-detr"}, "3 classes, but 2 are named"),
    ],
    ids=str,
)
def test_a_description_that_cannot_be_right_is_refused(changed, kind, keys, cause):
    with pytest.raises(InputError, match=cause):
        resolve_source(changed(kind, **keys))


def test_an_input_of_any_size_takes_it_from_the_flag_or_the_description(changed, tmp_path_factory):
    graph = exported(tmp_path_factory, "yolov8", open_sides=True).with_suffix(".onnx")
    with pytest.raises(InputError, match="Add 'size'"):
        resolve_source(changed("yolov8", file=graph))
    path = changed("yolov8", file=graph, size="128x64")
    assert manifest_of(path).model.frame_size == (128, 64)
    assert manifest_of(path, size=64).model.frame_size == (64, 64)


def test_a_described_graphs_own_threshold_is_its_score_floor(changed):
    assert manifest_of(changed("torchvision")).head.score_floor == 0.05


def draft_for(graph):
    with pytest.raises(InputError, match="Complete this description") as refusal:
        resolve_source(graph)
    return tomllib.loads(str(refusal.value).partition("\n")[2])


@pytest.mark.parametrize(
    ("kind", "unseen"),
    [("yolox", {}), ("torchvision", {}), ("tensorflow", {}), ("detr", {"head": "detr"})],
)
def test_a_refusal_drafts_the_description(tmp_path_factory, tmp_path, kind, unseen):
    right = exported(tmp_path_factory, kind)
    (graph := tmp_path / 'a "größer" \\ model.onnx').symlink_to(right.with_suffix(".onnx"))
    draft = draft_for(graph)
    assert (draft["file"], draft["classes"]) == (graph.name, "")
    filled = draft | unseen | {"file": right.with_suffix(".onnx"), "classes": ["dog", "person"]}
    ours, theirs = (manifest_of(path).head for path in (describe(tmp_path / "m.toml", **filled), right))
    assert (ours.find_layout(), ours.input, ours.outputs) == (
        theirs.find_layout(),
        theirs.input,
        theirs.outputs,
    )


def test_outputs_that_no_head_reads_point_to_a_python_function(tmp_path):
    levels = " ".join(f"{name} = Reshape(x, s)" for name in "abcd")
    outputs = ", ".join(f"float[1, 96, 32] {name}" for name in "abcd")
    shape = "s = Constant<value = int64[3] {1, 96, 32}>()"
    text = f"g (float[1, 3, 32, 32] x) => ({outputs}) {{ {shape} {levels} }}"
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}'), tmp_path / "m.onnx"
    )
    with pytest.raises(InputError, match=r"No built-in head reads its 4 outputs.*x\.py:detect"):
        resolve_source(tmp_path / "m.onnx")


HEAD = """
def read(outputs, size, library):
    logits, fractions = outputs
    return fractions, 1 / (1 + library.exp(-logits))
"""


def test_a_plugin_head_is_measured_trained_through_and_held_to_its_revision(
    changed, figures, tmp_path, monkeypatch
):
    path = changed("rt-detr of transformers", head="acme", box_format="cxcywh", box_units="fractions")
    with monkeypatch.context() as installed:
        install_plugin(tmp_path, installed, HEADS, "acme", HEAD, "read")
        assert measure(path, data=figures, limit=2)["runs"][0]["clean_hits"] == 2
        assert train_patch(path, figures, epochs=1, limit=2, patch_size=8)["held_out"]["gray_found"] == 2
        export_build(path, "fp32", data=figures, out=tmp_path / "build")
        first = manifest_of(path)
        assert first.head.layout in layout_names()

        installed.setattr("acme_heads.read.revision", 2, raising=False)
        assert manifest_of(path).model.identity() != first.model.identity()
        with pytest.raises(InputError, match="made with revision 1 of the head 'acme', but revision 2"):
            resolve_source(tmp_path / "build")
    assert read_manifest(tmp_path / "build").head == first.head
    with pytest.raises(InputError, match="No installed package provides 'acme'"):
        resolve_source(tmp_path / "build")
