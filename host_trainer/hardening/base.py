"""What the training of a hardened model and of a guard share."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from edge_runner.core import BrokenBuildError, Size
from edge_runner.models import Floats
from host_trainer.attacks.ranks import Ranks
from host_trainer.hardening.descent import AveragedAdam
from host_trainer.hardening.pool import PatchPool
from host_trainer.hardening.textures import Random


class RemedyTraining(ABC):
    """Each rank takes a batch of its own. Its random choices follow from the seed and the step's number."""

    size: Size
    """Of the input of the graph that it makes."""

    def __init__(self, descent: AveragedAdam, pool: PatchPool, seed: int, ranks: Ranks) -> None:
        self.descent, self.pool, self.ranks, self._seed = descent, pool, ranks, seed
        self.steps, self.image_passes, self.seconds = 0, 0, 0.0
        self._state = descent.state | {f"pool_{name}": tensor for name, tensor in pool.state.items()}

    @abstractmethod
    def learn(self, random: Random) -> int:
        """From one batch. Returns the image passes that it took."""

    @abstractmethod
    def graph(self) -> tuple[onnx.ModelProto, dict[str, Any]]:
        """Of the present weights, with the recipe for its metadata. No step may follow."""

    def step(self) -> None:
        passes = self.learn(np.random.default_rng([self._seed, self.steps, self.ranks.rank]))
        self.steps, self.image_passes = self.steps + 1, self.image_passes + passes * self.ranks.count

    def move_patch(self, index: int, gradient: Tensor) -> None:
        self.pool.move(index, self.ranks.summed(gradient))

    def check_is_finite(self) -> None:
        if not self.descent.average.isfinite().all():
            raise BrokenBuildError(
                f"The weights are not finite by step {self.steps}.",
                "Check the model with edge-run; its own may be damaged.",
            )

    def state(self) -> dict[str, Floats]:
        # In two parts, as single precision cannot count that far.
        spent = np.array([*divmod(self.image_passes, 2**20), self.seconds], np.float32)
        return {"spent": spent, **{name: tensor.cpu().numpy() for name, tensor in self._state.items()}}

    def restore(self, arrays: dict[str, Floats], steps: int) -> None:
        for name, tensor in self._state.items():
            tensor.copy_(torch.tensor(arrays[name]))
        high, low, self.seconds = arrays["spent"].tolist()
        self.steps, self.image_passes = steps, int(high * 2**20 + low)
        self.descent.load()
