"""edge-bench data"""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from edge_bench.data.catalogue import SOURCES
from edge_runner import shell

app = shell.new_app()

_Out = Annotated[
    Path | None, typer.Option(help="The folder that holds a folder for each dataset.  [default: the store's]")
]
_Copy = Annotated[Path | None, typer.Option("--from", help="The folder of your download.")]


@app.callback(invoke_without_command=True)
def data(context: typer.Context, out: _Out = None, as_json: shell.JsonOption = False) -> None:
    """Get the paper's datasets, or review one. With no command, list what is present."""
    from edge_bench.data.receipts import data_folder, list_datasets
    from edge_runner.core import InputError, print_result

    shell.start_command()
    if context.invoked_subcommand is None:
        listed = list_datasets(out)
        width = 2 + max(len(each["name"]) for each in listed)
        lines = [f"{each['name']:<{width}}{each['title'] or '':<28}{_state(each)}" for each in listed]
        print_result(listed, as_json, "\n".join([f"Datasets in {data_folder(out)}", *lines]))
    elif out or as_json:
        raise InputError(f"Put --out and --json after '{context.invoked_subcommand}'.")


def _add_download(command: str, names: list[str]) -> None:
    size = sum(archive.size for name in names for archive in SOURCES[name].archives)
    titles = " and ".join(SOURCES[name].title for name in names)

    @app.command(command, help=f"Download {titles} ({size / 1e9:.1f} GB).")
    def download(
        mirror: Annotated[
            str | None, typer.Option(metavar="URL", help="Another host of the official archives.")
        ] = None,
        source: Annotated[
            Path | None, typer.Option("--from", help="Take the official archives from this folder.")
        ] = None,
        out: _Out = None,
        overwrite: shell.OverwriteOption = False,
        as_json: shell.JsonOption = False,
    ) -> None:
        _get(names, as_json, source=source, mirror=mirror, out=out, overwrite=overwrite)


for _name in ("coco", "voc2007", "voc2012"):
    _add_download(_name, [_name])
_add_download("voc", ["voc2007", "voc2012"])


@app.command()
def advt_shirt(
    source: _Copy = None,
    out: _Out = None,
    overwrite: shell.OverwriteOption = False,
    as_json: shell.JsonOption = False,
) -> None:
    """Explain how to get AdvT-Shirt-1K, or take in your copy."""
    _get(["advt-shirt"], as_json, source=source, out=out, overwrite=overwrite)


@app.command()
def waymo(
    source: _Copy = None,
    every: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Keep a camera's frames this far apart.  [default: keep all]"),
    ] = None,
    out: _Out = None,
    overwrite: shell.OverwriteOption = False,
    as_json: shell.JsonOption = False,
) -> None:
    """Explain how to get Waymo v2, or take in your copy."""
    _get(["waymo"], as_json, source=source, every=every, out=out, overwrite=overwrite)


@app.command()
def sheet(
    context: typer.Context,
    datasets: Annotated[
        list[Path] | None, typer.Argument(help="Paths, or names in the store.  [default: all in the store]")
    ] = None,
    out: Annotated[Path, typer.Option(help="The page to write.")] = Path("contact-sheet.html"),
    exclude: Annotated[Path | None, typer.Option(help="An earlier list, whose images start ticked.")] = None,
    limit: shell.LimitOption = None,
    person_class: shell.PersonClassOption = None,
    target_class: shell.ClassOption = None,
    targets: shell.TargetsOption = None,
    overwrite: shell.OverwriteOption = False,
    as_json: shell.JsonOption = False,
) -> None:
    """Make a page on which to tick images with unlabelled people."""
    from edge_bench.data.sheet import contact_sheet
    from edge_runner.core import print_result

    made = contact_sheet(datasets or (), **shell.given_options(context, "datasets", "as_json"))
    text = (
        f"Wrote {made['file']} with {made['images']} images. Open it, tick those with an unlabelled person, "
        "save the list, and give that to --exclude."
    )
    print_result(made, as_json, text)


def _get(names: list[str], as_json: bool, **options: Any) -> None:
    from edge_bench.data.get import get_dataset
    from edge_bench.data.receipts import data_folder, describe
    from edge_runner.core import print_result

    instructions = SOURCES[names[0]].instructions
    if instructions and options["source"] is None and options.get("every") is None:
        found = describe(data_folder(options["out"]) / names[0])
        now = _report(found) if found["state"] == "present" else f"{names[0]}: {_state(found)}."
        print_result([found | {"instructions": instructions}], as_json, f"{now}\n\n{instructions}")
        return
    datasets = [get_dataset(name, **options) for name in names]
    print_result(datasets, as_json, "\n".join(map(_report, datasets)))


def _state(dataset: dict[str, Any]) -> str:
    size = dataset["download_bytes"]
    return {
        "present": f"present, {dataset['usable']} usable images",
        "your own": "present, your own copy",
        "unfinished": "unfinished; repeat its command to go on",
        "absent": f"absent; a download of {size / 1e9:.1f} GB"
        if size
        else "absent; you download it yourself",
    }[dataset["state"]]


def _report(dataset: dict[str, Any]) -> str:
    # No patch is trained on Waymo, so all of it is held out.
    split = " --split all" if dataset["name"] == "waymo" else ""
    return "\n".join(
        [
            f"{dataset['name']}: {dataset['usable']} of {dataset['images']} images are usable.",
            *(f"  dropped {count} {reason}" for reason, count in dataset["dropped"].items()),
            f"  Measure on it with --data {shlex.quote(dataset['folder'])}{split}",
        ]
    )
