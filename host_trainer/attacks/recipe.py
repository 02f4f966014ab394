"""Everything that decides a patch's pixels, except the model and the images. This loads no torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from edge_runner.core import (
    BRIGHTNESS_RANGE,
    MAX_ROTATION_DEGREES,
    PATCH_SIDE,
    SCORE_FLOOR,
    Camera,
    InputError,
    Resize,
    Settings,
    from_options,
    unknown_name,
)
from edge_runner.defences import open_defence

PAPER, FAST, SEARCH = "paper", "fast", "search"
RECIPES = (PAPER, FAST)
DEFAULT_EPOCHS = {"suppress": 500, "decoy": 20, "hide": 500}
FAST_PASSES = 2000
"""For each victim."""
SEARCH_QUERIES = 20_000
RATE_FROM_A_GOOD_START = 0.04
"""The fast recipe's full rate would wipe out a start that works already."""
_HIDE_ROTATION_DEGREES = 5.0
# Finer detail is lost on most targets, and only adds noise to the steps.
_HIDE_PATCH_SIDE = 80


class Recipe(Settings):
    """The defaults are the paper's."""

    frozen_keys = (
        *("name", "objective", "patch_size", "learning_rate", "batch_size", "seed", "scale", "resize"),
        *("start_noise", "unit_gradients", "nps_weight", "tv_weight", "defences"),
    )
    name: str = PAPER
    objective: Literal["suppress", "decoy", "hide"] = "suppress"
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
    defences: list[str] = []
    """Each image passes through one of them."""
    camera: Camera = "none"
    gamma: float | None = Field(None, ge=SCORE_FLOOR, le=1)
    """None leaves each model its own."""
    start_sha256: str | None = None
    """Of the patch that the user gave in place of gray."""

    @property
    def is_fast(self) -> bool:
        return self.name == FAST

    @property
    def rotation_degrees(self) -> float:
        """Without a camera, `hide` is scored upright, and turning it further only weakens it."""
        return _HIDE_ROTATION_DEGREES if self.objective == "hide" else MAX_ROTATION_DEGREES

    def identity(self) -> dict[str, Any]:
        """What checkpoints and study cells are recognised by. The paper's recipe adds no key to it."""
        added = {"recipe": self.name != PAPER and self.name, "defences": self.defences}
        return self.model_dump(exclude={"name", "defences"}) | {k: v for k, v in added.items() if v}


_FAST = {"learning_rate": 0.1, "batch_size": 1, "start_noise": 0.1, "unit_gradients": True}
# One image a step leaves a GPU waiting for the host. The same rate suits both batches.
_FAST_ON_GPU = {**_FAST, "batch_size": 8}
_CHANGES: dict[str, dict[str, Any]] = {
    "suppress": {},
    "decoy": {"learning_rate": 0.03, "batch_size": 4, "start_noise": 0.1, "unit_gradients": True},
    "hide": {},
}


def make_recipe(
    objective: str,
    name: str | None = None,
    defences: Sequence[str] = (),
    *,
    on_gpu: bool = False,
    **options: Any,
) -> Recipe:
    if objective not in _CHANGES:
        raise unknown_name("objective", objective, _CHANGES)
    name = name or (FAST if objective == "hide" else PAPER)
    if name not in RECIPES:
        raise unknown_name("recipe", name, RECIPES)
    chosen = {key: value for key, value in options.items() if value is not None}
    fast = _FAST_ON_GPU if on_gpu else _FAST
    if "start_sha256" in chosen:
        fast = {**fast, "learning_rate": RATE_FROM_A_GOOD_START}
    settings = {**(fast if name == FAST else _CHANGES[objective]), **chosen}
    if objective == "hide":
        settings.setdefault("patch_size", _HIDE_PATCH_SIDE)
    spelled_out = sorted({open_defence(defence).name for defence in defences})
    return from_options(Recipe, name=name, objective=objective, defences=spelled_out, **settings)


def search_recipe(objective: str, defences: Sequence[str] = (), **options: Any) -> Recipe:
    """Of its fields, the search reads those that say how a frame is staged and graded."""
    return make_recipe(objective, FAST, defences, **options).model_copy(update={"name": SEARCH})


def describe_recipe(recipe: Recipe) -> dict[str, Any]:
    if recipe.name == SEARCH:
        staging = {"scale", "resize", "camera", "gamma"}
        return recipe.model_dump(include={"name", "objective", "patch_size", "seed", *staging})
    fixed = {
        "optimizer": "pyramid adam, averaged" if recipe.is_fast else "adam",
        "rotation_degrees": recipe.rotation_degrees,
        "brightness": list(BRIGHTNESS_RANGE),
    }
    if recipe.camera != "none":
        del fixed["rotation_degrees"], fixed["brightness"]
    return {**recipe.model_dump(exclude={"defences"}), **fixed}


@dataclass(frozen=True)
class Budget:
    """How long training is, resumed steps included. No step depends on it, so a patch can go further."""

    unit: Literal["epochs", "passes", "queries"]
    """An image pass is one image through one victim, forward and back. A query goes only forward."""
    amount: int

    def __post_init__(self) -> None:
        if self.amount < 1:
            raise InputError(f"--{self.unit} {self.amount} is not allowed. Give 1 or more.")

    def steps(self, images: int, batch_size: int, victims: int = 1) -> int:
        epochs, rest = (self.amount, 0) if self.unit == "epochs" else divmod(self.amount // victims, images)
        steps = epochs * math.ceil(images / batch_size) + rest // batch_size
        if not steps:
            least = min(images, batch_size) * victims
            raise InputError(f"--passes {self.amount} is less than one step. Give {least} or more.")
        return steps


def make_budget(
    recipe: Recipe, epochs: int | None, passes: int | None, victims: int = 1, *, has_gpu_batch: bool = False
) -> Budget:
    if epochs is not None and passes is not None:
        raise InputError("--epochs and --passes both set the length of training. Give one of them.")
    if epochs is not None:
        return Budget("epochs", epochs)
    if passes is not None or recipe.is_fast:
        # The larger batch makes less of each pass, and a weaker attack would look like a sturdier model.
        usual = FAST_PASSES * victims * (2 if has_gpu_batch else 1)
        return Budget("passes", usual if passes is None else passes)
    return Budget("epochs", DEFAULT_EPOCHS[recipe.objective])
