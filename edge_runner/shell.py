"""What the four commands share: options, and errors without a traceback. Keep its imports light."""

import sys
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from edge_runner.errors import EdgePatchError, InputError


class ResizeChoice(str, Enum):
    stretch = "stretch"
    letterbox = "letterbox"


ModelOption = Annotated[
    str,
    typer.Option(
        metavar="NAME|PATH", help="A catalogue name, a .onnx or .gguf file, or a checkpoint or build folder."
    ),
]
DataOption = Annotated[list[Path] | None, typer.Option(help="A COCO, VOC, YOLO or CSV dataset. May repeat.")]
LimitOption = Annotated[int | None, typer.Option(help="At most this many images from each dataset.")]
ExcludeOption = Annotated[Path | None, typer.Option(help="A text file of images to leave out, one a line.")]
PersonClassOption = Annotated[
    str | None,
    typer.Option(help="The person's class name or number, where labels or model name no 'person'."),
]
SizeOption = Annotated[
    int | None, typer.Option(help="Input size in pixels, where the model allows a choice.")
]
PromptOption = Annotated[str | None, typer.Option(help="Replaces the model's own prompt.")]
ResizeOption = Annotated[ResizeChoice, typer.Option(help="How an image becomes the square frame.")]
ScaleOption = Annotated[
    float | None, typer.Option(help="Patch side as a share of the person's shorter side.  [default: 0.5]")
]
PullOption = Annotated[bool, typer.Option("--pull", help="Download published GGUF files; do not convert.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace what --out already holds.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result alone on stdout, as JSON.")]


def new_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def start_command() -> None:
    from edge_runner.console import show_notices

    show_notices()


def run_app(app: typer.Typer) -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    try:
        app()
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        _exit_with(
            InputError(f"{error.strerror or error}{place}. Check the path, its permissions and free space.")
        )
    except EdgePatchError as error:
        _exit_with(error)


def _exit_with(error: EdgePatchError) -> None:
    from edge_runner.console import log

    start_command()
    log.error("%s", error)
    sys.exit(error.exit_code)
