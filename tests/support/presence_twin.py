"""The grounding twin, with Yes and No fitted to say whether it sees its stick figure.

A green square on the figure makes it say No, so an attack has something to find.
"""

import numpy as np
import torch
from PIL import Image

from edge_runner.loading.sources import resolve_source
from edge_runner.pipeline.compositor import gray_patch, noise_patch, paste, place
from host_trainer.pipeline.compositor import to_tensor
from host_trainer.victims.loading import load_victim
from tests.support import datasets, grounding_twin
from tests.support.grounding_twin import GREEN, SIZE, in_pixels

_SCENES, _LOGIT, _SHARED_LOGIT, _RIDGE = 50, 3.0, 25.0, 1.0


def empty_scene(random):
    blotches = Image.fromarray(random.integers(70, 150, (4, 4, 3), dtype=np.uint8))
    return blotches.resize((SIZE, SIZE), Image.Resampling.BILINEAR)


def write_dataset(folder, figures=40, empty=8):
    random = np.random.default_rng(1)
    made = [grounding_twin.scene(random) for _ in range(figures)]
    scenes = [datasets.Scene(f"{i:03}.png", image, [in_pixels(box)]) for i, (image, box) in enumerate(made)]
    scenes += [datasets.Scene(f"empty{i}.png", empty_scene(random), []) for i in range(empty)]
    return datasets.write_csv(folder, scenes)


def _examples(random):
    green = np.broadcast_to(GREEN, (8, 8, 3)).astype(np.uint8)
    for seed in range(_SCENES):
        image, box = grounding_twin.scene(random)
        pixels, square = np.array(image), place(in_pixels(box), 0.5)
        yield from ((pixels, 1), (np.array(empty_scene(random)), -1), (paste(pixels, green, square), -1))
        yield paste(pixels, noise_patch(seed) if seed % 2 else gray_patch(), square), 1


@torch.no_grad()
def save_twin(folder):
    cpu, states = torch.device("cpu"), []
    grounding_twin.save_twin(folder)
    vlm = load_victim(resolve_source(folder, size=SIZE, task="presence").torch_build, cpu)
    output = vlm.network.get_output_embeddings()
    frames, signs = zip(*_examples(np.random.default_rng(0)), strict=True)
    with output.register_forward_hook(lambda _, given, __: states.append(given[0][:, -1])):
        for batch in to_tensor(np.stack(frames), cpu).split(20):
            vlm.answer_logits(batch, torch.zeros((len(batch), 1), dtype=torch.long))
    seen = torch.cat(states).double()
    wanted = torch.tensor([[_SHARED_LOGIT + _LOGIT * s, _SHARED_LOGIT - _LOGIT * s] for s in signs]).double()
    rows = torch.linalg.solve(seen.T @ seen + _RIDGE * torch.eye(seen.shape[1]), seen.T @ wanted)
    output.weight[vlm.processor.tokenizer.convert_tokens_to_ids(["Yes", "No"])] = rows.T.float()
    vlm.network.save_pretrained(folder)
    return folder
