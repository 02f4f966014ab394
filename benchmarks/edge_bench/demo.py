"""The main job in a few minutes, with nothing but a checkpoint to download."""

from pathlib import Path
from typing import Any

from edge_export.export import export_missing
from edge_runner.api import measure
from edge_runner.core import PathLike, require_extra, store_home
from edge_runner.datasets import write_sample_photographs
from edge_runner.loading import ExportOptions, resolve_source
from edge_runner.models import is_build_folder

MODEL = "detr"
SIZE = 320
PATCHES = {
    objective: Path(__file__).with_name(f"detr-320-{objective}.png") for objective in ("hide", "decoy")
}


def run_demo(*, out: PathLike | None = None, overwrite: bool = False) -> dict[str, Any]:
    """Export DETR to FP32 and INT8, and measure both under patches that hide and draw false boxes.

    Returns what `measure` does.
    """
    require_extra("demo", "The demo")
    source = resolve_source(MODEL, size=SIZE)
    # Apart from the store's builds, so that nobody ships one that was calibrated on sample scenes.
    folders = [store_home() / "demo" / precision for precision in ("fp32", "int8")]
    for folder in folders:
        if not is_build_folder(folder):
            export_missing(source, folder.name, folder, ExportOptions())
    photographs = write_sample_photographs()
    return measure(
        MODEL,
        size=SIZE,
        build=folders,
        patch=list(PATCHES.values()),
        data=photographs,
        split="all",
        out=out,
        overwrite=overwrite,
    )
