from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from edge_runner.core.geometry import Size
from edge_runner.loading.sources import resolve_source
from host_trainer.victims.base import Proposals
from host_trainer.victims.loading import load_victim
from host_trainer.victims.stem import WindowedStem, use_windowed_stem
from tests.support.shared import SHARED, needs_shared

spans = st.lists(st.integers(0, 21), min_size=2, max_size=2).map(lambda ends: slice(*sorted(ends)))


@given(st.sampled_from([(6, 2, 2), (7, 2, 3), (3, 2, 1), (3, 1, 1), (4, 3, 0)]), spans, spans)
def test_the_windowed_gradient_is_the_whole_one_within_its_window(shape, rows, columns):
    torch.manual_seed(0)
    stem, frames = WindowedStem(nn.Conv2d(3, 4, *shape)), torch.rand(2, 3, 21, 21, requires_grad=True)
    (whole,) = torch.autograd.grad(stem(frames).square().sum(), frames)
    stem.windows = [(rows, columns), (columns, rows)]
    (found,) = torch.autograd.grad(stem(frames).square().sum(), frames)
    torch.testing.assert_close(found[0, :, rows, columns], whole[0, :, rows, columns])
    torch.testing.assert_close(found[1, :, columns, rows], whole[1, :, columns, rows])
    assert not stem.windows


@pytest.mark.parametrize(("first", "is_used"), [(nn.Tanh(), True), (nn.Upsample(scale_factor=2), False)])
def test_a_network_that_moves_pixels_before_its_first_layer_keeps_the_whole_gradient(first, is_used):
    victim = nn.Sequential(first, nn.Conv2d(3, 4, 3))
    victim.spec = SimpleNamespace(size=Size.square(32))
    victim.proposals = lambda frames: Proposals(victim(frames).flatten(1), None)
    use_windowed_stem(victim)
    assert isinstance(victim[1], WindowedStem) == is_used


@needs_shared
def test_a_yolov5_head_cut_down_to_one_class_proposes_the_same():
    source = resolve_source(SHARED / "models/yolov5n-320.onnx")
    cars = source.as_given.with_model(source.model.model_copy(update={"person_class": 2}))
    victim, frames = load_victim(cars, torch.device("cpu")), torch.rand(1, 3, 320, 320)
    (table,) = victim(frames)
    assert victim.proposal_graph
    scores = victim.proposals(frames).logits.sigmoid()
    torch.testing.assert_close(scores, table[..., 4] * table[..., 7], rtol=1e-3, atol=1e-9)
