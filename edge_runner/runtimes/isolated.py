"""Runs a build in a process of its own.

Its peak memory is then the build's alone, and a crash or an out-of-memory kill is a result rather than
the end of the run. The child only answers requests, so it writes nothing once its parent is gone.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from edge_devices.machine import peak_memory_mb
from edge_runner.builds import Build
from edge_runner.errors import EdgePatchError, first_line
from edge_runner.images import Pixels
from edge_runner.records import Prediction
from edge_runner.runtimes.base import Runtime, open_runtime
from edge_runner.runtimes.vlm import Trace
from edge_runner.targets import Target

# The child takes its parent's import path, which `python -m` would start with the working folder.
_CHILD = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class RuntimeFailedError(EdgePatchError):
    """The runtime raised an error, crashed or was killed."""


class IsolatedRuntime(Runtime):
    def __init__(self, build: Build, target: Target) -> None:
        command = [sys.executable, "-c", _CHILD, *sys.path]
        self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        try:
            self.warm_up_frames = self._ask("open", build, target)
        except BaseException:
            self.close()
            raise

    def predict(self, frame: Pixels) -> Prediction:
        prediction: Prediction = self._ask("predict", frame)
        return prediction

    def describe(self) -> dict[str, Any]:
        return dict(self._ask("describe"))

    def trace(self, frame: Pixels, answer: Sequence[int]) -> Trace:
        trace: Trace = self._ask("trace", frame, answer)
        return trace

    def peak_memory_mb(self) -> float:
        return round(float(self._ask("peak_memory")), 1)

    def close(self) -> None:
        self._child.kill()
        with suppress(OSError):
            self._child.communicate()

    def _ask(self, *request: object) -> Any:
        assert self._child.stdin
        assert self._child.stdout
        try:
            pickle.dump(request, self._child.stdin)
            self._child.stdin.flush()
            answer = pickle.load(self._child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise RuntimeFailedError(_describe_exit(self._child.wait())) from None
        if isinstance(answer, EdgePatchError):
            raise answer
        return answer


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"the runtime's process ended with exit code {code}"
    name = signal.Signals(-code).name
    if name == "SIGKILL":
        return "the runtime's process was killed (SIGKILL), as happens when a build does not fit in memory"
    return f"the runtime's process crashed ({name})"


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Libraries print to stdout, which here is the line to the parent.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    runtime: Any = None
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            verb, *arguments = pickle.load(sys.stdin.buffer)
            try:
                if verb == "open":
                    runtime = open_runtime(*arguments)
                    answer = runtime.warm_up_frames
                else:
                    answer = peak_memory_mb() if verb == "peak_memory" else getattr(runtime, verb)(*arguments)
            except EdgePatchError as error:
                answer = error
            except Exception as error:
                answer = RuntimeFailedError(f"the runtime raised {type(error).__name__}: {first_line(error)}")
            pickle.dump(answer, answers)
            answers.flush()
    os._exit(0)
