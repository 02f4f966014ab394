"""What a CPU can show of the trainer's ways on a GPU."""

import math
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from edge_runner import InputError
from edge_runner.loading.sources import resolve_source
from edge_runner.pipeline.compositor import Placement
from host_trainer import train_patch
from host_trainer.attacks import gradients
from host_trainer.attacks.recipe import make_budget, make_recipe
from host_trainer.pipeline import compositor
from host_trainer.runtimes.runtime import TorchDetector
from host_trainer.training import by_gradient
from host_trainer.victims import loading

CPU = torch.device("cpu")
RELEASED = Path(__file__).parents[1] / "released/format-1"
FAST = {"recipe": "fast", "patch_size": 16}


@pytest.mark.parametrize(("size", "side"), [(160, 1), (160, 4), (161, 3), (2048, 21)])
def test_matrix_products_reduce_a_patch_as_the_kernel_does(size, side):
    random = torch.Generator().manual_seed(0)
    patch = torch.rand(1, 3, size, size, generator=random).requires_grad_()
    upstream = torch.rand(1, 3, side, side, generator=random)
    ours, kernels = compositor._reduced_by_products(patch, side), compositor.resized(patch, side)
    assert torch.allclose(ours, kernels, atol=1e-5)
    first, second = (torch.autograd.grad(each, patch, upstream)[0] for each in (ours, kernels))
    assert torch.allclose(first, second, atol=1e-4 * second.max().item())


@pytest.mark.parametrize(("size", "side"), [(160, 1), (160, 2), (160, 40), (2048, 21)])
def test_a_gpu_is_asked_for_no_reduction_that_cuda_refuses(monkeypatch, size, side):
    real = compositor.functional.interpolate

    def as_on_cuda(image, to, **options):
        # The smallest block of upsample_gen2d_aa_out_cuda_template is one warp, with 65 rows of taps.
        taps = 1 + 2 * math.ceil(max(1, image.shape[-1] / to[-1]))
        assert 65 * taps * 4 <= 48 * 1024, "Too much shared memory required"
        return real(image, to, **options)

    monkeypatch.setattr(compositor.functional, "interpolate", as_on_cuda)
    patch = torch.empty(3, size, size, device="meta", requires_grad=True)
    pasted = compositor.paste(torch.empty(1, 3, 64, 64, device="meta"), patch, [[Placement(9, 9, side)]])
    assert torch.autograd.grad(pasted.sum(), patch)[0].shape == patch.shape


def tf32_switches():
    return torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32


def test_a_detector_is_scored_without_tf32(toy, request):
    torch.set_float32_matmul_precision("high")
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    victim, seen = loading.load_victim(resolve_source(toy).torch_build, CPU), []
    victim.register_forward_hook(lambda *_: seen.append(tf32_switches()))
    TorchDetector(victim, CPU).infer(torch.zeros(1, 3, 64, 64))
    assert (seen, tf32_switches()) == ([(False, False)], (True, True))


@pytest.mark.parametrize(("model", "with_tf32"), [("toy.onnx", True), ("int8", False)])
def test_only_a_build_is_trained_without_tf32(figures, monkeypatch, model, with_tf32):
    real, seen = gradients.attack_loss, set()
    monkeypatch.setattr(gradients, "attack_loss", lambda *given: seen.add(tf32_switches()[0]) or real(*given))
    train_patch(RELEASED / model, figures, passes=2, limit=2, **FAST)
    assert (seen, tf32_switches()[0]) == ({with_tf32}, True)


@pytest.mark.slow
def test_tf32_goes_off_for_a_caller_who_uses_pytorchs_newer_switches():
    program = """
import torch
from host_trainer.pipeline.tf32 import without_tf32
conv, matmul = torch.backends.cudnn.conv, torch.backends.cuda.matmul
torch.backends.fp32_precision = "tf32"
for torch.backends.cudnn.rnn.fp32_precision in ("tf32", "ieee"):
    with without_tf32():
        assert "tf32" not in (conv.fp32_precision, matmul.fp32_precision)
    assert conv.fp32_precision == matmul.fp32_precision == "tf32"
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.fixture
def cpu_as_cuda(monkeypatch):
    for module in (by_gradient, loading):
        monkeypatch.setattr(module, "torch_device", lambda name: CPU)


def batch_and_rate(trained):
    return trained["recipe"]["batch_size"], trained["recipe"]["learning_rate"]


@pytest.mark.usefixtures("cpu_as_cuda")
@pytest.mark.parametrize(
    ("begun", "moved", "expected"), [("cpu", "cuda", (1, 0.1)), ("cuda:1", "cpu", (8, 0.1))]
)
def test_the_fast_recipe_suits_the_device_that_it_began_on(toy, figures, tmp_path, begun, moved, expected):
    straight, resumed = tmp_path / "straight.png", tmp_path / "resumed.png"
    assert (
        batch_and_rate(train_patch(toy, figures, passes=16, device=begun, out=straight, **FAST)) == expected
    )
    for passes, device in ((8, begun), (16, moved)):
        train_patch(toy, figures, passes=passes, device=device, out=resumed, **FAST)
    assert resumed.read_bytes() == straight.read_bytes()
    with pytest.raises(InputError, match="what differs: batch_size"):
        train_patch(toy, figures, passes=24, device=moved, out=resumed, batch_size=9 - expected[0], **FAST)


def test_a_gpus_batch_doubles_only_the_default_length():
    fast = make_recipe("suppress", "fast", on_gpu=True)
    assert [make_budget(fast, None, given, has_gpu_batch=True).amount for given in (None, 64)] == [4000, 64]


def test_a_given_batch_and_the_papers_recipe_are_the_same_on_every_device():
    for name, options in [("paper", {}), ("fast", {"batch_size": 1}), ("fast", {"batch_size": 8})]:
        assert make_recipe("decoy", name, on_gpu=True, **options) == make_recipe("decoy", name, **options)
