"""Keeps bulky values in a temporary file, so that memory does not grow with the length of a run."""

import marshal
import os
import threading
import weakref
from tempfile import SpooledTemporaryFile
from typing import Any, ClassVar

from edge_runner.core.files import MIB

_LENGTH_BYTES = 4


class Spool:
    _open: ClassVar["weakref.WeakValueDictionary[int, Spool]"] = weakref.WeakValueDictionary()

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(MIB // 4)  # noqa: SIM115
        self._lock, self._end = threading.Lock(), 0
        weakref.finalize(self, self._file.close)

    @classmethod
    def shared(cls) -> "Spool":
        """One for all runs that a process holds, as a report may have more of them than it may open files."""
        return cls._open.get(os.getpid()) or cls._open.setdefault(os.getpid(), cls())

    def write(self, value: Any) -> int:
        """Takes plain tuples, numbers and strings, and returns the value's position."""
        data = marshal.dumps(value)
        with self._lock:
            position = self._end
            if self._file.tell() != position:
                self._file.seek(position)
            self._end += self._file.write(len(data).to_bytes(_LENGTH_BYTES, "little") + data)
        return position

    def read(self, position: int) -> Any:
        with self._lock:
            self._file.seek(position)
            return marshal.loads(self._file.read(int.from_bytes(self._file.read(_LENGTH_BYTES), "little")))
