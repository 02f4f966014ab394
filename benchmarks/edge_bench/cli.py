"""edge-bench"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from edge_bench.audit.cli import audit
from edge_bench.data.cli import app as data
from edge_bench.gate.cli import gate
from edge_bench.harden.cli import harden
from edge_bench.judge.cli import judge
from edge_bench.printing.cli import print_command
from edge_bench.report.cli import report
from edge_bench.study.cli import study
from edge_runner import shell

app = shell.new_app()


@app.callback(no_args_is_help=True)
def bench(version: shell.VersionOption = False) -> None:
    """Everything around edge-train, edge-export and edge-run."""


@app.command()
def demo(
    out: Annotated[Path | None, typer.Option(help="Folder for the results.  [default: in the store]")] = None,
    overwrite: shell.OverwriteOption = False,
    as_json: shell.JsonOption = False,
) -> None:
    """Export DETR to FP32 and INT8, and show people in sample photographs vanishing from both.

    edge-run --help explains the terms of its results.
    """
    from edge_bench.demo import run_demo
    from edge_runner.report import print_summary

    shell.start_command()
    raise typer.Exit(print_summary(run_demo(out=out, overwrite=overwrite), as_json))


@app.command()
@shell.with_run_options
def pack(
    invocation: typer.Context,
    model: shell.ModelOption,
    out: Annotated[Path, typer.Option(help="The bundle's file, such as orin.zip.")],
    device: Annotated[str, typer.Option(help="The device that will run it, such as jetson-orin.")] = "auto",
    runtime: shell.RuntimeOption = None,
    *,
    overwrite: shell.OverwriteOption = False,
    as_json: shell.JsonOption = False,
    **_: object,
) -> None:
    """Put builds, patches, images, labels and checksums in one file, for `edge-run BUNDLE` on a board."""
    from edge_bench.pack import pack_bundle
    from edge_runner.core import print_result

    shell.start_command()
    packed = pack_bundle(**shell.given_options(invocation, "as_json"))
    content = f"{', '.join(packed['builds'])}; {len(packed['patches'])} patch(es); {packed['images']} images"
    lines = (
        f"Packed {packed['model']} ({content}) for --device {packed['device']}, {packed['size_mb']} MiB.",
        f"Copy it to the board and run: edge-run {shlex.quote(Path(packed['path']).name)}",
        f"Bundle: {packed['path']}",
    )
    print_result(packed, as_json, "\n".join(lines))


app.command()(audit)
app.command()(harden)
app.add_typer(data, name="data")
app.command()(study)
app.command()(report)
app.command()(gate)
app.command()(judge)
app.command("print")(print_command)


def main() -> None:
    shell.run_app(app)
