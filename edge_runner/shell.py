"""What the four commands share: options, and errors without a traceback. Keep its imports light."""

import sys
from collections.abc import Callable
from enum import Enum
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from edge_runner.core.errors import EdgePatchError, InputError, first_line


class ResizeChoice(str, Enum):
    stretch = "stretch"
    letterbox = "letterbox"
    letterbox_top_left = "letterbox-top-left"


class TargetsChoice(str, Enum):
    single = "single"
    largest = "largest"
    all = "all"


class CameraChoice(str, Enum):
    none = "none"
    mild = "mild"
    harsh = "harsh"


class TaskChoice(str, Enum):
    boxes = "boxes"
    presence = "presence"


class SplitChoice(str, Enum):
    val = "val"
    train = "train"
    all = "all"


_MODEL = Option(
    metavar="NAME|PATH",
    help="A catalogue name, a .onnx, .toml, .pt, .engine or .gguf file, FILE.py:FUNCTION, or a checkpoint "
    "or build folder.",
)
ModelOption = Annotated[str, _MODEL]
OptionalModelOption = Annotated[str | None, _MODEL]
RuntimeOption = Annotated[
    str | None,
    Option(help="On a GPU: tensorrt, onnxruntime-cuda or onnxruntime-tensorrt.  [default: the device's]"),
]
ContextOption = Annotated[int | None, Option(help="A VLM's context in tokens.  [default: 2048]")]
ProjectorOption = Annotated[
    Path | None, Option(help="The image encoder's mmproj file, where --model is a .gguf file.")
]
TAU_HELP = "τ: how well a box must fit a person, as their shared area over their joint area (IoU)."
GAMMA_HELP = "γ: the score that a detector's box, or a VLM's Yes, needs to count."
DATA_HELP = "A COCO, VOC, YOLO, CSV or MOT dataset, a folder of photographs, or a video. May repeat."
DataOption = Annotated[list[Path] | None, Option(help=DATA_HELP)]
LimitOption = Annotated[int | None, Option(help="At most this many images from each dataset.")]
ExcludeOption = Annotated[Path | None, Option(help="A text file of images to leave out, one a line.")]
PersonClassOption = Annotated[
    str | None,
    Option(
        help=(
            "The person's class, where labels or model name no 'person': a name, a number, or both, as in "
            "guard=0."
        )
    ),
]
ClassOption = Annotated[
    str | None,
    Option(
        "--class",
        metavar="NAME|N",
        help="The class to measure: its name, the model's number for it, or both, as in vehicle=2.  "
        "[default: person]",
    ),
]
TARGETS_HELP = (
    "Who wears the patch: the object in images that have a single one, the largest in every image, or all."
)
TargetsOption = Annotated[
    TargetsChoice | None, Option(help=f"{TARGETS_HELP}  [default: single; for video: all]")
]
AllTargetsOption = Annotated[TargetsChoice | None, Option(help=f"{TARGETS_HELP}  [default: all]")]
SplitLimitOption = Annotated[
    int | None, Option(help="At most this many training and held-out images from each dataset.")
]
MeasuringDeviceOption = Annotated[
    str | None, Option(help="Where builds are measured, as in edge-run.  [default: cpu; --ssh: auto]")
]
BuildOption = Annotated[
    list[str] | None,
    Option(
        help="The model's form and precision: torch; fp32, fp16 or int8; for vision-language models "
        "(VLMs) f16, q8_0, q4_k_m, ...; or ./FOLDER. May repeat."
    ),
]
EveryOption = Annotated[
    float | None, Option(metavar="SECONDS", help="Take a video's frames this far apart.  [default: all]")
]
LabelsFromOption = Annotated[
    str | None, Option(metavar="MODEL", help="Labels the data that has no labels.  [default: --model]")
]
SizeOption = Annotated[
    str | None,
    Option(metavar="N|WxH", help="Input size in pixels, as 640 or 640x384, where the model allows a choice."),
]
TaskOption = Annotated[
    TaskChoice | None,
    Option(
        help="What a VLM is asked: to write boxes, or whether the class is there at all.  [default: boxes]"
    ),
]
PromptOption = Annotated[str | None, Option(help="Replaces the model's own prompt.")]
SystemPromptOption = Annotated[
    str | None, Option(help="A VLM's system prompt; '' for none.  [default: the model's, mostly none]")
]
ResizeOption = Annotated[
    ResizeChoice | None,
    Option(help="How an image becomes the model's frame.  [default: stretch, or the model's own]"),
]
ScaleOption = Annotated[
    float | None, Option(help="Patch side as a share of the target's shorter side.  [default: 0.5]")
]
CameraOption = Annotated[
    CameraChoice | None,
    Option(help="Simulate what print, cloth, distance and a sensor do to the patch.  [default: none]"),
]
GammaOption = Annotated[float | None, Option(help=f"{GAMMA_HELP}  [default: the model's]")]
SshOption = Annotated[
    str | None, Option(metavar="USER@BOARD", help="Measure there, and bring the results back.")
]
SshOptionsOption = Annotated[
    list[str] | None, Option("--ssh-option", help="For ssh -o, such as Port=2222. May repeat.")
]
RemoteCommandOption = Annotated[str | None, Option(help="The path of edge-run on the board.")]
PullOption = Annotated[bool, Option("--pull", help="Download published GGUF files; do not convert.")]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Replace what --out already holds.")]
JsonOption = Annotated[bool, Option("--json", help="Print the result alone on stdout, as JSON.")]


def _run_options(
    build: BuildOption = None,
    patch: Annotated[
        list[Path] | None,
        Option(
            help="An image that is pasted on each target, 'ready' for those that come with EdgePatch, or "
            "'sign' for printed words. May repeat.  [default: the store's]"
        ),
    ] = None,
    defence: Annotated[
        list[str] | None,
        Option(
            help="Also measure behind guard:FILE, lgs, jpeg, blur, crop or diffusion, as in jpeg:50. May "
            "repeat."
        ),
    ] = None,
    data: DataOption = None,
    pairs: Annotated[
        Path | None,
        Option(help="A dataset of photographs, in pairs with the gray sheet and the patch."),
    ] = None,
    split: Annotated[
        SplitChoice | None,
        Option(
            help="Which images to score: a fixed fifth (val), the rest, on which patches train, or all.  "
            "[default: val; for video: all]"
        ),
    ] = None,
    limit: LimitOption = None,
    exclude: ExcludeOption = None,
    person_class: PersonClassOption = None,
    target_class: ClassOption = None,
    targets: TargetsOption = None,
    every: EveryOption = None,
    labels_from: LabelsFromOption = None,
    size: SizeOption = None,
    task: TaskOption = None,
    prompt: PromptOption = None,
    system_prompt: SystemPromptOption = None,
    max_tokens: Annotated[int | None, Option(help="The longest reply of a VLM.  [default: 128]")] = None,
    context: ContextOption = None,
    projector: ProjectorOption = None,
    pull: PullOption = False,
    resize: ResizeOption = None,
    scale: ScaleOption = None,
    eot: Annotated[bool, Option("--eot", help="Rotate and light patches at random, as in training.")] = False,
    camera: CameraOption = None,
    seed: Annotated[
        int, Option(help="Seeds --eot, --camera and the patch of random noise that an attack must beat.")
    ] = 0,
    tau: Annotated[float | None, Option(help=f"{TAU_HELP}  [default: 0.5]")] = None,
    gamma: GammaOption = None,
) -> None:
    """The flags that say what is measured."""


def with_run_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives edge-run and pack the same flags, where the command's signature has its `*`."""
    *own, _ = signature(command).parameters.values()
    shared = [each.replace(kind=each.KEYWORD_ONLY) for each in signature(_run_options).parameters.values()]
    vars(command)["__signature__"] = Signature(sorted([*shared, *own], key=lambda each: each.kind))
    return command


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from edge_runner.core.versions import own_version

        typer.echo(f"EdgePatch {own_version()}")
        raise typer.Exit


VersionOption = Annotated[
    bool,
    Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit."),
]


def new_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def given_options(context: typer.Context, *but: str) -> dict[str, Any]:
    """What the user typed, under the names and types that the command's Python function takes."""
    sources = {name: context.get_parameter_source(name) for name in context.params if name not in but}
    typed = {name: context.params[name] for name, by in sources.items() if by and by.name == "COMMANDLINE"}
    return {name: value.value if isinstance(value, Enum) else value for name, value in typed.items()}


def start_command() -> None:
    from edge_runner.core.console import show_notices

    show_notices()


def run_app(app: typer.Typer) -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    try:
        app()
    except (EdgePatchError, OSError, MemoryError, RecursionError) as raised:
        from edge_runner.core.console import log

        start_command()
        log.error("%s", error := _explained(raised))
        sys.exit(error.exit_code)


def _explained(error: Exception) -> EdgePatchError:
    if isinstance(error, EdgePatchError):
        return error
    if isinstance(error, OSError):
        place = f" ({error.filename})" if error.filename else ""
        cause = f"{error.strerror or error}{place}."
        remedy = "Check the path, its permissions and free space."
    elif isinstance(error, MemoryError):
        detail = f" ({first_line(error)})" if str(error) else ""
        cause, remedy = f"The memory ran out{detail}.", "Free some, or use smaller images or a smaller model."
    else:
        cause = "An input is nested too deeply to be read."
        remedy = "Check the YAML, JSON, TOML and XML files given."
    return InputError(cause, remedy)
