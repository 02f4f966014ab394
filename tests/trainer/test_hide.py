"""The objective `hide`, and what helps it against DETR."""

import numpy as np
import pytest
import torch

from edge_runner.loading import resolve_source
from host_trainer import train_patch
from host_trainer.attacks.feature_offset import FeatureOffset
from host_trainer.attacks.labels import Labels
from host_trainer.attacks.objectives import LOSS_AT_GAMMA, hide, suppress_logits
from host_trainer.attacks.recipe import make_recipe
from host_trainer.attacks.sampling import Sampler
from host_trainer.training.checkpoint import checkpoint_path, load_checkpoint
from host_trainer.training.tuning import fold_frozen_norms
from host_trainer.victims.backbone import Backbone
from host_trainer.victims.base import Proposals, probe_frames
from host_trainer.victims.loading import load_victim
from tests.support.detector_twins import SIZE
from tests.trainer.labelled_scenes import scene_of

CPU = torch.device("cpu")
TRUTH, HEAD, BESIDE, AROUND = [0.0, 0, 40, 100], [10.0, 0, 30, 20], [100.0, 0, 140, 100], [0.0, 0, 120, 100]


def loss(objective, scores, boxes, gamma=0.5, **scene):
    proposals = Proposals(torch.tensor([scores]).logit(), torch.tensor([boxes]))
    return objective(proposals, Labels.of([scene_of([TRUTH], **scene)], CPU), gamma).item()


@pytest.mark.parametrize("misplaced", [HEAD, AROUND])
def test_a_box_that_only_touches_the_target_still_counts(misplaced):
    given = [0.01, 0.9], [TRUTH, misplaced]
    assert loss(suppress_logits, *given) < LOSS_AT_GAMMA < loss(hide, *given)


def test_boxes_elsewhere_and_those_of_bystanders_do_not():
    assert loss(hide, [0.01, 0.9], [TRUTH, BESIDE]) < 0.1
    assert loss(hide, [0.01, 0.9], [TRUTH, AROUND], bystanders=(tuple(AROUND),)) < 0.1


@pytest.mark.parametrize("gamma", [0.1, 0.5])
def test_its_loss_marks_the_threshold(gamma):
    assert loss(hide, [gamma], [TRUTH], gamma) == pytest.approx(LOSS_AT_GAMMA)


def test_images_in_which_nobody_is_found_are_seldom_drawn():
    sampler = Sampler([[(0, 0, 40, 40)]] * 4, make_recipe("hide"), np.float32([0, 1, 1, 0.5]))
    counts = np.bincount([sampler.draws(step)[0].index for step in range(2000)])
    assert counts / counts[1] == pytest.approx([0.1 / 1.1, 1, 1, 0.6 / 1.1], abs=0.05)


def test_it_hides_from_the_toy_detector_with_no_other_setting(toy, figures):
    trained = train_patch(toy, figures, objective="hide", passes=60)
    assert trained["recipe"]["name"] == "fast"
    assert trained["held_out"]["hidden"] == trained["held_out"]["gray_found"] > 0


@pytest.fixture
def detr(detector_twins):
    return load_victim(resolve_source(detector_twins["detr"], size=SIZE).torch_build, CPU)


def answer(victim, frames):
    frames = frames.clone().requires_grad_()
    logits = victim.proposals(frames).logits
    return logits.detach(), torch.autograd.grad(logits.sum(), frames)[0]


def test_smoothing_changes_only_the_gradient_and_only_while_it_is_asked_for(detr):
    frames = probe_frames(detr.spec.size)
    before, backbone = answer(detr, frames), Backbone(detr, frames)
    with backbone.assisted(lambda features: features):
        logits, gradient = answer(detr, frames)
    assert torch.equal(logits, before[0])
    assert 0.2 < torch.cosine_similarity(gradient.flatten(), before[1].flatten(), 0) < 0.999
    assert all(map(torch.equal, answer(detr, frames), before))


def test_folding_the_norms_keeps_the_answers(detr):
    random = torch.Generator().manual_seed(0)
    norms = [layer for layer in detr.modules() if "FrozenBatchNorm" in type(layer).__name__]
    for values in (each for norm in norms for each in norm.buffers()):
        values.add_(0.3 * torch.rand(values.shape, generator=random))
    before = answer(detr, frames := probe_frames(detr.spec.size))
    fold_frozen_norms(detr)
    assert set(norms) - set(detr.modules()) == set(norms) != set()
    assert torch.allclose(answer(detr, frames)[0], before[0], atol=1e-3)


@pytest.mark.parametrize(("hidden_share", "grows"), [(0.2, True), (0.5, False)])
def test_the_offset_shrinks_once_a_third_are_hidden(detr, hidden_share, grows):
    offset = FeatureOffset(Backbone(detr, probe_frames(detr.spec.size)), detr.spec.size, CPU)
    lengths = []
    with torch.no_grad():
        for seen in range(200):
            offset.move(torch.ones_like(offset.vector), torch.tensor(hidden_share), seen, 1)
            lengths.append(offset.vector.norm().item())
    assert (lengths[-1] > lengths[60]) == grows


def test_a_detr_training_resumes_with_its_offset(detector_twins, figures, tmp_path):
    options = {"objective": "hide", "size": SIZE, "limit": 4, "patch_size": 16}
    for name, lengths in (("straight", [12]), ("resumed", [5, 12])):
        for passes in lengths:
            train_patch(
                detector_twins["detr"], figures, passes=passes, out=tmp_path / f"{name}.png", **options
            )
    straight, resumed = (
        load_checkpoint(checkpoint_path(tmp_path / f"{n}.png")) for n in ("straight", "resumed")
    )
    assert straight.arrays["offset_0"].any()
    assert all(np.array_equal(values, resumed.arrays[name]) for name, values in straight.arrays.items())


def test_the_rival_class_pulls_the_box_on_the_target_and_leaves_the_loss_as_it_is():
    rival = torch.full((1, 2), -9.0, requires_grad=True)
    proposals = Proposals(torch.tensor([[4.0, 4.0]]), torch.tensor([[TRUTH, BESIDE]]), rival)
    value = hide(proposals, Labels.of([scene_of([TRUTH])], CPU), 0.5)
    assert value.item() == pytest.approx(
        loss(hide, [torch.tensor(4.0).sigmoid()] * 2, [TRUTH, BESIDE]), abs=1e-3
    )
    assert torch.autograd.grad(value, rival)[0][0].tolist() == pytest.approx([-0.5, 0], abs=0.01)
