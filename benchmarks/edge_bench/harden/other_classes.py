"""How much of what the original detects in its other classes a fine-tuned model still does."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edge_runner.core import Box, Pixels, Resize, Thresholds, UnreadableImageError, iou
from edge_runner.datasets import Sample
from edge_runner.models import Build, candidates, decode_boxes
from edge_runner.pipeline import load_frame
from edge_runner.runtimes import OnnxRuntime, resolve_device


class OtherClasses(NamedTuple):
    """Counts of boxes. No labels are needed, so a box that is lost may have been a false one."""

    original: int
    kept: int
    new: int


def compare_other_classes(
    original: Build, hardened: Build, samples: Sequence[Sample], resize: Resize, gamma: float
) -> OtherClasses:
    model, device, counts = original.manifest.model, resolve_device("cpu"), np.zeros(3, int)
    with OnnxRuntime(original, device) as before, OnnxRuntime(hardened, device) as after:
        for sample in samples:
            with suppress(UnreadableImageError):
                frame = load_frame(sample, model.frame_size, resize, model.pad).pixels
                old, new = (list(_other_boxes(runtime, frame, gamma)) for runtime in (before, after))
                counts += len(old), _matched(old, new), len(new) - _matched(new, old)
    return OtherClasses(*counts.tolist())


def _other_boxes(runtime: OnnxRuntime, frame: Pixels, gamma: float) -> Iterator[tuple[int, Box]]:
    spec, outputs = runtime.spec, runtime.raw_outputs(frame)
    if spec.layout.scores == "score and class id":
        columns = spec.split(outputs)[1][0]
        classes = columns[columns[:, 0] >= gamma, 1].astype(int)
    else:
        classes = np.flatnonzero((candidates(spec, outputs).scores >= gamma).any(axis=0))
    for number in set(classes.tolist()) - {spec.class_id}:
        boxes = decode_boxes(replace(spec, class_id=number), outputs)
        yield from ((number, box[:4]) for box in boxes if box[4] >= gamma)


def _matched(boxes: list[tuple[int, Box]], others: list[tuple[int, Box]]) -> int:
    tau = Thresholds().tau
    return sum(any(own == kind and iou(box, other) >= tau for kind, other in others) for own, box in boxes)
