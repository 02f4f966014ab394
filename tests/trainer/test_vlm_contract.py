"""The one contract of every VLM: the processor's pixels, a gradient, and the right loss."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from edge_runner import InputError
from edge_runner.loading.sources import resolve_source
from edge_runner.pipeline.compositor import Placement
from edge_runner.pipeline.patches import load_patch
from host_trainer import train_patch
from host_trainer.attacks.objectives import attack_loss
from host_trainer.pipeline.compositor import paste, to_tensor
from host_trainer.runtimes.vlm_runtime import TorchVlm
from host_trainer.victims.loading import load_victim
from tests.support.checkpoints import real_checkpoint
from tests.support.vlm_twins import FAMILIES
from tests.trainer.labelled_scenes import scene_of

CPU = torch.device("cpu")
# Of unequal length in tokens, so that the batch needs padding.
BOXES = [(0.21, 0.13, 0.78, 0.94), (0.004, 0.05, 0.09, 0.5)]


def load(model, **options):
    return load_victim(resolve_source(model, **options).torch_build, CPU)


def random_frames(victim, count=2):
    size = victim.model.size
    coarse = np.random.default_rng(0).integers(0, 256, (count, 9, 9, 3), dtype=np.uint8)
    return np.stack([Image.fromarray(small).resize((size, size)) for small in coarse])


def token_by_token(victim, frame, box):
    """From the real processor's output, with the model's own cached generation forced along the answer."""
    tokens, counted = victim.answer_tokens(box)
    inputs = victim.processor_inputs([frame])
    start = inputs["input_ids"].shape[1]
    steps = victim.network.generate(
        **inputs,
        max_new_tokens=len(tokens),
        do_sample=False,
        prefix_allowed_tokens_fn=lambda _, so_far: [tokens[len(so_far) - start]],
        output_logits=True,
        return_dict_in_generate=True,
    ).logits
    return sum(
        step[0].log_softmax(-1)[t].item() for step, t, c in zip(steps, tokens, counted, strict=True) if c
    )


def check_contract(victim):
    pixels = random_frames(victim)
    frames = to_tensor(pixels, CPU)
    ours, real = victim.inputs(frames), victim.processor_inputs(list(pixels))
    assert ours.keys() == real.keys()
    for key, value in real.items():
        torch.testing.assert_close(ours[key], value, atol=1e-5, rtol=0)

    with torch.no_grad():
        batched = victim.box_log_likelihood(frames, BOXES)
        other_images = victim.box_log_likelihood(frames.flip(0), BOXES)
    slow = [token_by_token(victim, frame, box) for frame, box in zip(pixels, BOXES, strict=True)]
    assert batched.tolist() == pytest.approx(slow, abs=2e-3)
    assert (batched - other_images).abs().max() > 0.01, "the loss must follow the image"

    patch = torch.full((3, 16, 16), 0.5, requires_grad=True)
    patched = paste(frames[:1].clone(), patch, [[Placement(60, 60, 99)]])
    victim.box_log_likelihood(patched, BOXES[:1]).sum().backward()
    assert patch.grad.isfinite().all()
    assert patch.grad.all()
    assert all(parameter.grad is None for parameter in victim.parameters())


@pytest.mark.parametrize("family", FAMILIES)
def test_twins(vlm_twin, family):
    check_contract(load(vlm_twin(family)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "smolvlm-256m",
        "lfm2.5-vl-450m",
        "qwen3-vl-2b",
        "internvl3-2b",
        "minicpm-v-4.6",
        "paligemma2-3b",
        "llava-1.5-7b",
        "qwen2.5-vl-7b",
    ],
)
def test_real_checkpoints(name):
    check_contract(load(real_checkpoint(name)))


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("paligemma", "<loc0133><loc0215><loc0963><loc0799>"),
        ("internvl", "<ref>210130780940"),
        ("qwen3_vl", "210130780940"),
    ],
)
def test_box_tokens_are_the_coordinates_and_the_gate(vlm_twin, family, expected):
    victim = load(vlm_twin(family))
    tokens, counted = victim.answer_tokens(BOXES[0])
    assert (
        victim.processor.tokenizer.decode([t for t, c in zip(tokens, counted, strict=True) if c]) == expected
    )


@pytest.mark.parametrize(("objective", "box", "direction"), [("suppress", 0, -1), ("decoy", 1, 1)])
def test_a_step_of_suppress_lowers_the_truths_likelihood_and_of_decoy_raises_the_patchs(
    vlm_twin, objective, box, direction
):
    victim = load(vlm_twin("lfm2_vl"), size=256)
    frames, (truth, footprint) = to_tensor(random_frames(victim, 1), CPU).requires_grad_(), BOXES
    scene = scene_of([256 * np.array(truth)], footprints=(256 * np.array(footprint),))
    (gradient,) = torch.autograd.grad(attack_loss(objective, victim, frames, [scene]).sum(), frames)
    with torch.no_grad():
        both = torch.cat([frames, frames - gradient.sign() / 255])
        before, after = torch.stack([victim.box_log_likelihood(both, [aim] * 2) for aim in BOXES], dim=1)
    change = direction * (after - before)
    assert change[box] > 0.01
    assert change.argmax() == box, "the step must do most for the box that it aims at"


@pytest.mark.parametrize("family", FAMILIES)
def test_gradient_checkpointing_keeps_less_and_changes_nothing(vlm_twin, family):
    victim = load(vlm_twin(family))

    def gradient_and_kept(recomputes):
        victim.recomputes_activations, kept = recomputes, []
        frames = to_tensor(random_frames(victim, 1), CPU).requires_grad_()
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(1) or t, lambda t: t):
            loss = victim.box_log_likelihood(frames, BOXES[:1])
        return torch.autograd.grad(loss, frames)[0], len(kept)

    (plain, all_kept), (recomputed, few_kept) = gradient_and_kept(False), gradient_and_kept(True)
    torch.testing.assert_close(recomputed, plain)
    assert few_kept < all_kept
    assert not any(module.training for module in victim.modules())


@pytest.mark.parametrize("family", FAMILIES)
def test_replies_are_greedy_and_do_not_depend_on_the_last_image(vlm_twin, family):
    victim = load(vlm_twin(family), max_tokens=4)
    victim.network.generation_config = transformers.GenerationConfig(do_sample=True, repetition_penalty=9.0)
    runtime, (a, b) = TorchVlm(victim, CPU), random_frames(victim)
    first, _, again = (runtime.predict(frame) for frame in (a, b, a))
    assert first.reply == again.reply
    assert (first.reply.finished, first.reply.decode_steps) == (False, 3)
    assert min(first.timings_ms.values()) > 0
    greedy = []
    for _ in range(4):
        greedy.append(int(runtime.trace(a, [*greedy, 0]).logits[-1].argmax()))
    assert first.reply.text == victim.processor.tokenizer.decode(greedy)


def test_a_size_that_the_processor_would_change_is_refused(vlm_twin):
    with pytest.raises(InputError, match="resizes or tiles a 1024 px frame"):
        load(vlm_twin("lfm2_vl"), size=1024)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_a_vlm_trains_and_says_when_it_writes_no_box(vlm_twin, figures, caplog, device):
    if device != "cpu" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    trained = train_patch(vlm_twin("lfm2_vl"), figures, size=256, epochs=1, limit=2, device=device)
    assert np.ptp(load_patch(Path(trained["path"])).pixels) > 2
    assert trained["held_out"]["casr"] is None
    assert "wrote no box" in caplog.text
