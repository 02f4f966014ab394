"""The commands that would change a Jetson's settings. EdgePatch prints them and never runs them."""

from edge_devices.board import is_jetson
from edge_devices.clocks import clocks_are_pinned
from edge_devices.page_pool import SWITCH_OFF, unseen_pool_mb
from edge_devices.power_modes import fastest_mode, present_mode


def mode_advice() -> str | None:
    present, fastest = present_mode(), fastest_mode()
    if present is None or fastest is None or present.name == fastest.name:
        return None
    return (
        f"The board is in power mode {present.name}. Measure in the mode that you will ship; for the "
        f"fastest, {fastest.name}, run `sudo nvpmodel -m {fastest.id}` and reboot if it asks."
    )


def clock_advice() -> str | None:
    if not is_jetson() or clocks_are_pinned() is not False:
        return None
    return "The clocks fall whenever the board waits. For steadier latency, run `sudo jetson_clocks`."


def memory_advice() -> str | None:
    if not (megabytes := unseen_pool_mb()):
        return None
    return (
        f"The GPU's driver holds on to freed memory, so the memory figure may be off by up to "
        f"{megabytes:,.0f} MiB. To stop that until the next boot, run `{SWITCH_OFF}`."
    )


def settings_advice() -> list[str]:
    return [text for text in (mode_advice(), clock_advice(), memory_advice()) if text] if is_jetson() else []
