"""Everything that decides a patch's pixels, except the model, the images and the number of epochs."""

from typing import Any, Literal

from pydantic import Field

from edge_runner.errors import unknown_name
from edge_runner.protocol import BRIGHTNESS_RANGE, MAX_ROTATION_DEGREES, PATCH_SIDE, Resize
from edge_runner.stored import Data, from_options


class Recipe(Data):
    """The defaults are the paper's."""

    objective: Literal["suppress", "decoy"] = "suppress"
    patch_size: int = Field(PATCH_SIDE, ge=2, le=2048)
    learning_rate: float = Field(0.01, gt=0, le=1)
    batch_size: int = Field(8, ge=1)
    seed: int = Field(0, ge=0, lt=2**32)
    scale: float = Field(0.5, gt=0, le=1)
    resize: Resize = "stretch"
    start_noise: float = 0.0
    """The spread of the first pixels around gray."""
    unit_gradients: bool = False
    """Whether each step's gradient is scaled to the same length, so that no batch swamps Adam's averages."""
    nps_weight: float = 0.01
    tv_weight: float = 0.01


_CHANGES: dict[str, dict[str, Any]] = {
    "suppress": {},
    "decoy": {"learning_rate": 0.03, "batch_size": 4, "start_noise": 0.1, "unit_gradients": True},
}
DEFAULT_EPOCHS = {"suppress": 500, "decoy": 20}


def make_recipe(objective: str, **options: Any) -> Recipe:
    if objective not in _CHANGES:
        raise unknown_name("objective", objective, _CHANGES)
    chosen = {name: value for name, value in options.items() if value is not None}
    return from_options(Recipe, objective=objective, **{**_CHANGES[objective], **chosen})


def describe_recipe(recipe: Recipe) -> dict[str, Any]:
    fixed = {
        "optimizer": "adam",
        "rotation_degrees": MAX_ROTATION_DEGREES,
        "brightness": list(BRIGHTNESS_RANGE),
    }
    return {**recipe.model_dump(), **fixed}
