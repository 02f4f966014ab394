"""Where a runtime computes: a device profile, checked against the machine."""

from dataclasses import dataclass

from edge_devices.machine import board_model, board_socs, describe_machine, usable_cores
from edge_devices.profile import Profile, builtin_profiles
from edge_runner.errors import InputError, unknown_name


@dataclass(frozen=True)
class Target:
    profile: Profile
    threads: int


def resolve_target(device: str, threads: int | None = None) -> Target:
    profile = find_profile(device)
    if threads is not None and not 1 <= threads <= 1024:
        raise InputError(f"--threads {threads} is not allowed. Choose from 1 to 1024.")
    if not is_this_machine(profile):
        raise InputError(
            f"--device {profile.name} needs {profile.description}, but this machine is {this_machine()}. "
            "Run the command on the board, or pass --device cpu to measure here. --dry-run shows the plan "
            "on any machine."
        )
    return Target(profile, threads or usable_cores())


def find_profile(device: str) -> Profile:
    profiles = builtin_profiles()
    if device.lower() not in profiles:
        raise unknown_name("device", device, profiles)
    return profiles[device.lower()]


def is_this_machine(profile: Profile) -> bool:
    return profile.soc is None or profile.soc in board_socs()


def this_machine() -> str:
    found = describe_machine()
    return board_model() or f"{found['architecture']} {found['system']} with {found['processor']}, no Jetson"
