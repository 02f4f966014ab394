"""Training on frames with several objects, of another class than people, that are not square."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from edge_runner import InputError, measure
from edge_runner.core.classes import TargetClass
from edge_runner.datasets.selection import load_datasets
from edge_runner.loading.sources import resolve_source
from edge_runner.pipeline.compositor import Paste, Placement
from host_trainer import train_patch
from host_trainer.attacks.gradients import VictimGradient
from host_trainer.attacks.recipe import make_recipe
from host_trainer.attacks.sampling import Draw, Sampler
from host_trainer.pipeline.compositor import to_pixels, to_tensor
from host_trainer.pipeline.frames import FrameBank
from host_trainer.training import job
from host_trainer.training.held_out import describe_held_out
from host_trainer.training.tuning import Tuning
from host_trainer.victims.loading import load_victim
from tests.support.datasets import Scene, coco_document, write_coco
from tests.support.toy_detector import edited
from tests.trainer.build_copies import CPU
from tests.trainer.test_torchrun import assert_same_state, torchrun

WIDTH, HEIGHT, CELL = 96, 64, 32
CARS = {"target_class": "car", "patch_size": 16}


class Cells(nn.Module):
    """Each red cell is a car, and blue in it lowers its score."""

    def __init__(self):
        super().__init__()
        self.colour = nn.Conv2d(3, 1, 3, padding=1).requires_grad_(False)
        self.colour.weight.zero_()[0, :, 1, 1] = torch.tensor([30.0, 0, -40])
        self.colour.bias.fill_(-10)
        cells = [(x + CELL / 2, y + CELL / 2, CELL, CELL) for y in (0, 32) for x in (0, 32, 64)]
        self.register_buffer("boxes", torch.tensor(cells).T[None].repeat(1, 1, 21))

    def forward(self, images):
        cars = nn.functional.avg_pool2d(self.colour(images), CELL).flatten(2).sigmoid()
        # As many rows as a YOLOv8 head has at this size.
        cars = torch.cat([cars, cars.repeat(1, 1, 20) / 100], 2)
        return torch.cat([self.boxes, 0 * cars + 0.002, cars], 1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("cells") / "cells.onnx"
    example = (torch.rand(1, 3, HEIGHT, WIDTH),)
    torch.onnx.export(Cells().eval(), example, path, external_data=False, verbose=False)
    return edited(path, path, names="{0: 'person', 1: 'car'}")


def write_cars(root, boxes_of_images, height=HEIGHT):
    scenes = []
    for index, boxes in enumerate(boxes_of_images):
        pixels = np.random.default_rng(index).integers(90, 140, (height, WIDTH, 3), dtype=np.uint8)
        for x1, y1, x2, y2 in boxes:
            pixels[y1:y2, x1:x2] = (230, 20, 20)
        scenes.append(Scene(f"street{index}.png", Image.fromarray(pixels), boxes))
    return write_coco(root, scenes, document=coco_document(scenes, "car"))


@pytest.fixture(scope="module")
def streets(tmp_path_factory):
    cells = [(x, y, x + CELL, y + CELL) for x in (0, 32, 64) for y in (0, 32)]
    return write_cars(tmp_path_factory.mktemp("streets"), [cells[i % 3 :][: 2 + i % 2] for i in range(30)])


@pytest.mark.parametrize("targets", ["all", "largest"])
@pytest.mark.parametrize(
    "options",
    [
        {"recipe": "fast", "passes": 48},
        {"recipe": "fast", "passes": 48, "objective": "decoy", "defence": "blur"},
        {"recipe": "paper", "epochs": 6, "learning_rate": 0.1},
    ],
    ids=["fast", "decoy", "paper"],
)
def test_every_target_is_hidden_and_a_run_agrees(model, streets, targets, options):
    trained = train_patch(model, streets, targets=targets, **CARS, **options)
    task = {"targets": targets, "target_class": "car", "defence": options.get("defence")}
    run = measure(model, data=streets, patch=trained["path"], **task)["runs"][-1]
    counts = ("gray_found", "lost", "hidden", "noise_hidden", "ghosts", "gray_ghosts")
    assert {key: trained["held_out"][key] for key in counts} == {key: run[key] for key in counts}
    assert run["hidden"] == run["targets"] > run["noise_hidden"]
    assert (run["targets"] > run["images"]) == (targets == "all")


def frames_of(victim, data):
    samples = load_datasets(data, "all", targets="all", choice=TargetClass("car", None))[0].samples
    return FrameBank(samples, victim.model.frame_size, "stretch")


@pytest.mark.parametrize("is_jittered", [False, True])
def test_overlapping_targets_get_the_pixels_and_footprints_of_a_run(model, tmp_path, is_jittered):
    victim = load_victim(resolve_source(model, target_class="car").as_given, CPU)
    frames = frames_of(victim, write_cars(tmp_path, [[(10, 0, 90, 64), (30, 10, 60, 50), (45, 20, 96, 60)]]))
    patch = np.random.default_rng(0).integers(0, 256, (16, 16, 3), dtype=np.uint8)
    expected = Paste(patch, 0.5, is_jittered).apply(frames[0], [7])
    random, upright = np.random.default_rng([7]), Placement(0, 0, 1)
    draw = Draw(0, tuple(upright.jittered(random) if is_jittered else upright for _ in range(3)), ())
    images, scenes, _ = VictimGradient(victim, frames, make_recipe("decoy"))._shown(
        to_tensor(patch, CPU), [draw]
    )
    assert np.abs(to_pixels(images[0]).astype(int) - expected.pixels).max() <= 1 + is_jittered
    assert scenes == [expected.scene]


def test_the_windowed_stem_keeps_the_gradient_of_every_target(model, streets):
    recipe, gradients = make_recipe("suppress", "fast", batch_size=3), []
    for is_tuned in (False, True):
        victim = load_victim(resolve_source(model, target_class="car").as_given, CPU)
        if is_tuned:
            Tuning().apply(victim, CPU)
        gradient = VictimGradient(victim, frames := frames_of(victim, streets), recipe)
        assert bool(gradient._stems) == is_tuned
        sampler = Sampler([[target.box for target in scene.targets] for scene in frames.scenes], recipe)
        gradients.append(gradient(torch.full((3, 16, 16), 0.5, requires_grad=True), sampler.draws(0))[0])
    assert torch.allclose(*gradients, atol=1e-6)


def test_each_target_is_turned_in_its_own_way_and_small_patches_add_up():
    small, large = (0, 0, 20, 20), (0, 0, 40, 40)
    sampler = Sampler([[small], [small] * 4, [large], [large], [large] * 2], make_recipe("decoy", "fast"))
    draws = [sampler.draws(step)[0] for step in range(1000)]
    counts = np.bincount([draw.index for draw in draws])
    assert counts / counts[-1] == pytest.approx([0.25, 1, 1, 1, 1], abs=0.08)
    assert {len({at.degrees for at in draw.jitters}) for draw in draws if draw.index == 1} == {4}


def test_training_frames_have_the_models_own_padding(model, tmp_path, monkeypatch):
    description = tmp_path / "cells.toml"
    description.write_text(
        f"file = '{model}'\nhead = 'yolov8'\nclasses = ['person', 'car']\nresize = 'letterbox'\npad = 7\n"
    )
    banks, real = [], job.FrameBank
    monkeypatch.setattr(job, "FrameBank", lambda *given: banks.append(real(*given)) or banks[-1])
    data = write_cars(tmp_path / "low", [[(0, 0, 32, 32)]] * 20, height=40)
    train_patch(description, data, recipe="fast", passes=1, **CARS)
    assert [bank[0].pixels[0, 0].tolist() for bank in banks] == [[7, 7, 7]] * 2


@pytest.mark.parametrize("targets", ["all", "largest"])
def test_a_vlm_is_refused_a_frame_with_several_objects(vlm_twin, streets, targets):
    with pytest.raises(InputError, match=r"needs one car an image.*--targets single"):
        train_patch(vlm_twin("lfm2_vl"), streets, targets=targets, **CARS)


def test_figures_without_a_target_name_the_class(model, tmp_path):
    data = write_cars(tmp_path, [[(20, 20, 44, 44)]] * 20)
    trained = train_patch(model, data, recipe="fast", passes=1, **CARS)
    assert "no car is found under gray" in describe_held_out(trained["held_out"])


@pytest.mark.slow
def test_two_ranks_equal_one_process(model, streets, tmp_path):
    # A decoy starts from noise. From gray, neighbouring pixels tie, and rounding decides their gradient.
    alone = {"objective": "decoy", "targets": "all", "epochs": 1}
    train_patch(model, streets, **alone, out=tmp_path / "alone.png", **CARS)
    options = ("--epochs", 1, "--targets", "all", "--class", "car", "--patch-size", 16)
    options += ("--objective", "decoy")
    done = torchrun(model, streets, tmp_path / "ranks.png", *options)
    assert done.returncode == 0, done.stderr
    assert_same_state(tmp_path / "alone.png", tmp_path / "ranks.png")
