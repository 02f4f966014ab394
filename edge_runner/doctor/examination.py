"""Runs every check, on this machine or on a board."""

from collections.abc import Sequence
from contextlib import closing

from edge_runner.doctor.board import check_board
from edge_runner.doctor.findings import Finding, finding
from edge_runner.doctor.runtimes import check_runtimes
from edge_runner.files import PathLike
from edge_runner.profiles import AUTO, Device, portable_device
from edge_runner.remote.link import Link, LinkLostError, ssh_settings
from edge_runner.remote.wire import TargetChoice
from edge_runner.targets import resolve_target, this_machine
from edge_runner.versions import tool_versions


def check_device(
    device: PathLike = AUTO,
    *,
    runtime: str | None = None,
    ssh: str | None = None,
    ssh_options: Sequence[str] = (),
    remote_command: str | None = None,
) -> list[Finding]:
    """The findings of `edge-run --doctor`: each has its `check`, `status`, `detail` and `fix`.

    `status` is "ok", "note", "fault" for a missing prerequisite, or "failed" for a self-test.
    """
    if (settings := ssh_settings(ssh, ssh_options, remote_command)) is None:
        return examine(device, runtime)
    choice = TargetChoice(device=portable_device(device), runtime=runtime, threads=None)
    try:
        with closing(Link(settings)) as link:
            return list(link.ask("doctor", choice.model_dump_json().encode())[0]["findings"])
    except LinkLostError as error:
        raise settings.unreachable(error) from error


def examine(device: Device, runtime: str | None) -> list[Finding]:
    target = resolve_target(device, runtime=runtime)
    versions = ", ".join(f"{name} {version}" for name, version in tool_versions("numpy").items())
    machine = finding("Machine", "ok", f"{this_machine()}; profile {target.profile.name}; {versions}")
    return [machine, *check_board(target.profile), *check_runtimes(target)]
