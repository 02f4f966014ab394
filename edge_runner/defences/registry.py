"""Opens a defence by its name, be it built in or installed by another package."""

from collections.abc import Callable, Iterable
from functools import cache

import numpy as np

from edge_runner.core.errors import InputError, RuntimeFailedError, first_line, unknown_name
from edge_runner.core.images import Pixels
from edge_runner.core.plugins import DEFENCES, load_plugin, plugin_names
from edge_runner.defences.base import Defence, Defended
from edge_runner.defences.filters import Blur, Crop, Jpeg
from edge_runner.defences.guard import GUARD, Guard, is_guard, open_guard
from edge_runner.defences.smoothing import LocalGradientSmoothing

BUILT_IN: dict[str, Callable[[str | None], Defence]] = {
    "jpeg": Jpeg,
    "blur": Blur,
    "crop": Crop,
    "lgs": LocalGradientSmoothing,
}


def open_defence(name: str) -> Defence:
    """A built-in or an installed one, with an optional setting as in `jpeg:50`.

    Cheap: a defence that needs a model loads it on first use.
    """
    given, _, setting = (part.strip() for part in name.partition(":"))
    # A guard's file may change under its name.
    return open_guard(setting) if is_guard(given) else _open(given, setting)


def guards_among(names: Iterable[str]) -> list[Guard]:
    return [defence for defence in map(open_defence, filter(is_guard, names)) if isinstance(defence, Guard)]


@cache
def _open(given: str, setting: str) -> Defence:
    if given.lower() in BUILT_IN:
        return BUILT_IN[given.lower()](setting or None)
    installed = plugin_names(DEFENCES)
    found = next((kind for kind in (given, given.lower()) if kind in installed), None)
    if found is None:
        raise unknown_name("defence", given, [*BUILT_IN, GUARD, *installed])
    defence = load_plugin(DEFENCES, found)(setting or None)
    if not isinstance(defence, Defence) or not getattr(defence, "name", None):
        raise InputError(f"The entry point '{found}' in {DEFENCES} must give a Defence that has a name.")
    return _Installed(defence)


class _Installed(Defence):
    """Holds another package's defence to the contract: a wrong result would pass for a robust model."""

    def __init__(self, inner: Defence) -> None:
        self.name, self._inner = inner.name, inner

    def apply(self, pixels: Pixels, random: np.random.Generator) -> Defended:
        try:
            result, window = self._inner.apply(pixels.copy(), random)
            x1, y1, x2, y2 = map(float, window)
        except InputError:
            raise
        except Exception as error:
            raise RuntimeFailedError(f"The defence {self.name} failed ({first_line(error)}).") from error
        is_image = (
            isinstance(result, np.ndarray) and result.shape == pixels.shape and result.dtype == np.uint8
        )
        if not (is_image and x1 < x2 and y1 < y2):
            raise InputError(
                f"The defence {self.name} must return uint8 pixels of the shape it was given, "
                f"{pixels.shape}, and a window (x1, y1, x2, y2) that is not empty. Correct its `apply`."
            )
        return Defended(result, (x1, y1, x2, y2))
