"""`--model FILE.py:FUNCTION` as a build."""

import hashlib
import uuid
from pathlib import Path
from typing import get_args

from edge_runner.core.classes import ClassChoice, model_class
from edge_runner.core.coco_classes import COCO_CLASSES
from edge_runner.core.errors import InputError
from edge_runner.core.files import file_sha256, fingerprint
from edge_runner.core.geometry import Size
from edge_runner.core.protocol import LETTERBOX_PAD, Resize
from edge_runner.loading.function_file import FunctionFile
from edge_runner.loading.input_size import parse_size
from edge_runner.models.builds import Manifest
from edge_runner.models.catalogue import CLOSED_SET_THRESHOLD, PYTHON_FUNCTION, Model, stored_size
from edge_runner.models.layouts import Head
from edge_runner.runtimes.function import PYTHON, FunctionBuild

_USUAL_NAME = "detect"


def function_build(path: Path, function: str, size: Size | None, choice: ClassChoice) -> FunctionBuild:
    """Call it only with a path that the user gave. None of the file runs here."""
    file = FunctionFile.read(path)
    if not function.isidentifier() or not file.may_define(function):
        raise _no_function(file, function)
    settings = file.settings()
    if (size := size or _frame_size(path, settings.get("FRAME_SIZE"))) is None:
        remedy = "Give --size, such as 640 or 640x384 (width by height), or state FRAME_SIZE in the file."
        raise InputError(f"Nothing says what size of frame {path.name} takes.", remedy, option="--size")
    names = _class_names(path, settings.get("CLASSES"))
    needed = [*file.neighbours(), *_stated_files(path, settings.get("DEPENDS_ON"))]
    sha256 = fingerprint([hashlib.sha256(file.source_code).hexdigest(), function, *map(file_sha256, needed)])
    head = Head(layout="end-to-end", classes=max(names) + 1 if names else None)
    model = Model(
        name=path.stem if function == _USUAL_NAME else f"{path.stem}-{function}",
        family=PYTHON_FUNCTION,
        own_sha256=sha256,
        # Code can load weights from anywhere. Unless it lists them, no earlier record can count as its own.
        one_off=uuid.uuid4().hex if settings.get("DEPENDS_ON") is None else None,
        resize=_resize(path, settings.get("RESIZE", "stretch")),
        pad=_pad(path, settings.get("PAD", LETTERBOX_PAD)),
        threshold=CLOSED_SET_THRESHOLD,
        **stored_size(size),
        **model_class(names, head.classes, choice, str(path)),
    )
    return FunctionBuild(
        Manifest(model=model, build=PYTHON, runtime=PYTHON, source_sha256=sha256, head=head),
        path.parent,
        script=path,
        source_code=file.source_code,
        function=function,
        settings=settings,
    )


def no_builds(model: Model) -> InputError:
    return InputError(
        f"{model.name} is a Python function, so it is measured as it is and no build can be made from it.",
        "Run edge-run on it without --build, or give its ONNX file as --model.",
        option="--build",
    )


def _no_function(file: FunctionFile, function: str) -> InputError:
    cause = f"{file.path} has no function '{function}'." if function else f"{file.path} is Python code."
    public = [name for name in file.functions if not name.startswith("_")]
    example = public[-1] if public and _USUAL_NAME not in public else _USUAL_NAME
    listed = f" It defines {', '.join(public)}." if public else ""
    remedy = f"Name the function that detects, as in --model {file.path.name}:{example}."
    return InputError(cause + listed, remedy, option="--model")


def _class_names(path: Path, stated: object) -> dict[int, str]:
    if stated is None:
        return {}
    if isinstance(stated, str) and stated.lower() == "coco":
        stated = COCO_CLASSES
    names = dict(enumerate(stated)) if isinstance(stated, list | tuple) else stated
    if not isinstance(names, dict) or not all(
        isinstance(number, int) and number >= 0 and isinstance(name, str) for number, name in names.items()
    ):
        raise _bad_setting(path, "CLASSES", '"coco", a list of names or a dict from numbers to names')
    return names


def _resize(path: Path, stated: object) -> Resize:
    modes: tuple[Resize, ...] = get_args(Resize)
    if stated not in modes:
        raise _bad_setting(path, "RESIZE", "one of " + ", ".join(f'"{mode}"' for mode in modes))
    return modes[modes.index(stated)]


def _frame_size(path: Path, stated: object) -> Size | None:
    try:
        return None if stated is None else parse_size(str(stated))
    except InputError as error:
        raise _bad_setting(path, "FRAME_SIZE", 'one side, or width and height as in "640x384"') from error


def _pad(path: Path, stated: object) -> int:
    if type(stated) is not int or not 0 <= stated <= 255:
        raise _bad_setting(path, "PAD", "a whole number from 0 to 255")
    return stated


def _stated_files(path: Path, stated: object) -> list[Path]:
    entries = [] if stated is None else [stated] if isinstance(stated, str) else stated
    if not isinstance(entries, list | tuple) or not all(
        isinstance(entry, str) and entry for entry in entries
    ):
        raise _bad_setting(path, "DEPENDS_ON", "a list of files and folders")
    files = []
    for entry in entries:
        place = path.parent / Path(entry).expanduser()
        if not (found := _files_in(place)):
            cause = f"DEPENDS_ON in {path} names {place}, which is missing or holds no file."
            raise InputError(
                cause, "Put it there, or correct the path, which starts from that file's folder."
            )
        files += found
    return files


def _files_in(place: Path) -> list[Path]:
    """Links are followed, since model caches are made of them."""
    if not place.is_dir():
        return [place] if place.is_file() else []
    inside = (each for each in sorted(place.iterdir()) if each.name != "__pycache__" and each.name[0] != ".")
    links_back = (place.resolve(), *(parent.resolve() for parent in place.parents))
    return [file for each in inside if each.resolve() not in links_back for file in _files_in(each)]


def _bad_setting(path: Path, name: str, form: str) -> InputError:
    remedy = "Correct it, or give your variable another name."
    return InputError(f"{name} in {path} is a setting of EdgePatch, and must be {form}.", remedy)
