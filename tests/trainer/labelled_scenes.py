"""Scenes for the losses, made from their boxes."""

from edge_runner.core.geometry import Size
from edge_runner.datasets.targets import Target
from edge_runner.pipeline.compositor import place
from edge_runner.pipeline.stages import Scene


def scene_of(truths, **others):
    footprints = tuple(place(truth, 0.5).footprint for truth in truths)
    return Scene(Size(160, 100), tuple(Target(tuple(box)) for box in truths), footprints)._replace(**others)
