"""Entry points: how runtimes, defences and other plug-ins, ours included, reach the runner."""

from importlib.metadata import EntryPoint, entry_points
from typing import Any

from edge_runner.core.errors import InputError

RUNTIMES = "edgepatch.runtimes"
EXPORTERS = "edgepatch.exporters"
DEFENCES = "edgepatch.defences"
EVALUATORS = "edgepatch.evaluators"
FAMILIES = "edgepatch.families"
HEADS = "edgepatch.heads"


def plugin_names(group: str) -> list[str]:
    return sorted({entry.name for entry in entry_points(group=group)})


def plugin_distribution(group: str, name: str) -> str:
    return getattr(_chosen(group, name).dist, "name", name)


def load_plugin(group: str, name: str) -> Any:
    return _chosen(group, name).load()


def _chosen(group: str, name: str) -> EntryPoint:
    """Another package's entry replaces ours of the same name, wherever the two are installed."""
    if entries := entry_points(group=group, name=name):
        return min(entries, key=lambda entry: getattr(entry.dist, "name", None) == "edgepatch")
    raise InputError(f"No installed package provides '{name}' in {group}.", "Install the package that does.")
