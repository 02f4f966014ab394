"""A model that is fed or read wrongly finds almost nothing, and so looks like one that no patch can harm."""

from edge_runner.models.builds import Manifest
from edge_runner.models.catalogue import YOLO_ONNX
from edge_runner.results.schema import Metrics

# Sound detectors find a third or more of the people even in hard photographs.
_MISREAD_BELOW = 0.15
_TARGETS_TO_TELL = 3

_OF_A_DESCRIPTION = (
    "the colour order (color), mean and std, the head, the box format, the resize or the class in its "
    "description"
)
_OF_A_FUNCTION = (
    "the colour order (the function is given RGB), mean and std, the decoding of the head, the box format "
    "(x1, y1, x2, y2 in pixels of the frame that it was given), a resize that is not undone, or the class"
)
_OF_A_FILE = (
    "the class, or a file that needs another colour order, mean and std, head, box format or resize than was "
    "assumed, which a TOML description can state"
)


def finds_almost_nobody(metrics: Metrics) -> bool:
    if not metrics["images"] or metrics["targets"] < _TARGETS_TO_TELL:
        return False
    return max(metrics["clean_found"] or 0, metrics["gray_found"]) < _MISREAD_BELOW * metrics["targets"]


def is_read_by_its_user(manifest: Manifest) -> bool:
    """Nothing but the labels can check what a description or a function says about the model."""
    return manifest.model.is_function or bool(manifest.head and manifest.head.is_described)


def likely_causes(manifest: Manifest) -> str:
    """What to check, as the rest of a sentence."""
    causes = _of_the_model(manifest)
    return f"the quantization, by comparing with fp32; otherwise {causes}" if manifest.calibration else causes


def _of_the_model(manifest: Manifest) -> str:
    if is_read_by_its_user(manifest):
        return _OF_A_FUNCTION if manifest.model.is_function else _OF_A_DESCRIPTION
    if manifest.model.family == YOLO_ONNX:
        return _OF_A_FILE
    return "the prompt or the class" if manifest.model.prompt else "the class or the weights"
