"""edge-export"""

from pathlib import Path
from typing import Annotated

import typer

from edge_runner import shell

app = shell.new_app()


@app.command()
def export(
    invocation: typer.Context,
    model: shell.ModelOption,
    build: Annotated[str, typer.Option(help="fp32, fp16 or int8 for detectors; f16, q4_k_m, ... for VLMs.")],
    data: shell.DataOption = None,
    out: Annotated[Path | None, typer.Option(help="The build's folder.  [default: in the store]")] = None,
    device: Annotated[
        str, typer.Option(help="Where it will run, which picks INT8's layout. It need not be this machine.")
    ] = "cpu",
    size: shell.SizeOption = None,
    prompt: shell.PromptOption = None,
    system_prompt: shell.SystemPromptOption = None,
    resize: shell.ResizeOption = None,
    exclude: shell.ExcludeOption = None,
    person_class: shell.PersonClassOption = None,
    target_class: shell.ClassOption = None,
    targets: shell.TargetsOption = None,
    every: shell.EveryOption = None,
    labels_from: shell.LabelsFromOption = None,
    pull: shell.PullOption = False,
    llama_cpp: Annotated[
        Path | None, typer.Option(help="A llama.cpp checkout, to convert without a network.")
    ] = None,
    overwrite: shell.OverwriteOption = False,
    as_json: shell.JsonOption = False,
    version: shell.VersionOption = False,
) -> None:
    """Make a build of a model and check it against its source.

    INT8 is calibrated on the train split of --data. A broken build is marked so, with exit code 1.
    """
    from edge_export.export import export_build
    from edge_runner.core import print_result

    shell.start_command()
    result = export_build(**shell.given_options(invocation, "as_json"))
    parity = result["parity"]
    checked = f"Parity: {parity['verdict']}; {parity['reason']}."
    print_result(result, as_json, f"{checked}\nBuild: {result['folder']}")


def main() -> None:
    shell.run_app(app)
