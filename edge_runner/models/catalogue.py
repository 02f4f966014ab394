"""Models as data."""

from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from edge_runner.core.classes import PERSON
from edge_runner.core.coco_classes import COCO_CLASSES, COCO_LABEL_IDS
from edge_runner.core.geometry import Size
from edge_runner.core.identity import Settings
from edge_runner.core.plugins import FAMILIES, plugin_distribution
from edge_runner.core.protocol import LETTERBOX_PAD, ModelTask, Resize
from edge_runner.core.stored import Since
from edge_runner.core.toml_files import tomllib

YOLO_ONNX = "yolo-onnx"
YOLO = "yolo"
YOLO_ONE_TO_ONE = "yolo-one-to-one"
YOLO_WORLD = "yolo-world"
PYTHON_FUNCTION = "python-function"
PLUGIN_PREFIX = "plugin:"
CLOSED_SET_THRESHOLD = 0.5
MIN_SIZE = 32
MAX_SIZE = 4096


class Model(Settings):
    frozen_keys = (
        *("name", "kind", "family", "checkpoint", "own_sha256", "size", "size_step", "prompt", "threshold"),
        *("person_class", "grammar", "paraphrases", "max_tokens", "context", "published_gguf", "billions"),
    )
    name: str
    kind: Literal["detector", "vlm"] = "detector"
    family: str
    """A YOLO family above, a transformers checkpoint's `model_type`, or a plug-in's prefixed name."""
    checkpoint: str | None = None
    """A Hugging Face id, or the name of Ultralytics' file. None for a user's own file or folder."""
    own_sha256: str | None = None
    """Stands in for the id of a user's own file or folder."""
    hardened_from: Annotated[str | None, Since(5)] = None
    """The `source_sha256` of the model that `edge-bench harden` made it from."""
    one_off: Annotated[str | None, Since(3)] = None
    """Random, where the weights may have changed unseen. It keeps a run apart from every other."""
    size: int = Field(ge=MIN_SIZE, le=MAX_SIZE)
    """The input's width, and its height too unless `height` is set."""
    height: Annotated[int | None, Since(3)] = Field(None, ge=MIN_SIZE, le=MAX_SIZE)
    resize: Annotated[Resize, Since(3)] = "stretch"
    """How the model's own library makes a frame, which `--resize` overrides."""
    pad: Annotated[int, Since(3)] = Field(LETTERBOX_PAD, ge=0, le=255)
    """The level of a letterbox's bars."""
    size_step: int = 1
    """`--size` must be a multiple of it; 0 where the size is fixed."""
    prompt: str | None = None

    threshold: float | None = None
    """Its γ. None for a VLM that writes boxes, which have no scores."""
    person_class: int = Field(0, ge=0)
    """The number of the class that is measured, whichever that is."""
    class_name: Annotated[str, Since(3)] = PERSON

    task: Annotated[ModelTask, Since(6)] = "boxes"
    """Under `presence`, a VLM answers Yes or No to its prompt."""
    system_prompt: Annotated[str | None, Since(2)] = None
    """None leaves a VLM with whatever its chat template puts there."""
    grammar: str | None = None
    paraphrases: tuple[str, ...] = ()
    max_tokens: int = Field(128, ge=1, le=8192)
    context: int = Field(2048, ge=1, le=262_144)
    published_gguf: str | None = None
    billions: tuple[float, float] | None = None

    def __eq__(self, other: object) -> bool:
        """Two readings of the same files are equal, whatever `one_off` each of them drew."""
        return isinstance(other, Model) and self._compared() == other._compared()

    def __hash__(self) -> int:
        return hash(self._compared())

    def _compared(self) -> tuple[object, ...]:
        return tuple(value for name, value in self if name != "one_off")

    @property
    def frame_size(self) -> Size:
        """What frames are made at. `size` and `height` are its stored form."""
        return Size(self.size, self.height or self.size)

    @property
    def catalogue_classes(self) -> dict[int, str]:
        """Those of a closed-set detector from the catalogue, by number. Other models have none."""
        if not self.checkpoint or self.prompt is not None:
            return {}
        return dict(COCO_LABEL_IDS if self.family == "detr" else enumerate(COCO_CLASSES))

    @property
    def plugin(self) -> str | None:
        """The entry point of a family that another package adds."""
        return self.family.partition(PLUGIN_PREFIX)[2] or None

    @property
    def is_presence(self) -> bool:
        return self.task == "presence"

    @property
    def writes_boxes(self) -> bool:
        """As text, and so without scores."""
        return self.kind == "vlm" and not self.is_presence

    @property
    def is_function(self) -> bool:
        """Whether it is a user's Python code."""
        return self.family == PYTHON_FUNCTION

    @property
    def is_ultralytics(self) -> bool:
        """Whether its weights are a .pt file of theirs."""
        return self.family in (YOLO, YOLO_ONE_TO_ONE, YOLO_WORLD)

    @property
    def library(self) -> str:
        """The distribution that runs it in PyTorch."""
        if self.plugin:
            return plugin_distribution(FAMILIES, self.plugin)
        if self.is_ultralytics:
            return "ultralytics"
        return "onnx2torch" if self.family == YOLO_ONNX else "transformers"

    def with_own_weights(self, name: str, sha256: str, native_size: int = 0, **settings: object) -> "Model":
        """A user's weights, with the settings of this entry. `native_size` is what their files state."""
        # MiniCPM's config gives the size of its position table, not of its input.
        is_native = native_size and not self.size_step and self.family != "minicpmv4_6"
        own = {"name": name, "own_sha256": sha256, "size": native_size if is_native else self.size}
        unpublished = {"checkpoint": None, "published_gguf": None, "billions": None}
        return self.model_copy(update={**own, **unpublished, **settings})

    def build_identity(self) -> dict[str, object]:
        """All that is fixed in a build, wherever its files lie. A VLM gets its prompt only when it runs."""
        return {
            "weights": self.checkpoint or self.own_sha256,
            "size": self.size,
            **({"height": self.height} if self.height else {}),
            "prompt": self.prompt if self.kind == "detector" else None,
            "person_class": self.person_class,
            **({"head": "one-to-one"} if self.family == YOLO_ONE_TO_ONE else {}),
        }

    def fits_build_of(self, other: "Model") -> bool:
        """A closed-set detector's build scores every class, whichever one it was made for."""
        return self.build_identity() == other.build_identity() | {"person_class": self.person_class}

    def identity(self) -> dict[str, object]:
        """All that an answer depends on."""
        asked = {"prompt": self.prompt, "max_tokens": self.max_tokens} if self.kind == "vlm" else {}
        identity = {**self.build_identity(), **asked, **self.added_settings()}
        if one_off := identity.pop("one_off", None):
            identity["weights"] = [identity["weights"], one_off]
        return identity


def stored_size(size: Size) -> dict[str, Any]:
    """The fields of a `Model` that takes frames of this size."""
    return {"size": size.width, "height": None if size.height == size.width else size.height}


@cache
def catalogue_entries() -> dict[str, Model]:
    entries = tomllib.loads(Path(__file__).with_name("catalogue.toml").read_text(encoding="utf-8"))
    for name, entry in entries.items():
        entries[name] = {**entries.get(entry.pop("like", None), {}), **entry}
    return {name: Model(name=name, **entry) for name, entry in entries.items()}


def family_base(family: str) -> Model | None:
    """The entry whose settings a user's own checkpoint of that family takes."""
    return next((model for model in catalogue_entries().values() if model.family == family), None)
