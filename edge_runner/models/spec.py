"""What a detector takes and gives, in code that runs on NumPy arrays and PyTorch tensors alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType

from edge_runner.core.geometry import Size
from edge_runner.models.catalogue import Model
from edge_runner.models.layouts import Axes, GraphInput, Head, Layout, Triple
from edge_runner.models.readers import Array, library_of

PIXEL_MASK = "pixel_mask"
"""A second input of some of transformers' exports, which says what is padding. It is given ones."""


@dataclass(frozen=True)
class Preprocessing:
    """Picks each channel of an RGB frame from 0 to 1, then takes (value - mean) / std."""

    channels: tuple[int, int, int] = (0, 1, 2)
    mean: Triple = (0, 0, 0)
    std: Triple = (1, 1, 1)
    axes: Axes = "nchw"
    is_uint8: bool = False
    """Whether the graph takes the frame's own bytes. Training hands it the same values as floats."""

    @classmethod
    def of(cls, takes: GraphInput | None) -> "Preprocessing":
        if takes is None:
            return NO_PREPROCESSING
        mean, std = (
            (first / 255, second / 255, third / 255) for first, second, third in (takes.mean, takes.std)
        )
        return cls((2, 1, 0) if takes.color == "bgr" else (0, 1, 2), mean, std, takes.axes, takes.is_uint8)

    def apply(self, frames: Array, library: ModuleType) -> Array:
        """From (batch, 3, height, width). The result has a batch axis even if the graph's input has none."""
        if self == NO_PREPROCESSING:
            return frames
        parts = zip(self.channels, self.mean, self.std, strict=True)
        planes = [(frames[:, channel] - mean) / std for channel, mean, std in parts]
        return library.stack(planes, -1 if self.axes.endswith("c") else 1)

    def for_graph(self, batch: Array) -> Array:
        """A batch of one, as the graph takes it."""
        return batch if "n" in self.axes else batch[0]


NO_PREPROCESSING = Preprocessing()


@dataclass(frozen=True)
class ModelSpec:
    size: Size
    layout: Layout
    classes: int | None = None
    """How many there are, where other channels may follow them."""
    class_id: int = 0
    """The class that is measured and attacked."""
    preprocessing: Preprocessing = NO_PREPROCESSING
    """What the graph does not do itself."""

    @classmethod
    def of(cls, model: Model, head: Head) -> "ModelSpec":
        """From the two parts of a manifest that store it."""
        preprocessing = Preprocessing.of(head.input)
        return cls(model.frame_size, head.find_layout(), head.classes, model.person_class, preprocessing)

    def split(self, outputs: Sequence[Array], classes: int | None = None) -> tuple[Array, Array]:
        """Boxes (batch, N, 4) in the layout's format, and score columns up to that many `classes`."""
        classes, table = classes or self.classes, outputs[0]
        if self.layout.reader:
            boxes, columns = self.layout.reader(outputs, self.size, library_of(table))
            return boxes, columns[..., : self.score_columns(classes)]
        if self.layout.scores == "second output":
            return table, outputs[1][..., :classes]
        # One slice first, because the gradient of each is as large as the table.
        end = (width := self.score_columns(classes)) and 4 + width
        table = table[:, :end].swapaxes(1, 2) if self.layout.is_transposed else table[..., :end]
        return table[..., :4], table[..., 4:]

    def score_columns(self, classes: int | None) -> int | None:
        """How many hold the first `classes`, with any objectness or score ahead of them."""
        return classes and classes + (self.layout.scores not in ("classes", "second output"))

    def class_scores(self, columns: Array) -> Array:
        """Each row's score for `class_id`, from its score columns."""
        if self.layout.scores == "score and class id":
            return columns[..., 0] * (columns[..., 1] == self.class_id)
        if self.layout.scores == "objectness and classes":
            return columns[..., 0] * columns[..., 1 + self.class_id]
        return columns[..., self.class_id]

    def pixel_corners(self, boxes: Array, library: ModuleType) -> Array:
        if self.layout.box_format == "cxcywh":
            boxes = corners(boxes, library)
        elif self.layout.box_format == "yxyx":
            boxes = boxes[..., [1, 0, 3, 2]]
        elif self.layout.box_format == "xywh":
            boxes = library.concatenate([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]], -1)
        return self._in_pixels(boxes, library) if self.layout.box_units == "fractions" else boxes

    def from_fractions(self, centred: Array, library: ModuleType) -> Array:
        """Corners in pixels, from centres and sizes as fractions of the frame."""
        return self._in_pixels(corners(centred, library), library)

    def _in_pixels(self, boxes: Array, library: ModuleType) -> Array:
        # One product in an exported graph, where the general form takes a dozen nodes.
        if self.size.width == self.size.height:
            return boxes * self.size.width
        return library.stack([boxes[..., i] * side for i, side in enumerate(2 * self.size)], -1)


def corners(centred: Array, library: ModuleType) -> Array:
    centres, half_sizes = centred[..., :2], centred[..., 2:4] / 2
    # PyTorch names an exported node after its function, so its alias would change a build's checksum.
    join = getattr(library, "cat", library.concatenate)
    return join([centres - half_sizes, centres + half_sizes], -1)


def input_shape(size: Size, batch: int = 1, axes: Axes = "nchw") -> tuple[int, ...]:
    sides = {"n": batch, "c": 3, "h": size.height, "w": size.width}
    return tuple(sides[axis] for axis in axes)


def mask_shape(declared: Sequence[object], image: Sequence[int]) -> tuple[int, ...]:
    """Of the `PIXEL_MASK` beside an image of that shape, where the graph leaves sides open."""
    sides = zip(declared, (1, *image[-2:]), strict=True)
    return tuple(own if isinstance(own, int) and own > 0 else side for own, side in sides)


def describe_size(size: Size) -> str:
    return f"{size.width} px" if size.width == size.height else f"{size.width}×{size.height} px"
