"""Errors that users are meant to read: each names a cause and a remedy.

Code tells errors apart by their types and fields, never by their words.
"""

import difflib
import re
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from typing import Any, TypeVar

ErrorT = TypeVar("ErrorT", bound="EdgePatchError")

_MODULES_OF_EXTRA = {
    "samples": ("skimage", "matplotlib"),
    "train": ("torch", "torchvision", "onnx", "onnx2torch"),
    "hf": ("torch", "torchvision", "transformers", "huggingface_hub", "timm", "scipy"),
    "export": ("onnx", "onnxscript"),
    "gguf": ("llama_cpp", "gguf", "huggingface_hub"),
    "ultralytics": ("torch", "torchvision", "ultralytics"),
    "report": ("matplotlib",),
    "data": ("pyarrow",),
    "print": ("reportlab",),
    "diffusion": ("torch", "diffusers", "huggingface_hub"),
    "cluster": ("dask", "distributed"),
    "video": ("av",),
    "tracking": ("av", "supervision", "trackers"),
}
_MODULES_OF_EXTRA["convert"] = (*_MODULES_OF_EXTRA["hf"], "llama_cpp", "gguf", "sentencepiece", "requests")
_MODULES_OF_EXTRA["demo"] = tuple(
    name for extra in ("samples", "hf", "export") for name in _MODULES_OF_EXTRA[extra]
)


class EdgePatchError(Exception):
    """Base of every error that a command reports without a traceback.

    `cause` and `remedy` are whole sentences. `option` is the flag that they name, such as "--size", or
    several flags with the one at fault first. A single message serves where no caller needs the parts.
    """

    exit_code = 1
    options: tuple[str, ...] = ()

    def __init__(self, cause: object = "", remedy: str = "", *, option: str | Iterable[str] = ()) -> None:
        self.cause, self.remedy = str(cause), remedy
        self.options = ((option,) if isinstance(option, str) else tuple(option)) or self.options
        super().__init__(*((cause, remedy) if remedy else (cause,)))

    def __str__(self) -> str:
        return " ".join(map(str, self.args))

    @property
    def option(self) -> str | None:
        return next(iter(self.options), None)

    def restated(self: ErrorT, cause: str | None = None, remedy: str | None = None) -> ErrorT:
        """The same kind of error about the same options, for a caller that knows the place or the cure."""
        # Once Dask is imported, `copy.copy` gives an exception that shares its fields with the original.
        error = type(self).__new__(type(self))
        vars(error).update(vars(self))
        EdgePatchError.__init__(error, cause or self.cause, self.remedy if remedy is None else remedy)
        return error

    def respelled(self: ErrorT, spell: Callable[[str], str]) -> ErrorT:
        """For where its options go by other names, as the keys of a study file do."""
        parts = [self.cause, self.remedy]
        for flag in self.options:
            parts = [re.sub(rf"(?<!\S){re.escape(flag)}(?![\w-])", spell(flag), part) for part in parts]
        return self.restated(*parts)


class InputError(EdgePatchError):
    """Bad input or a missing prerequisite."""

    exit_code = 2


class OtherResultsError(InputError):
    """An output holds work that was done with other inputs."""

    options = ("--overwrite",)


class BrokenBuildError(EdgePatchError):
    """A model or build computes something that cannot be trusted."""


class RuntimeFailedError(EdgePatchError):
    """The runtime raised an error, crashed or was killed."""


def error_to_json(error: EdgePatchError) -> dict[str, Any]:
    """Earlier releases send and read only `error` and `exit_code`."""
    fields = {"cause": error.cause, "remedy": error.remedy, "options": list(error.options)}
    return {"error": str(error), "exit_code": error.exit_code, "type": type(error).__name__, **fields}


def error_from_json(fields: dict[str, Any]) -> EdgePatchError:
    kinds = {kind.__name__: kind for kind in (OtherResultsError, BrokenBuildError, RuntimeFailedError)}
    general = InputError if fields["exit_code"] == InputError.exit_code else EdgePatchError
    kind = kinds.get(fields.get("type", ""), general)
    cause = fields.get("cause", fields["error"])
    return kind(cause, fields.get("remedy", ""), option=fields.get("options", ()))


def has_extra(extra: str) -> bool:
    return not _missing_modules(extra)


def _missing_modules(extra: str) -> list[str]:
    return [module for module in _MODULES_OF_EXTRA[extra] if find_spec(module) is None]


def require_extra(extra: str, purpose: str) -> None:
    if missing := _missing_modules(extra):
        raise InputError(
            f"{purpose} needs the '{extra}' extra, edgepatch[{extra}] (missing: {', '.join(missing)}).",
            f'In the EdgePatch checkout, run: pip install ".[{extra}]"',
        )


def unknown_name(
    what: str, given: str, known: Iterable[str], otherwise: str = "", where: str = ""
) -> InputError:
    names = list(known)
    close = difflib.get_close_matches(given.lower(), names, n=1)
    guess = f"Did you mean '{close[0]}'? " if close else ""
    return InputError(
        f"Unknown {what} '{given}'{where}.", f"{guess}Choose from {', '.join(names)}{otherwise}."
    )


def first_line(error: BaseException) -> str:
    """A library's exception, cut down to fit inside one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0][:400].rstrip(". ") if lines else type(error).__name__
