"""A detector of a family that another package adds."""

import torch
from torch import Tensor, nn

from edge_runner.core import PERSON, InputError, check_has_class, first_line
from edge_runner.models import Build, broken_family, candidates, load_family
from host_trainer.victims.base import Detector, probe_frames


class PluginDetector(Detector):
    def __init__(self, build: Build) -> None:
        model, name = build.manifest.model, str(build.manifest.model.plugin)
        family = load_family(name)
        super().__init__(model, family.head)
        try:
            network = family.load(build.location)
        except Exception as error:  # Another package's code can raise anything.
            cause = f"The model family '{name}' cannot load {build.location} ({first_line(error)})."
            raise InputError(cause, "Give the weights of a model of that family.") from error
        if not isinstance(network, nn.Module):
            raise broken_family(name, f"its load returned a {type(network).__name__}, not a PyTorch module")
        self.network = network.cpu().eval()
        try:
            classes = self._check_outputs()
        except Exception as error:
            fault = f"its outputs cannot be read as {family.layout} ({first_line(error)})"
            raise broken_family(name, fault) from error
        flag = "--person-class" if model.class_name == PERSON else "--class"
        check_has_class(model.person_class, classes, str(build.location), flag)

    def forward(self, frames: Tensor) -> tuple[Tensor, ...]:
        outputs = self.network(frames)
        return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)

    @torch.no_grad()
    def _check_outputs(self) -> int | None:
        """A misread model finds nobody, and so looks like one that no patch can harm.

        Returns the number of classes, where the outputs show it.
        """
        frames, layout = probe_frames(self.spec.size), self.spec.layout
        outputs = [output.numpy() for output in self(frames)]
        misfit = ValueError(f"{len(frames)} frames give the shapes {[output.shape for output in outputs]}")
        is_batched = all(output.ndim == 3 and len(output) == len(frames) for output in outputs)
        if not is_batched or len(outputs) != len(layout.output_names):
            raise misfit
        found = candidates(self.spec, outputs)
        scores = found.scores
        classes = None if layout.scores == "score and class id" else scores.shape[1]
        has_classes = classes is None or (classes > 0 and self.spec.classes in (None, classes))
        if found.boxes.shape != (len(scores), 4) or not has_classes:
            raise misfit
        if not ((scores >= 0) & (scores <= 1)).all():
            raise ValueError("its scores do not run from 0 to 1")
        if 0 < abs(found.boxes).max(initial=0) <= 2:
            raise ValueError("its boxes are fractions of the frame, not pixels")
        return classes
