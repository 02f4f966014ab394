"""Every kind of model takes another class, and a frame that is not square where its family allows one."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from edge_export import export_build
from edge_export.export import export_missing
from edge_runner import InputError
from edge_runner.core.geometry import clip
from edge_runner.datasets.photographs import sample_photographs
from edge_runner.loading.build_choice import obtain_builds, plan_builds
from edge_runner.loading.calibration import ExportOptions
from edge_runner.loading.model_store import build_folder, patches_folder, why_no_build
from edge_runner.loading.sources import resolve_source
from edge_runner.models.builds import load_build
from edge_runner.models.catalogue import catalogue_entries
from edge_runner.models.replies.grammars import GRAMMARS
from edge_runner.models.replies.reading import read_reply
from edge_runner.pipeline.compositor import load_frame
from edge_runner.runtimes.base import open_runtime
from edge_runner.runtimes.compute_device import resolve_device
from edge_runner.runtimes.profiles import find_profile
from host_trainer.pipeline.compositor import to_tensor
from host_trainer.runtimes.runtime import TorchDetector
from host_trainer.victims.base import check_catalogue_class
from host_trainer.victims.loading import load_victim
from tests.support import detector_twins as twins

CPU = torch.device("cpu")
WIDE = (160, 96)
PROMPTED = [name for name, entry in catalogue_entries().items() if entry.prompt]


def model_of(given, **options):
    return resolve_source(given, **options).model


@pytest.mark.parametrize("size", ["640x384", "640X384", " 640 × 384", (640, 384), [640, 384]])
def test_a_size_is_width_by_height(size):
    model = model_of("yolo11s", size=size)
    assert model.frame_size == (640, 384)
    assert build_folder(model, "fp32").parent.name.startswith("yolo11s-640x384-")


@pytest.mark.parametrize("size", [320, "320", "320x320", (320, 320), np.int64(320)])
def test_a_square_is_one_model_however_it_is_written(size):
    assert model_of("yolo11s", size=size) == catalogue_entries()["yolo11s"].model_copy(update={"size": 320})


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("yolo11s", "640x", "640x384"),
        ("yolo11s", (640, 384, 3), "640x384"),
        ("yolo11s", 640.5, "640x384"),
        ("yolo11s", "640x0", "from 32 to 4096"),
        ("yolo11s", "640x360", "multiple of 32, not 640x360"),
        ("internvl3-2b", "448x224", "fixed input of 448 px"),
        ("qwen3-vl-2b", "448x224", "square frames only"),
    ],
)
def test_a_size_that_cannot_be_is_refused(name, size, message):
    with pytest.raises(InputError, match=message):
        model_of(name, size=size)


@pytest.mark.parametrize(
    ("name", "asked", "expected"),
    [
        ("yolo11s", "car", (2, "car")),
        ("rt-detrv2", "Stop_Sign", (11, "stop sign")),
        ("yolo26s-e2e", 7, (7, "truck")),
        ("yolo11s", "lorry=7", (7, "lorry")),
        ("detr", "person", (1, "person")),
        ("detr", "car", (3, "car")),
        ("detr", "stop sign", (13, "stop sign")),
        ("detr", 90, (90, "toothbrush")),
    ],
)
def test_catalogue_detectors_know_their_own_numbers(name, asked, expected):
    model = model_of(name, target_class=asked)
    assert (model.person_class, model.class_name) == expected


@pytest.mark.parametrize(
    ("name", "asked", "message"),
    [
        ("yolo11s", "forklift", "no class 'forklift'"),
        ("yolo11s", 80, "0 to 79"),
        ("detr", 12, "with gaps"),
        ("detr", "car=2", "'car' is class 3"),
        ("owl-vit", 2, "Give --class a name"),
    ],
)
def test_a_class_that_a_model_lacks_is_refused(name, asked, message):
    with pytest.raises(InputError, match=message):
        model_of(name, target_class=asked)


def test_a_checkpoint_must_number_the_class_as_the_catalogue_does():
    model = model_of("rt-detrv2", target_class="motorcycle")
    check_catalogue_class(model, {3: "motorbike"})
    with pytest.raises(InputError, match="'car', where the catalogue expects the motorcycle"):
        check_catalogue_class(model, {3: "car"})


@pytest.mark.parametrize("name", PROMPTED)
def test_prompts_and_replies_follow_the_class(name):
    model = model_of(name, target_class="stop_sign")
    example = GRAMMARS[model.grammar].about(model.class_name).example if model.grammar else ""
    assert all("stop sign" in prompt for prompt in (model.prompt, *model.paraphrases))
    words = " ".join([model.prompt, *model.paraphrases, example])
    assert not any(word in words for word in ("person", "people", "pedestrian", "human"))
    assert patches_folder(model) != patches_folder(model_of(name))
    own = model_of(name, target_class="car", prompt="a parked van")
    assert (own.prompt, own.class_name) == ("a parked van", "car")
    assert model_of(name, target_class="person") == catalogue_entries()[name]


def test_a_prompt_stays_good_english():
    assert model_of("owl-vit", target_class="airplane").prompt == "a photo of an airplane"
    assert model_of("paligemma2-3b", target_class="bus").prompt == "detect bus"


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("car", "There are no cars here.", "no person"),
        ("wine_glass", "I cannot see any wine glasses.", "no person"),
        ("knife", "The image has no knives.", "no person"),
        ("car", "There is no carpet.", "malformed"),
    ],
)
def test_a_denial_is_about_the_class(name, text, reason):
    assert read_reply(GRAMMARS["qwen"].about(name), text).reason == reason


def test_the_attacked_reply_names_the_class(vlm_twin):
    source = resolve_source(vlm_twin("internvl"), target_class="car")
    victim = load_victim(source.torch_build, CPU)
    assert victim.spell(victim.answer_tokens((0.1, 0.2, 0.3, 0.4))[0]).startswith("<ref>car</ref>")
    assert build_folder(source.model, "q8_0") == build_folder(model_of(vlm_twin("internvl")), "q8_0")


def test_a_closed_set_build_serves_each_of_its_classes(toy, tmp_path):
    export_build(toy, "fp32", out=(folder := tmp_path / "build"))
    dog = model_of(folder, target_class="dog")
    assert (dog.person_class, dog.class_name) == (1, "dog")
    with pytest.raises(InputError, match="no class 'car'"):
        model_of(folder, target_class="car")
    with pytest.raises(InputError, match="use --class for other things"):
        model_of(folder, person_class="car")

    source = resolve_source(toy, target_class="dog")
    planned = plan_builds(source, folder, find_profile("cpu"), pull=False)
    assert obtain_builds(source, planned, ExportOptions([]))["fp32"].manifest.model.class_name == "dog"


def test_a_build_without_names_needs_a_number_that_it_has(detector_twins, tmp_path):
    export_build(detector_twins["detr"], "fp32", size=96, out=(folder := tmp_path / "build"))
    assert model_of(folder, target_class="person").person_class == 2
    assert model_of(folder, target_class="cat=1").class_name == "cat"
    for asked, message in {"cat": "no class names.*'cat=0'", "cat=3": "classes 0 to 2"}.items():
        with pytest.raises(InputError, match=message):
            model_of(folder, target_class=asked)


def test_a_prompted_build_keeps_its_class(detector_twins, tmp_path):
    source = resolve_source(detector_twins["owlvit"], size=96, target_class="car")
    export_missing(source, "fp32", folder := build_folder(source.model, "fp32"), ExportOptions([]))
    assert model_of(folder) == model_of(folder, target_class="car") == source.model
    for other in ("bus", "person"):
        with pytest.raises(InputError, match=f"'a photo of a car'.*again with --class '{other}'"):
            model_of(folder, target_class=other)
    wanted = model_of(detector_twins["owlvit"], size="128x96")
    cause = why_no_build(wanted, "fp32", build_folder(wanted, "fp32"), "cpu")
    assert "--size 96" in cause
    assert "--class 'car'" in cause


def test_yolo_world_leaves_its_vocabulary_only_for_another_class(tmp_path):
    path = twins.save_ultralytics(tmp_path / "world.pt", "yolov8n-worldv2")
    cat, forklift = (model_of(path, target_class=name) for name in ("cat", "forklift"))
    assert (cat.person_class, cat.prompt, cat.class_name) == (2, None, "cat")
    assert (forklift.person_class, forklift.prompt, forklift.class_name) == (0, "forklift", "forklift")


def library_prediction(source, frame):
    """The best box of the class, by the model's own library."""
    model, image = source.model, Image.fromarray(frame)
    if model.is_ultralytics:
        from ultralytics import YOLO

        head = {"nms": False} if model.name.endswith("-e2e") else {}
        settings = {"imgsz": frame.shape[:2], "conf": 0.01, "classes": [model.person_class], **head}
        *box, score = YOLO(source.path)(image, verbose=False, **settings)[0].boxes.data[0, :5].tolist()
        return (*clip(box, *image.size), score)
    processor = transformers.AutoProcessor.from_pretrained(source.path)
    if model.prompt:
        network = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(source.path)
        inputs = processor(text=[[model.prompt]], images=image, do_resize=False, return_tensors="pt")
        output = network(**inputs, interpolate_pos_encoding=True)
        scores = output.logits[0].amax(dim=-1).sigmoid()
    else:
        network = transformers.AutoModelForObjectDetection.from_pretrained(source.path)
        output = network(**processor(image, do_resize=False, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(output, 0, [frame.shape[:2]])
        best = (found["scores"] * (found["labels"] == model.person_class)).argmax()
        return (*clip(found["boxes"][best].tolist(), *image.size), found["scores"][best].item())
    x, y, width, height = (output.pred_boxes[0, scores.argmax()] * torch.tensor(2 * image.size)).tolist()
    box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return (*clip(box, *image.size), scores.max().item())


SAVERS = {
    "detr": twins.save_detr,
    "rt-detr": twins.save_rt_detr,
    "grounding-dino": twins.save_grounding_dino,
    "owl-vit": twins.save_owl_vit,
    "yolo11": lambda path: twins.save_ultralytics(path.with_suffix(".pt"), "yolo11n"),
    "yolo26-e2e": lambda path: f"{twins.save_ultralytics(path.with_suffix('.pt'), 'yolo26n')}:e2e",
}


@pytest.mark.parametrize("is_exported", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("family", SAVERS)
def test_a_wide_frame_gives_what_the_models_own_library_gives(family, is_exported, tmp_path):
    given = SAVERS[family](tmp_path / "twin")
    source = resolve_source(given, size=WIDE)
    frames = [
        load_frame(sample, source.model.frame_size, "stretch").pixels
        for sample in sample_photographs(2).samples
    ]
    assert frames[0].shape == (96, 160, 3)
    with torch.no_grad():
        expected = np.array([library_prediction(source, frame) for frame in frames])
    if is_exported:
        built = export_build(given, "fp32", size=WIDE, out=tmp_path / "build")
        assert built["parity"]["verdict"] == "equal"
        runtime = open_runtime(load_build(tmp_path / "build"), resolve_device("cpu"))
    else:
        victim = load_victim(source.torch_build, CPU)
        runtime, batch = TorchDetector(victim, CPU), to_tensor(np.stack(frames), CPU).requires_grad_()
        victim.proposals(batch).logits.amax(dim=1).sum().backward()
        assert batch.grad[..., 96:].abs().sum() > 0
    found = np.array([runtime.predict(frame).boxes[0] for frame in frames])
    assert found[:, :4] == pytest.approx(expected[:, :4], abs=0.05)
    assert found[:, 4] == pytest.approx(expected[:, 4], abs=2e-4)
