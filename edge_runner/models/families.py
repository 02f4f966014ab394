"""Families of detectors that other packages add."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, ValidationError

from edge_runner.core.classes import ClassChoice, model_class
from edge_runner.core.errors import InputError, first_line
from edge_runner.core.files import file_sha256, fingerprint
from edge_runner.core.identity import Data
from edge_runner.core.plugins import FAMILIES, load_plugin, plugin_names
from edge_runner.core.stored import describe_invalid
from edge_runner.models.catalogue import CLOSED_SET_THRESHOLD, MAX_SIZE, MIN_SIZE, PLUGIN_PREFIX, Model
from edge_runner.models.layouts import Head, LayoutName


class DetectorFamily(Data):
    """What an entry point in `edgepatch.families` refers to. Users choose it as `--model WEIGHTS:NAME`."""

    model_config = ConfigDict(extra="forbid")

    load: Callable[[Path], Any]
    """Makes a PyTorch module from a weights file. The module takes RGB frames (batch, 3, height, width) from
    0 to 1, and returns a tensor or a tuple of them."""
    layout: LayoutName
    """Of those outputs, whose scores run from 0 to 1."""
    classes: Sequence[str] = ()
    """Without names, class 0 is the person unless `--person-class` gives another."""
    size: int = Field(ge=MIN_SIZE, le=MAX_SIZE)
    size_step: int = Field(default=0, ge=0)
    """`--size` must be a multiple of it; 0 where the size is fixed."""
    threshold: float = Field(default=CLOSED_SET_THRESHOLD, gt=0, le=1)
    revision: int = 1
    """Raise it whenever the same weights come to give other outputs, so that no stored work is reused."""

    @property
    def head(self) -> Head:
        return Head(layout=self.layout, classes=len(self.classes) or None)


def plugin_model(weights: Path, name: str, choice: ClassChoice) -> Model:
    family = load_family(name)
    names = dict(enumerate(family.classes))
    return Model(
        name=weights.stem,
        family=PLUGIN_PREFIX + name,
        own_sha256=fingerprint([file_sha256(weights), name, family.layout, family.revision]),
        **model_class(names, family.head.classes, choice, str(weights)),
        **family.model_dump(include={"size", "size_step", "threshold"}),
    )


def load_family(name: str) -> DetectorFamily:
    if name not in (installed := plugin_names(FAMILIES)):
        raise InputError(
            f"No installed package provides the model family '{name}' (installed: "
            f"{', '.join(installed) or 'none'}).",
            "Install the one that does, or give a build from edge-export, which runs without it.",
        )
    try:
        family = load_plugin(FAMILIES, name)
    except Exception as error:  # Importing another package's code can raise anything.
        cause = describe_invalid(error) if isinstance(error, ValidationError) else first_line(error)
        raise broken_family(name, f"importing it raised {type(error).__name__} ({cause})") from error
    if not isinstance(family, DetectorFamily):
        raise broken_family(name, f"its entry point is a {type(family).__name__}, not a DetectorFamily")
    return family


def broken_family(name: str, fault: str) -> InputError:
    return InputError(f"The model family '{name}' is broken: {fault}.", "Correct or upgrade its package.")
