"""A user's Python function as the detector."""

import io
import os
import platform
import sys
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from edge_runner.core.errors import EdgePatchError, InputError, RuntimeFailedError, first_line
from edge_runner.core.images import Pixels
from edge_runner.models.builds import Build
from edge_runner.models.heads import decode_boxes
from edge_runner.models.prediction import Prediction, milliseconds
from edge_runner.models.spec import ModelSpec
from edge_runner.runtimes.base import Runtime
from edge_runner.runtimes.compute_device import ComputeDevice
from edge_runner.runtimes.function_rows import checked_rows

PYTHON = "python"
SETTINGS = ("CLASSES", "RESIZE", "PAD", "FRAME_SIZE", "DEPENDS_ON")


@dataclass(frozen=True, kw_only=True)
class FunctionBuild(Build):
    """The only way to a user's code. `resolve_source` makes one from its argument, and none is ever stored.

    So whatever a bundle, a build folder or the store holds or names, it opens as a plain `Build`.
    """

    script: Path
    source_code: bytes
    """As it was when it was hashed."""
    function: str
    settings: Mapping[str, object]
    """Those of `SETTINGS` that the file states."""


class FunctionRuntime(Runtime):
    """It takes over the working folder and the import path, so open it through `IsolatedRuntime`."""

    def __init__(self, build: Build, device: ComputeDevice) -> None:
        if not isinstance(build, FunctionBuild):
            raise InputError(
                f"The build in {build.location} asks to run Python code, which no bundle or build folder "
                "may do.",
                "If you trust that code, name it yourself: --model FILE.py:FUNCTION.",
            )
        if device.runtime_is_chosen:
            cause = f"{build.script} chooses its own runtime."
            raise InputError(cause, "Drop --runtime.", option="--runtime")
        self._script, self._name = build.script, f"{build.script.name}:{build.function}"
        self._spec = ModelSpec.of(build.manifest.model, build.head)
        with ExitStack() as surroundings:
            module = surroundings.enter_context(_module_of(build.script))
            with self._users_code(f"Importing {build.script.name}", InputError):
                exec(compile(build.source_code, build.script, "exec", dont_inherit=True), vars(module))
            _check_module(module, build)
            self._function = getattr(module, build.function)
            self._surroundings = surroundings.pop_all()

    def predict(self, frame: Pixels) -> Prediction:
        own_frame = frame.copy()
        with self._users_code(self._name, RuntimeFailedError):
            start = time.perf_counter()
            returned = self._function(own_frame)
            seconds = time.perf_counter() - start
        rows = checked_rows(returned, self._spec.classes, self._name)
        boxes = decode_boxes(self._spec, [rows[None]])
        return Prediction(boxes=boxes, timings_ms=milliseconds({"inference": seconds}))

    def describe(self) -> dict[str, Any]:
        return {"name": PYTHON, "version": platform.python_version(), "function": self._name}

    def close(self) -> None:
        self._surroundings.close()

    @contextmanager
    def _users_code(self, subject: str, kind: type[EdgePatchError]) -> Iterator[None]:
        # The real standard input carries this process's calls.
        calls, sys.stdin = sys.stdin, io.StringIO()
        try:
            with redirect_stdout(sys.stderr):
                yield
        except BaseException as error:  # Even sys.exit() must not pass for a run that ended well.
            raise kind(f"{subject} {_failure(error, self._script)}.") from error
        finally:
            sys.stdin = calls


@contextmanager
def _module_of(script: Path) -> Iterator[ModuleType]:
    """An empty module, in a process that looks as if the file had been started from its own folder."""
    earlier = Path.cwd(), sys.path[:], sys.argv, sys.dont_write_bytecode
    module = ModuleType(script.stem if script.stem not in sys.modules else f"{script.stem}_of_the_user")
    module.__file__ = str(script)
    sys.modules[module.__name__] = module
    sys.path[:] = [str(script.parent), *(str(Path(entry).absolute()) for entry in sys.path)]
    # Cached bytecode would hide an edit that keeps a neighbour's length and falls in the same second.
    sys.argv, sys.dont_write_bytecode = [str(script)], True
    os.chdir(script.parent)
    try:
        yield module
    finally:
        sys.modules.pop(module.__name__, None)
        folder, sys.path[:], sys.argv, sys.dont_write_bytecode = earlier
        os.chdir(folder)


def _check_module(module: ModuleType, build: FunctionBuild) -> None:
    if not callable(getattr(module, build.function, None)):
        raise InputError(f"{build.script} has no function '{build.function}'.", "Correct --model.")
    for name in SETTINGS:
        if repr(vars(module).get(name)) != repr(build.settings.get(name)):
            raise computed_setting(build.script, name)


def computed_setting(script: Path, name: str) -> InputError:
    return InputError(
        f"{script} works out {name} as it runs, but EdgePatch reads that setting without running the file.",
        f"Write its value out, as in `{name} = ...` at the top level, or give your variable another name.",
    )


def _failure(error: BaseException, script: Path) -> str:
    """What happened, at the last of the user's own lines."""
    places = [(Path(frame.filename), frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    # The environment may lie in the same folder.
    own = [
        f" at {path}, line {line}"
        for path, line in places
        if path == script or (path.is_relative_to(script.parent) and not _is_library(path))
    ]
    place = own[-1] if own else ""
    if isinstance(error, SystemExit):
        return f"called sys.exit({error.code!r}){place}"
    return f"raised {type(error).__name__}{place}: {first_line(error)}"


def _is_library(path: Path) -> bool:
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or any(path.is_relative_to(Path(file).parent) for file in (__file__, os.__file__))
