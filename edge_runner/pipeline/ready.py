"""The patches that come with the package, so that any model meets a real attack without training."""

from collections.abc import Sequence
from pathlib import Path

from edge_runner.core.arguments import as_list
from edge_runner.core.files import PathLike

READY = "ready"


def ready_patches() -> list[Path]:
    return sorted(Path(__file__).with_name("ready_patches").glob("*.png"))


def with_ready_patches(given: PathLike | Sequence[PathLike]) -> list[PathLike]:
    """The word `ready` stands for all of them, unless a file has that name."""
    is_word = not Path(READY).is_file()
    return [
        path
        for each in as_list(given)
        for path in (ready_patches() if is_word and str(each) == READY else [each])
    ]
