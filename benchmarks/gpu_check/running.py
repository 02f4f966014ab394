"""Runs each part in a process of its own, so that a crash or a hang costs that part alone."""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"
_KEPT_CHARACTERS = 6000


class Check:
    """The result file is whole after every part, in case the machine is taken away."""

    def __init__(
        self, out: Path, seconds: float, environment: Mapping[str, str], header: dict[str, Any]
    ) -> None:
        self._out, self._environment, self._header = out, environment, header
        self._deadline = time.monotonic() + seconds
        self.parts: dict[str, dict[str, Any]] = {}
        self._write(is_finished=False)

    def run(self, name: str, line: Sequence[str], most_seconds: float, findings: Path | None = None) -> None:
        """`findings` is a JSON file that the command may write. It may set `status` and `reason`."""
        started = time.monotonic()
        seconds = min(most_seconds, self._deadline - started)
        if seconds <= 0:
            part: dict[str, Any] = {"status": FAILED, "reason": "no time was left; raise --seconds"}
        else:
            failure, output = self._wait_for(line, seconds)
            part = {"status": PASSED}
            if findings and findings.is_file():
                part |= json.loads(findings.read_text())
            if failure:
                part |= {"status": FAILED, "reason": failure}
            if part["status"] == FAILED:
                part["output"] = output[-_KEPT_CHARACTERS:]
        self.parts[name] = part | {"seconds": round(time.monotonic() - started, 1)}
        self._write(is_finished=False)
        print(f"{name}: {part['status']}" + (f", {part['reason']}" if "reason" in part else ""), flush=True)

    def finish(self) -> bool:
        """Whether no part failed."""
        self._write(is_finished=True)
        return all(part["status"] != FAILED for part in self.parts.values())

    def _wait_for(self, line: Sequence[str], seconds: float) -> tuple[str | None, str]:
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(
                line,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._environment,
                start_new_session=True,
            )
            try:
                code = process.wait(seconds)
                failure = f"it ended with exit code {code}" if code else None
            except subprocess.TimeoutExpired:
                failure = f"it was stopped after {seconds:.0f} s"
            finally:
                # A runtime's process would keep the GPU.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            log.seek(0)
            return failure, log.read().decode(errors="replace")

    def _write(self, is_finished: bool) -> None:
        self._out.parent.mkdir(parents=True, exist_ok=True)
        partial = self._out.with_name(f".{self._out.name}.partial")
        partial.write_text(
            json.dumps({**self._header, "finished": is_finished, "parts": self.parts}, indent=1)
        )
        partial.replace(self._out)
