"""The checkout, made importable without installing it."""

import sys
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

CHECKOUT = Path(__file__).resolve().parents[2]
SOURCE_FOLDERS = [CHECKOUT / name for name in ("", "devices", "export", "benchmarks", "benchmarks/speed")]


def read_project() -> Any:
    return tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def write_entry_points(site: Path) -> None:
    """The runner finds its runtimes through them."""
    project = read_project()
    name, version = project["name"], project["version"]
    folder = site / f"{name}-{version}.dist-info"
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    lines = []
    for group, entries in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{key} = {target}" for key, target in entries.items())]
    (folder / "entry_points.txt").write_text("\n".join(lines))
