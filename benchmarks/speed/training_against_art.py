"""Training images a second, against ART's AdversarialPatchPyTorch at the same batch, its model frozen too.

pip install ".[peers]"
python benchmarks/speed/training_against_art.py --model YOLO.onnx --data DATA

ART gets the file as onnx2torch converts it, wrapped as a classifier of "person" and "nobody". To tell the
trainer's share of the ratio from the network's, it is also timed with our tuned network inside.
"""

from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx2torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from training_steps import Training, median_ratio, new_parser, start_training, time_in_turn, whole_batches

from edge_runner.core.protocol import MAX_ROTATION_DEGREES, PATCH_SIDE
from edge_runner.models import input_shape
from host_trainer.victims.onnx_graph import load_with_plain_weights

# As a share of the frame's side. Ours is about that on COCO's people.
ART_SCALE = (0.1, 0.3)


class AsClassifier(nn.Module):
    def __init__(self, graph: nn.Module, training: Training) -> None:
        super().__init__()
        self.graph = graph.requires_grad_(False)
        self._layout, self._person = training.victim.head.layout, training.victim.model.person_class

    def forward(self, frames: Tensor) -> Tensor:
        table = self.graph(frames.float())
        is_v5 = self._layout == "yolov5"
        scores = (
            table[..., 4] * table[..., min(5 + self._person, table.shape[-1] - 1)]
            if is_v5
            else table[:, 4 + self._person]
        )
        best = scores.amax(dim=1).logit(1e-7)
        return torch.stack([best, torch.zeros_like(best)], dim=1)


def converted(model: str) -> nn.Module:
    graph: nn.Module = onnx2torch.convert(load_with_plain_weights(Path(model)))
    return graph.eval()


def art_attack(graph: nn.Module, training: Training, batch_size: int) -> Any:
    try:
        attacks, estimators = map(import_module, ("art.attacks.evasion", "art.estimators.classification"))
    except ImportError as error:
        raise SystemExit(f'{error}. Run: pip install ".[peers]"') from error

    classifier = estimators.PyTorchClassifier(
        AsClassifier(graph, training),
        nn.CrossEntropyLoss(),
        input_shape(training.victim.model.frame_size)[1:],
        2,
        clip_values=(0, 1),
        device_type="gpu" if training.device.type == "cuda" else "cpu",
    )
    return attacks.AdversarialPatchPyTorch(
        classifier,
        rotation_max=float(MAX_ROTATION_DEGREES),
        scale_min=ART_SCALE[0],
        scale_max=ART_SCALE[1],
        learning_rate=0.01,
        batch_size=batch_size,
        patch_shape=(3, PATCH_SIDE, PATCH_SIDE),
        patch_type="square",
        max_iter=1,
        verbose=False,
    )


def as_images(training: Training, indices: Iterable[int]) -> NDArray[np.float32]:
    frames = np.stack([training.frames[index].pixels for index in indices])
    return frames.transpose(0, 3, 1, 2).astype(np.float32, order="C") / np.float32(255)


def art_step(graph: nn.Module, training: Training, batch_size: int) -> Callable[[], object]:
    attack, images = art_attack(graph, training, batch_size), as_images(training, range(batch_size))
    nobody = torch.tensor([[0.0, 1.0]] * batch_size, device=training.device)
    # Its step alone: `generate` would add a prediction and a data loader to every call.
    attack.use_logits = True
    return lambda: attack._train_step(torch.from_numpy(images).to(training.device), nobody)


def main() -> None:
    options = new_parser(__doc__, rounds=15).parse_args()
    training = start_training(options, whole_batches(options, 128))
    if training.victim.head.layout not in ("yolov5", "yolov8") or not options.model.endswith(".onnx"):
        raise SystemExit("Give a YOLOv5, v8 or 11 ONNX file with a dynamic batch as --model.")
    steps = {
        "edge-train": training.step,
        "ART": art_step(converted(options.model), training, options.batch_size),
        "ART with our network": art_step(
            getattr(training.victim, "proposal_graph", None) or training.victim.get_submodule("graph"),
            training,
            options.batch_size,
        ),
    }
    ours, art, art_tuned = time_in_turn(options, steps)
    print(f"Median ratio against ART with our network: {median_ratio(art_tuned, ours):.2f}")
    print(f"Median ratio against ART: {median_ratio(art, ours):.2f}; target 2 or more")


if __name__ == "__main__":
    main()
