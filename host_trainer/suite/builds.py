"""One build as the suite meets it: its runtime, its development images, and its copy in PyTorch."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from edge_runner.core import InputError
from edge_runner.loading import Source
from edge_runner.models import TORCH, Build
from edge_runner.pipeline import UNQUANTIZED, Patch
from edge_runner.runtimes import TENSORRT, ComputeDevice, IsolatedRuntime, Runtime
from host_trainer.attacks.base import Attack
from host_trainer.attacks.queries import QueriedBuild
from host_trainer.attacks.ranks import Ranks
from host_trainer.attacks.recipe import Recipe
from host_trainer.attacks.sampling import found_shares
from host_trainer.attacks.search import PatchSearch
from host_trainer.pipeline.frames import FrameBank
from host_trainer.suite.development import Watch
from host_trainer.training.job import Job
from host_trainer.victims.attacked import Attacked, attacked_builds

if TYPE_CHECKING:
    import torch

    from host_trainer.victims.loading import Victim

# Where a build finds nearly everyone, looking for the images in which it does is not worth its time.
_NEARLY_EVERYONE = 0.8


@dataclass
class SuiteBuild:
    source: Source
    build: Build
    compute: ComputeDevice
    training: FrameBank
    development: FrameBank
    recipe: Recipe
    """It says how frames are staged and graded."""
    opened: ExitStack

    @cached_property
    def watch(self) -> Watch:
        return Watch(self._queried(self.development))

    @cached_property
    def differentiable(self) -> Attacked:
        """What gradients are taken through. It raises `InputError` where there is no such thing."""
        source, manifest = self.source, self.build.manifest
        if source.model.is_function:
            raise InputError("A Python function gives no gradient.")
        if manifest.runtime == TENSORRT and source.is_only_a_build:
            raise InputError("An engine's weights cannot be read.", "Give its ONNX file as --model.")
        if source.model.kind == "vlm" and source.as_given and not source.model.checkpoint:
            remedy = "Give the checkpoint that it was made from as --model, and its folder as --build."
            raise InputError("A GGUF build alone gives no gradient.", remedy)
        is_like_source = manifest.build in UNQUANTIZED and not source.is_only_a_build
        if is_like_source or manifest.runtime in (TORCH, TENSORRT):
            return attacked_builds([source])[0]
        is_gguf = source.model.kind == "vlm" and not source.as_given
        checkpoints = [source.path] if is_gguf and source.path else []
        return attacked_builds([Source.of(self.build, self.build.location)], checkpoints)[0]

    def search(self, job: Job) -> Attack:
        return PatchSearch([self._queried(self.training)], job.recipe, [each.pixels for each in job.starts])

    def descent(self, job: Job, is_resumed: bool) -> Attack:
        from host_trainer.attacks.optimiser import PatchOptimiser

        victim, frames = self._victim, self._gradient_frames
        needs_shares = job.recipe.objective == "hide" and self.watch.found_share < _NEARLY_EVERYONE
        shares = found_shares([self._queried(frames)]) if needs_shares and not is_resumed else None
        attack = PatchOptimiser({victim: frames}, job.recipe, training_device(), Ranks(), shares, job.start)
        attack.check_gradient()
        return attack

    def best_of(self, patches: Mapping[str, Patch], objective: str) -> str:
        return min(patches, key=lambda name: self.watch.check(patches[name].pixels, objective).loss)

    @cached_property
    def _runtime(self) -> Runtime:
        return self.opened.enter_context(IsolatedRuntime(self.build, self.compute.for_build(self.build)))

    @cached_property
    def _gradient_frames(self) -> FrameBank:
        if not self.source.model.writes_boxes:
            return self.training
        alone = self.training.only(lambda sample: len(sample.targets) + len(sample.bystanders) == 1)
        if not len(alone):
            name = self.source.model.class_name
            raise InputError(f"Training against a VLM needs images with one {name}, and there are none.")
        return alone

    @cached_property
    def _victim(self) -> "Victim":
        from host_trainer.training.by_gradient import computing_for, ready_for_training
        from host_trainer.training.tuning import Tuning
        from host_trainer.victims.loading import load_attacked

        self.opened.enter_context(computing_for([self.differentiable], device := training_device()))
        victim = load_attacked(self.differentiable, device)
        ready_for_training(victim, self._queried(self._gradient_frames), Tuning(), device, Ranks())
        return victim

    def _queried(self, frames: FrameBank) -> QueriedBuild:
        return QueriedBuild(self._runtime, self.source.model, frames, self.recipe)


def training_device() -> "torch.device":
    import torch

    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
