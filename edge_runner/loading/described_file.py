"""An ONNX file and its description as a build."""

from pathlib import Path

import numpy as np

from edge_runner.core.classes import ClassChoice
from edge_runner.core.console import log
from edge_runner.core.errors import InputError, first_line
from edge_runner.core.geometry import Size
from edge_runner.loading.class_names import COCO, COCO_BY_ID, class_names
from edge_runner.loading.described_outputs import (
    MisfitError,
    NamedOutputs,
    check_values,
    class_count,
    described_head,
)
from edge_runner.loading.description import Description, file_beside, read_description
from edge_runner.loading.description_draft import AS_A_FUNCTION
from edge_runner.loading.engine_file import ENGINE_SUFFIXES
from edge_runner.loading.onnx_file import OnnxFile, probe_pixels
from edge_runner.loading.onnx_ports import listed
from edge_runner.loading.yolo_file import YoloFile, checked_size, with_score_floor
from edge_runner.models.builds import Build
from edge_runner.models.layouts import Axes, GraphInput, Head
from edge_runner.models.spec import ModelSpec, Preprocessing, describe_size
from edge_runner.runtimes.onnx import to_batch

_CONFIDENT = 0.5


def described_build(path: Path, wanted: Size | None, choice: ClassChoice) -> Build:
    description = read_description(path)
    file = OnnxFile.open(_graph_path(path, description))
    given = description.classes
    names = file.metadata.names if given is None else class_names(given, path)
    try:
        if not names:
            raise MisfitError("it names no classes itself. Add 'classes'.")
        takes = _graph_input(description, file)
        size = _size(description, file, takes.axes, wanted)
        head, names = _checked_head(description, _probe(file, takes, size), size, names)
    except MisfitError as error:
        raise InputError(f"{path} does not fit {file.path.name}: {error}") from error
    head = with_score_floor(head.model_copy(update={"input": takes, "names": names}), file.score_threshold)
    settings = description.model_dump(include={"resize", "pad", "threshold"})
    found = YoloFile(size, head, names, file.precision, file.weight_files, file.hardened_from)
    return found.as_build(file.path, "onnxruntime", choice, description=path, **settings)


def _graph_path(path: Path, description: Description) -> Path:
    graph = file_beside(path, description.file)
    if not graph.is_file():
        cause = f"{path} describes {graph}, which does not exist."
        raise InputError(cause, "Correct 'file', which is relative to the description.")
    if graph.suffix.lower() in ENGINE_SUFFIXES:
        remedy = f"Describe the ONNX file that it was built from, and add --build {graph}."
        raise InputError(f"{path} describes an engine.", remedy)
    return graph


def _graph_input(description: Description, file: OnnxFile) -> GraphInput:
    image, layout = file.image, description.layout
    if image is None:
        raise MisfitError(
            f"it takes {listed(file.inputs)}, not one colour image in float or uint8. {AS_A_FUNCTION}"
        )
    fitting = [axes for axes in image.possible_axes if not layout or layout.endswith(axes)]
    if not fitting:
        raise MisfitError(f"it takes {image}, which is not {layout}. Correct 'layout'.")
    if (batch := image.side(fitting[0], "n")) not in (1, None):
        raise MisfitError(f"it takes batches of {batch}. Export it with batch=1 or a dynamic batch.")
    is_uint8 = image.type == "uint8"
    mean, std = description.mean, description.std or ((1, 1, 1) if is_uint8 else (255, 255, 255))
    if is_uint8 and (any(mean) or set(std) != {1}):
        raise MisfitError("it takes uint8 pixels, and scales them itself. Remove 'mean' and 'std'.")
    if max(std) < 1 or (min(mean) > 0 and max(mean) < 1):
        raise MisfitError(
            "'mean' and 'std' apply to pixels from 0 to 255, and these seem meant for pixels from 0 to 1. "
            "Multiply both by 255."
        )
    return GraphInput(color=description.color, mean=mean, std=std, axes=fitting[0], is_uint8=is_uint8)


def _size(description: Description, file: OnnxFile, axes: Axes, wanted: Size | None) -> Size:
    width, height = (file.inputs[0].side(axes, letter) for letter in "wh")
    stated = description.size
    if stated and (width or stated.width, height or stated.height) != stated:
        raise MisfitError(
            f"it takes {file.inputs[0]}, not {describe_size(stated)}. Correct or remove 'size'."
        )
    default = wanted or stated or (Size(width, height) if width and height else file.metadata.size)
    if default is None:
        raise MisfitError("it takes images of any size. Add 'size', with the one that you deploy.")
    return checked_size(file.path, Size(width or default.width, height or default.height), wanted)


def _probe(file: OnnxFile, takes: GraphInput, size: Size) -> list[NamedOutputs]:
    preprocessing = Preprocessing.of(takes)
    try:
        return [file.run(to_batch(pixels, preprocessing)) for pixels in probe_pixels(size)]
    except Exception as error:  # Its exceptions have no base class of their own.
        raise MisfitError(
            f"it does not run on one image of {describe_size(size)} ({first_line(error)}). Choose a 'size' "
            "that is a multiple of the model's stride, usually 32."
        ) from error


def _checked_head(
    description: Description, probes: list[NamedOutputs], size: Size, names: dict[int, str]
) -> tuple[Head, dict[int, str]]:
    """With the names as the model numbers them."""
    head = described_head(description, probes[-1], max(names) + 1)
    count = class_count(head, size, probes[-1])
    if names == COCO and count == len(COCO_BY_ID):
        names = COCO_BY_ID
    named = max(names) + 1
    # Only masks, which come as an output of their own, or a stated task explain further channels.
    has_extras = len(probes[-1]) > len(head.outputs) or description.classes is None
    if count is not None and (count < named or (count > named and not has_extras)):
        raise MisfitError(
            f"read as {head.layout}, it has {count} classes, but {named} are named. "
            "Correct 'classes' or 'head'."
        )
    head = head.model_copy(update={"classes": None if count is None else named})
    for outputs in probes:
        check_values(head, size, outputs, named)
    if count is None and names == COCO and len(probes) > 1:
        _warn_if_counted_from_one(head, size, probes[-1])
    return head, names


def _warn_if_counted_from_one(head: Head, size: Size, of_a_person: NamedOutputs) -> None:
    columns = ModelSpec(size, head.find_layout()).split([of_a_person[name] for name in head.outputs])[1][0]
    labels = columns[columns[:, 0] >= _CONFIDENT, 1]
    if np.isin(1, labels) and not np.isin(0, labels):
        log.warning(
            'On a photograph of a person the model reports class 1, which is the bicycle in "coco". If it '
            'counts from 1, give classes = "coco91".'
        )
