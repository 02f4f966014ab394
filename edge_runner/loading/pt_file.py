"""Works out what an Ultralytics .pt file holds, without PyTorch and without running any of its code."""

import math
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

from edge_runner.core.classes import ClassChoice, ModelClass, TargetClass, model_class
from edge_runner.core.errors import InputError, first_line
from edge_runner.core.files import MAX_SMALL_FILE_BYTES, MIB, check_file, file_sha256
from edge_runner.loading.target_class import prompted_class
from edge_runner.loading.yolo_metadata import RT_DETR_HEAD, numbered_names, stated_size
from edge_runner.models.catalogue import (
    MAX_SIZE,
    MIN_SIZE,
    YOLO,
    YOLO_ONE_TO_ONE,
    YOLO_WORLD,
    Model,
    family_base,
)

MAX_PT_BYTES = 4096 * MIB
ONE_TO_ONE_SUFFIX = ":e2e"

_WORLD_HEAD = "WorldDetect"
_DETECTION_HEADS = ("Detect", "v10Detect", _WORLD_HEAD)
_READ_AS_ONNX = ("Segment", "Pose", "YOLOE", RT_DETR_HEAD)
_OWN_LIBRARY = "Export it to ONNX with its own library, and give that file."


class _Inert:
    """Stands in for each class and function that the pickle names, and keeps only their attributes."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> "_Inert":
        return super().__new__(cls)

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            self.__dict__.update(state)

    def __call__(self, *arguments: Any) -> "_Inert":
        return _Inert()

    def _ignore(self, *arguments: Any) -> None:
        pass

    __setitem__ = append = extend = add = _ignore


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        return type(name, (_Inert,), {"__module__": module})

    def persistent_load(self, tensor_id: Any) -> None:
        return None


def own_pt_model(path: Path, one_to_one: bool, prompt: str | None, choice: ClassChoice) -> Model:
    """YOLO-World keeps the file's own vocabulary, unless a prompt or a class outside it replaces it."""
    network, head, trained_size = read_detector(path)
    # Fusing a model deletes the head that was not in use.
    if one_to_one and _children(head).get("one2one_cv2") is None:
        raise InputError(f"{path} has no one-to-one head. Drop {ONE_TO_ONE_SUFFIX}.")
    one_to_one = one_to_one or _children(head).get("cv2") is None
    is_world = type(head).__name__ == _WORLD_HEAD
    base = family_base(YOLO_WORLD if is_world else YOLO_ONE_TO_ONE if one_to_one else YOLO)
    assert base
    # Ultralytics, too, rounds up to the stride.
    size = base.size_step * math.ceil((trained_size or base.size) / base.size_step)
    model = base.with_own_weights(
        f"{path.stem}-e2e" if one_to_one else path.stem,
        file_sha256(path),
        size=size if MIN_SIZE <= size <= MAX_SIZE else base.size,
    )
    if is_world and prompt is not None:
        return prompted_class(model, choice, prompt)
    try:
        return model.model_copy(update={"prompt": None, **_class(path, network, head, choice)})
    except InputError:
        if is_world and isinstance(choice, TargetClass) and choice.number is None:
            return prompted_class(model, choice, None)
        raise


def read_detector(path: Path) -> tuple[Any, Any, int | None]:
    """Inert stand-ins for the network and its head, and the size that it was trained at, if the file says."""
    saved = _read_inertly(path)
    network = (saved.get("ema") or saved.get("model")) if isinstance(saved, dict) else None
    if type(network).__module__.startswith("models."):
        raise InputError(f"{path} is from the YOLOv5 or YOLOv7 repository, not Ultralytics. {_OWN_LIBRARY}")
    layers = list(_children(_children(network).get("model")).values())
    if not layers:
        raise InputError(
            f"{path} holds no Ultralytics model; it may be weights alone, or TorchScript. Give a file that "
            "Ultralytics' training or its model.save() wrote."
        )
    head, kind = layers[-1], type(layers[-1]).__name__
    if kind not in _DETECTION_HEADS:
        cure = _OWN_LIBRARY if kind.startswith(_READ_AS_ONNX) else "Give one of those."
        raise InputError(f"{path} ends in a '{kind}' head, not a YOLO or YOLO-World detector's. {cure}")
    architecture = getattr(network, "yaml", None)
    if isinstance(architecture, dict) and (channels := architecture.get("channels", 3)) != 3:
        raise InputError(f"{path} takes images of {channels} channel(s). Give a model that takes RGB images.")
    settings = saved.get("train_args")
    size = stated_size(settings.get("imgsz")) if isinstance(settings, dict) else None
    return network, head, max(size) if size else None


def pt_class_names(path: Path) -> dict[int, str]:
    return numbered_names(getattr(read_detector(path)[0], "names", None))


def _class(path: Path, network: Any, head: Any, choice: ClassChoice) -> ModelClass:
    names, stated = numbered_names(getattr(network, "names", None)), getattr(head, "nc", None)
    return model_class(names, stated if isinstance(stated, int) else len(names), choice, str(path))


def _children(module: Any) -> dict[str, Any]:
    children = getattr(module, "_modules", None)
    return children if isinstance(children, dict) else {}


def _read_inertly(path: Path) -> Any:
    check_file(path, MAX_PT_BYTES)
    with path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            entry = next((item for item in archive.infolist() if item.filename.endswith("/data.pkl")), None)
            if entry is None or entry.file_size > MAX_SMALL_FILE_BYTES:
                raise ValueError("it has no data.pkl of a plausible size")
            with archive.open(entry) as pickled:
                return _InertUnpickler(pickled).load()
        except Exception as error:  # A damaged pickle can raise anything.
            raise InputError(
                f"{path} is cut off, damaged or not a PyTorch file ({first_line(error)}). Copy it again."
            ) from error
