"""edge-bench"""

from pathlib import Path
from typing import Annotated

import typer

from edge_runner import shell

app = shell.new_app()


@app.callback(no_args_is_help=True)
def bench() -> None:
    """Everything around edge-train, edge-export and edge-run."""


@app.command()
def demo(
    out: Annotated[Path | None, typer.Option(help="Folder for the results.  [default: in the store]")] = None,
    overwrite: shell.OverwriteOption = False,
    as_json: shell.JsonOption = False,
) -> None:
    """Export DETR to FP32 and INT8, and measure both under a ready patch on sample photographs."""
    from edge_bench.demo import run_demo
    from edge_runner.report.terminal import print_summary

    shell.start_command()
    raise typer.Exit(print_summary(run_demo(out=out, overwrite=overwrite), as_json))


def main() -> None:
    shell.run_app(app)
