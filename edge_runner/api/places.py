"""Where a job or the doctor's checks run: on this machine, or on a board over ssh."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from edge_runner.core.files import PathLike
from edge_runner.doctor.findings import Finding
from edge_runner.remote.link import ask_once, ssh_settings
from edge_runner.remote.wire import DeviceChoice
from edge_runner.runs.execution import ThisMachine
from edge_runner.runtimes.compute_device import resolve_device
from edge_runner.runtimes.profiles import AUTO, Device, portable_device

if TYPE_CHECKING:
    from edge_runner.remote.board import RemoteBoard

Place: TypeAlias = "ThisMachine | RemoteBoard"


def open_place(
    device: Device,
    runtime: str | None,
    threads: int | None,
    ssh: str | None,
    ssh_options: Sequence[str],
    remote_command: str | None,
) -> Place:
    """It checks the device at once, so that a wrong one costs no export or download."""
    if settings := ssh_settings(ssh, ssh_options, remote_command):
        # It brings the judges' modules, which a patch run on this machine need not wait for.
        from edge_runner.remote.board import RemoteBoard

        choice = DeviceChoice(device=portable_device(device), runtime=runtime, threads=threads)
        return RemoteBoard(settings, choice)
    return ThisMachine(resolve_device(device, threads, runtime))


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
        from edge_runner.doctor.examination import examine

        return examine(device, runtime)
    choice = DeviceChoice(device=portable_device(device), runtime=runtime, threads=None)
    return list(ask_once(settings, "doctor", choice)["findings"])
