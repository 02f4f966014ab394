"""Defences: what is done to an image before the model sees it."""

from typing import TYPE_CHECKING

from edge_runner.startup import lazy_exports

if TYPE_CHECKING:
    from .base import Defence, Defended, box_in_window, number_setting, whole
    from .filters import Blur, Crop
    from .guard import ALARM, GUARD_FILE, MASK, Guard, is_guard
    from .registry import BUILT_IN, guards_among, open_defence
    from .smoothing import LUMA, SMALLEST_RANGE, LocalGradientSmoothing, busy_pixels
else:
    __getattr__ = lazy_exports(__name__)

__all__ = ["Defence", "Defended", "whole"]
