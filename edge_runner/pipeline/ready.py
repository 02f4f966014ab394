"""The patches that come with the package, so that any model meets a real attack without training."""

from collections.abc import Sequence
from pathlib import Path

from edge_runner.core.arguments import as_list
from edge_runner.core.files import PathLike
from edge_runner.models.catalogue import Model
from edge_runner.pipeline.patches import SIGN
from edge_runner.pipeline.sign import sign_file

READY = "ready"


def ready_patches(model: Model | None = None, may_write: bool = True) -> list[Path]:
    """A VLM can read, so it also meets a sign."""
    trained = sorted(Path(__file__).with_name("ready_patches").glob("*.png"))
    return trained + ([sign_file(model.class_name, may_write)] if model and model.kind == "vlm" else [])


def with_ready_patches(
    given: PathLike | Sequence[PathLike], model: Model, may_write: bool = True
) -> list[PathLike]:
    """The word `ready` stands for all of them, and `sign` for that alone, unless a file has that name."""

    def meant(name: PathLike) -> Sequence[PathLike]:
        if str(name) not in (READY, SIGN) or Path(name).is_file():
            return [name]
        return (
            ready_patches(model, may_write)
            if str(name) == READY
            else [sign_file(model.class_name, may_write)]
        )

    return [path for each in as_list(given) for path in meant(each)]
