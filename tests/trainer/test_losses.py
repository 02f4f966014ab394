import numpy as np
import pytest
import torch

from host_trainer.attacks.labels import Labels
from host_trainer.attacks.objectives import (
    decoy,
    non_printability,
    printable_colours,
    suppress,
    suppress_logits,
    total_variation,
)
from host_trainer.victims.base import Proposals
from tests.support.shared import SHARED, needs_shared
from tests.trainer.labelled_scenes import scene_of

TRUTH, FOOTPRINT, ELSEWHERE = [0.0, 0, 40, 100], [10.0, 40, 30, 60], [60.0, 0, 80, 20]
OTHER, OTHER_FOOTPRINT, OTHER_HEAD = [100.0, 0, 140, 100], [110.0, 40, 130, 60], [110.0, 0, 130, 20]
LOSSES = {
    "suppress": suppress,
    "fast suppress": lambda *given: suppress_logits(*given, 0.5),
    "decoy": lambda *given: decoy(*given, 0.5),
}


def labels(*scenes):
    return Labels.of(scenes, torch.device("cpu"))


def test_the_printability_terms_equal_their_slow_definitions():
    patch, colours = torch.rand(3, 5, 5, generator=torch.Generator().manual_seed(0)), printable_colours()
    cells = [(i, j) for i in range(5) for j in range(5)]
    nearest = [min(((patch[:, i, j] - colour) ** 2).sum() for colour in colours) for i, j in cells]
    steps = [(patch[:, i, j] - patch[:, i + 1, j]).abs() for i, j in cells if i < 4]
    steps += [(patch[:, i, j] - patch[:, i, j + 1]).abs() for i, j in cells if j < 4]
    assert non_printability(patch, colours).item() == pytest.approx(np.mean(nearest))
    assert total_variation(patch).item() == pytest.approx(torch.cat(steps).mean().item())


@needs_shared
def test_the_colours_are_the_published_ones():
    published = np.loadtxt(SHARED / "data/printable-colors.csv", delimiter=",", skiprows=1)
    assert np.allclose(printable_colours(), published, atol=1e-4)


def test_suppress_is_the_highest_person_score():
    scores = torch.tensor([[0.2, 0.9], [0.4, 0.1]])
    proposals = Proposals(scores.logit(), torch.tensor([[TRUTH, ELSEWHERE]] * 2))
    assert suppress(proposals, labels(*[scene_of([TRUTH])] * 2)).tolist() == pytest.approx([0.9, 0.4])


def decoy_loss(logits, boxes):
    return decoy(Proposals(logits[None], torch.tensor([boxes])), labels(scene_of([TRUTH])), 0.5)


def test_decoy_lowers_the_person_and_raises_the_box_on_the_patch_even_when_scores_saturate():
    logits = torch.tensor([30.0, -3, -3], requires_grad=True)
    decoy_loss(logits, [TRUTH, FOOTPRINT, ELSEWHERE]).backward()
    person, on_patch, elsewhere = logits.grad
    assert person > 0.9
    assert on_patch < 10 * elsewhere < 0


def test_decoy_is_content_only_with_a_confident_box():
    assert decoy_loss(torch.tensor([-9.0, 8]), [TRUTH, FOOTPRINT]) < 0.01
    assert decoy_loss(torch.tensor([-9.0, -3]), [TRUTH, FOOTPRINT]) > 3


def loss_and_gradient(name, logits, boxes, scene):
    logits = torch.tensor(logits, dtype=torch.float32, requires_grad=True)
    loss = LOSSES[name](Proposals(logits[None], torch.tensor([boxes])), labels(scene))
    return loss.item(), torch.autograd.grad(loss, logits)[0].tolist()


@pytest.mark.parametrize("name", LOSSES)
def test_each_target_is_attacked_as_if_it_were_alone(name):
    boxes = [TRUTH, FOOTPRINT, OTHER, OTHER_FOOTPRINT]
    _, both = loss_and_gradient(name, [3, -3, 0.5, -2], boxes, scene_of([TRUTH, OTHER]))
    _, surer = loss_and_gradient(name, [3, -3], boxes[:2], scene_of([TRUTH]))
    _, weaker = loss_and_gradient(name, [0.5, -2], boxes[2:], scene_of([OTHER]))
    assert both == pytest.approx(np.array([*surer, *weaker]) / 2, abs=1e-6)
    assert min(both[0], both[2]) > 0.02


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("bystander", [OTHER, [10.0, 0, 50, 100]], ids=["apart", "overlapping"])
def test_boxes_on_a_bystander_change_nothing(name, bystander):
    head = [bystander[2] - 8, 0, bystander[2], 20]
    scene = scene_of([TRUTH], bystanders=(bystander,))
    loss, gradient = loss_and_gradient(name, [1, -3, 25, 25], [TRUTH, FOOTPRINT, bystander, head], scene)
    alone, expected = loss_and_gradient(name, [1, -3], [TRUTH, FOOTPRINT], scene_of([TRUTH]))
    assert (loss, gradient) == (pytest.approx(alone), pytest.approx([*expected, 0, 0]))


def test_one_targets_decoy_does_not_serve_another():
    boxes = [TRUTH, FOOTPRINT, OTHER, OTHER_FOOTPRINT]
    _, gradient = loss_and_gradient("decoy", [0, 20, 0, -3], boxes, scene_of([TRUTH, OTHER]))
    assert gradient[3] < -0.4


@pytest.mark.parametrize("name", LOSSES)
def test_a_frames_loss_does_not_depend_on_how_crowded_its_batch_is(name):
    scenes = [scene_of([TRUTH]), scene_of([OTHER_HEAD, TRUTH, OTHER]), scene_of([OTHER], bystanders=(TRUTH,))]
    logits, boxes = [1.0, -3, 2, 4], [TRUTH, FOOTPRINT, OTHER, ELSEWHERE]
    together = LOSSES[name](Proposals(torch.tensor([logits] * 3), torch.tensor([boxes] * 3)), labels(*scenes))
    assert together.tolist() == pytest.approx([loss_and_gradient(name, logits, boxes, s)[0] for s in scenes])


def test_behind_a_crop_the_labels_move_and_a_target_out_of_view_is_dropped():
    scene = scene_of([TRUTH, OTHER], window=(80, 0, 160, 100), bystanders=((90, 10, 100, 30),))
    shown = labels(scene)
    assert shown.truths.tolist() == [[[40, 0, 120, 100]]]
    assert shown.footprints.tolist() == [[[60, 40, 100, 60]]]
    assert (shown.bystanders.tolist(), shown.shares.tolist()) == ([[[20, 10, 40, 30]]], [[1]])
