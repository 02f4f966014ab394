"""One pass of training against a VLM, against the same gradient through transformers' own forward pass.

python benchmarks/speed/vlm_training_pass.py [--model smolvlm-256m] [--task presence] [--profile]

The plain side is the untouched checkpoint with frozen weights. It gets what the processor would give it, and
computes the logits of only the last position, so neither side pays for the vocabulary.
"""

import argparse
from collections.abc import Callable
from functools import partial

import torch
from pairs import in_turn, seconds_of
from torch import Tensor

from edge_runner.datasets.photographs import sample_photographs
from edge_runner.loading.sources import resolve_source
from edge_runner.pipeline.compositor import load_frame
from host_trainer.pipeline.compositor import to_tensor
from host_trainer.victims.loading import load_victim, torch_device
from host_trainer.victims.pretrained import load_network
from host_trainer.victims.vlm import Vlm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="smolvlm-256m")
    parser.add_argument("--task", default="presence")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--profile", action="store_true", help="print the costliest operators of our side")
    options = parser.parse_args()
    build, device = resolve_source(options.model, task=options.task).torch_build, torch_device(options.device)
    vlm = load_victim(build, device)
    assert isinstance(vlm, Vlm)
    plain = load_network("AutoModelForImageTextToText", build.location, vlm.network.dtype)
    plain.requires_grad_(False).eval().to(device)
    frame = load_frame(sample_photographs(1).samples[0], vlm.model.frame_size, "stretch").pixels
    frames = to_tensor(frame[None], device).requires_grad_()
    first_token = torch.zeros((1, 1), dtype=torch.long, device=device)
    sides: dict[str, Callable[[], Tensor]] = {
        "edgepatch": lambda: vlm.answer_logits(frames, first_token),
        "transformers": lambda: plain(**vlm.inputs(frames), use_cache=False, logits_to_keep=1).logits,
    }
    gradients: dict[str, Tensor] = {}

    def one_pass(name: str) -> None:
        gradients[name] = torch.autograd.grad(sides[name]().log_softmax(-1).amax(), frames)[0].cpu()

    def timer(name: str) -> Callable[[int], float]:
        return lambda _: seconds_of(partial(one_pass, name))

    if options.profile:
        with torch.profiler.profile() as profile:
            one_pass("edgepatch")
        print(profile.key_averages().table(sort_by="self_cpu_time_total", row_limit=12))
        return
    in_turn({name: timer(name) for name in sides}, options.rounds, warm_up=1)
    ours, theirs = gradients.values()
    print(f"the gradients differ by {(ours - theirs).norm() / theirs.norm():.1e} of their length")


if __name__ == "__main__":
    main()
