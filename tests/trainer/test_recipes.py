from pathlib import Path

import numpy as np
import pytest
import torch

from edge_runner import InputError
from edge_runner.core.errors import BrokenBuildError
from edge_runner.core.geometry import Size
from edge_runner.datasets.selection import load_datasets
from edge_runner.loading.sources import resolve_source
from edge_runner.pipeline.compositor import load_frame
from edge_runner.pipeline.patches import load_patch
from host_trainer import train_patch
from host_trainer.attacks import gradients
from host_trainer.attacks.optimiser import PatchOptimiser
from host_trainer.attacks.ranks import Ranks
from host_trainer.attacks.recipe import make_recipe
from host_trainer.attacks.sampling import Sampler
from host_trainer.pipeline.frames import FrameBank, FrameStorage
from host_trainer.training.checkpoint import checkpoint_path, load_checkpoint
from host_trainer.victims.loading import load_victim

RELEASED = Path(__file__).parents[1] / "released/format-1"
SMALL = {"patch_size": 16}


def unrounded(trained):
    return load_checkpoint(checkpoint_path(Path(trained["path"]))).arrays["patch"]


def test_the_papers_recipe_gives_the_pixels_that_it_always_has():
    before = load_checkpoint(RELEASED / "patch.png.checkpoint")
    figures = RELEASED / "figures"
    epochs = load_patch(RELEASED / "patch.png").provenance.epochs
    trained = train_patch(RELEASED / "toy.onnx", figures, epochs=epochs, patch_size=8, learning_rate=0.1)
    assert load_checkpoint(checkpoint_path(Path(trained["path"]))).header == before.header
    assert unrounded(trained) == pytest.approx(before.arrays["patch"], abs=1 / 255)


def test_the_fast_recipe_goes_on_byte_for_byte_and_counts_its_passes(toy, figures, tmp_path):
    options = {"recipe": "fast", "batch_size": 3, **SMALL}
    straight = train_patch(toy, figures, passes=45, out=tmp_path / "straight.png", **options)
    for passes in (20, 45):
        train_patch(toy, figures, passes=passes, out=tmp_path / "resumed.png", **options)
    assert (tmp_path / "resumed.png").read_bytes() == (tmp_path / "straight.png").read_bytes()
    assert straight["held_out"]["casr"] == 1
    assert 42 < straight["image_passes"] <= 45
    with pytest.raises(InputError, match=f"{straight['image_passes']} passes already"):
        train_patch(toy, figures, passes=30, out=tmp_path / "resumed.png", **options)
    with pytest.raises(InputError, match=r"what differs: .*recipe"):
        train_patch(toy, figures, passes=90, out=tmp_path / "resumed.png", **options | {"recipe": "paper"})


@pytest.mark.parametrize("average", [{}, {"average": np.zeros((3, 1, 1), np.float32)}])
def test_a_checkpoint_without_all_of_its_recipes_state_is_refused(toy, figures, tmp_path, average):
    options = {"recipe": "fast", "limit": 2, "out": tmp_path / "p.png", **SMALL}
    train_patch(toy, figures, passes=1, **options)
    saved = load_checkpoint(checkpoint_path(options["out"]))
    del saved.arrays["average"]
    with saved.path.open("wb") as file:
        np.savez(file, header=saved.header.model_dump_json(), **saved.arrays, **average)
    with pytest.raises(InputError, match=r"is damaged \(average.*--overwrite"):
        train_patch(toy, figures, passes=2, **options)


def test_the_fast_recipe_draws_small_patches_by_their_area():
    truths = [[(0, 0, side, side)] for side in (20, 40, 40, 40, 200)]
    sampler = Sampler(truths, make_recipe("decoy", "fast"))
    counts = np.bincount([sampler.draws(step)[0].index for step in range(1000)])
    assert counts / counts[-1] == pytest.approx([0.25, 1, 1, 1, 1], abs=0.08)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"recipe": "fats"}, "Did you mean 'fast'"),
        ({"epochs": 1, "passes": 8}, "Give one of them"),
        ({"passes": 0}, "1 or more"),
        ({"passes": 7}, "Give 8 or more"),
        ({"defence": "jepg"}, "Did you mean 'jpeg'"),
        ({"frame_memory": -1}, "0 or more"),
    ],
)
def test_bad_options_are_refused(toy, figures, options, cause):
    with pytest.raises(InputError, match=cause):
        train_patch(toy, figures, **options)


def test_training_through_defences(toy, figures):
    options = {"recipe": "fast", "passes": 30, **SMALL}
    plain, defended = (train_patch(toy, figures, defence=d, **options) for d in (None, ["JPEG:50", "crop"]))
    assert (plain["defences"], defended["defences"]) == ([], ["crop:0.9", "jpeg:50"])
    assert defended["held_out"]["casr"] == 1
    assert not np.array_equal(unrounded(plain), unrounded(defended))


def test_a_batch_that_runs_out_of_memory_is_split_with_the_same_result(toy, figures, tmp_path, monkeypatch):
    options = {"epochs": 1, "objective": "decoy", "batch_size": 8, "defence": "crop", **SMALL}
    whole = train_patch(toy, figures, out=tmp_path / "whole.png", **options)
    real, tried, room = gradients.attack_loss, [], 3

    def cramped(objective, victim, frames, *others):
        tried.append(len(frames))
        if len(frames) > room:
            torch.empty(2**50)
        return real(objective, victim, frames, *others)

    monkeypatch.setattr(gradients, "attack_loss", cramped)
    split = train_patch(toy, figures, out=tmp_path / "split.png", **options)
    assert tried[:3] == [8, 4, 2]
    assert max(tried[3:]) == 2
    assert unrounded(split) == pytest.approx(unrounded(whole), abs=1e-3)
    room = 0
    with pytest.raises(InputError, match="even one image"):
        train_patch(toy, figures, out=tmp_path / "none.png", **options)


def test_a_gradient_that_turns_bad_is_never_saved(toy, figures, tmp_path, monkeypatch):
    train_patch(toy, figures, epochs=1, out=(out := tmp_path / "p.png"), **SMALL)
    before, real = checkpoint_path(out).read_bytes(), gradients.attack_loss
    monkeypatch.setattr(gradients, "attack_loss", lambda *arguments: real(*arguments) * torch.inf)
    with pytest.raises(BrokenBuildError, match="not finite"):
        train_patch(toy, figures, epochs=2, out=out, **SMALL)
    assert checkpoint_path(out).read_bytes() == before


@pytest.mark.parametrize(("objective", "name"), [("suppress", "paper"), ("decoy", "fast")])
def test_a_step_reads_nothing_back_from_the_device(toy, figures, objective, name):
    """Tensors on the meta device have no values, so any reading of one raises."""
    meta, recipe = torch.device("meta"), make_recipe(objective, name, batch_size=1, **SMALL)
    frames = FrameBank(load_datasets(figures, "train", limit=2)[0].samples, Size.square(64), "stretch")
    victim = load_victim(resolve_source(toy).as_given, meta)
    optimiser = PatchOptimiser({victim: frames}, recipe, meta, Ranks())
    optimiser.step()
    with pytest.raises((RuntimeError, NotImplementedError), match="meta"):
        optimiser.checked_loss()


def test_frames_beyond_the_memory_budget_are_not_decoded_again(figures, tmp_path, monkeypatch):
    samples = load_datasets(figures, "train", limit=3)[0].samples
    expected = [load_frame(sample, Size.square(512), "stretch") for sample in samples]
    without_disk, with_disk = (
        FrameBank(samples, Size.square(512), "stretch", FrameStorage(1, f)) for f in (None, tmp_path)
    )
    assert np.array_equal(without_disk[2].pixels, expected[2].pixels)
    monkeypatch.setattr("edge_runner.datasets.selection.Sample.image", None)
    for index in (2, 0, 1):
        assert np.array_equal(with_disk[index].pixels, expected[index].pixels)
        assert with_disk[index].scene == expected[index].scene
    assert [with_disk[index].pixels is with_disk[index].pixels for index in range(3)] == [True, False, False]
    assert not list(tmp_path.iterdir())


def test_autocast_trains_in_bf16(toy, figures, tmp_path):
    options = {"recipe": "fast", "passes": 20, **SMALL}
    plain, cast = (
        train_patch(toy, figures, out=tmp_path / f"{a}.png", autocast=a, **options) for a in (False, True)
    )
    assert (cast["held_out"]["casr"], cast["recipe"]["autocast"]) == (1, "bf16")
    assert not np.array_equal(unrounded(plain), unrounded(cast))


@pytest.mark.slow
def test_a_compiled_detector_trains_to_the_same_patch(toy, figures, tmp_path):
    options = {"recipe": "fast", "passes": 5, **SMALL}
    plain, compiled = (
        train_patch(toy, figures, out=tmp_path / f"{c}.png", compile=c, **options) for c in (False, True)
    )
    assert unrounded(compiled) == pytest.approx(unrounded(plain), abs=1 / 255)
