"""Entry points: the door through which runtimes and exporters, ours included, reach the runner."""

from importlib.metadata import entry_points
from typing import Any

from edge_runner.errors import InputError

RUNTIMES = "edgepatch.runtimes"
EXPORTERS = "edgepatch.exporters"


def load_plugin(group: str, name: str) -> Any:
    for entry in entry_points(group=group, name=name):
        return entry.load()
    raise InputError(f"No installed package provides '{name}' in {group}. Install the package that does.")
