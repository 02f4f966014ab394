"""The settings of the measuring protocol, split by whether they change what the model sees."""

from typing import Annotated, Literal

from pydantic import Field

from edge_runner.core.identity import Data, Settings
from edge_runner.core.stored import Since

Camera = Literal["none", "mild", "harsh"]
Condition = Literal["clean", "gray", "noise", "patch"]
Resize = Literal["stretch", "letterbox", "letterbox-top-left"]
Split = Literal["val", "train", "all"]
Targets = Literal["single", "largest", "all"]
ModelTask = Literal["boxes", "presence"]

PATCH_SIDE = 160
GRAY_LEVEL = 128
LETTERBOX_PAD = 114
MAX_ROTATION_DEGREES = 20.0
BRIGHTNESS_RANGE = (0.9, 1.1)
SUBSTITUTION_IOU = 0.5

# What a record keeps of a detector's output, and so the lowest γ that can be scored.
SCORE_FLOOR = 0.001
MAX_BOXES = 20
# A decoy's boxes can outrank the person's own, so confident boxes are kept beyond the best 20.
CROWDED_SCORE = 0.1
MAX_CROWDED_BOXES = 300


class Staging(Settings):
    """How frames are made. A change needs new inference."""

    frozen_keys = ("resize", "scale", "eot", "seed")

    resize: Resize = "stretch"
    scale: float = Field(0.5, gt=0, le=1)
    eot: bool = False
    seed: int = Field(0, ge=0)
    camera: Annotated[Camera, Since(4)] = "none"


class Thresholds(Data):
    """How records are scored. A change needs no inference."""

    tau: float = Field(0.5, gt=0, le=1)
    gamma: float | None = Field(None, ge=SCORE_FLOOR, le=1)
    """None leaves each model its own."""
