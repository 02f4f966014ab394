"""edge-bench report"""

from pathlib import Path
from typing import Annotated

import typer

from edge_runner import shell

RunsArgument = Annotated[
    list[Path],
    typer.Argument(metavar="RUN...", help="A folder that edge-run wrote, or one with such folders below it."),
]


def report(
    runs: RunsArgument,
    out: Annotated[Path | None, typer.Option(help="Folder for the report.  [default: in the store]")] = None,
    overwrite: shell.OverwriteOption = False,
    as_json: shell.JsonOption = False,
) -> None:
    """Merge runs from any hosts and boards into one page, with tables and figures. Runs no model."""
    from edge_bench.report.build import build_report
    from edge_runner.console import log, print_result

    shell.start_command()
    result = build_report(runs, out=out, overwrite=overwrite)
    for caution in result["cautions"]:
        log.warning("%s", caution)
    print_result(result, as_json, "\n".join([*result["findings"], f"Report: {result['page']}"]))
