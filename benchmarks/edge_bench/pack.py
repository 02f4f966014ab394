"""`pack_bundle`: everything that a run needs, as one file."""

from collections.abc import Sequence
from typing import Any

from edge_runner.bundles import bundle_path, shipment_of, write_bundle
from edge_runner.core import Camera, ModelTask, PathLike, PersonClass, Resize, Split, Targets
from edge_runner.runs import hand_over_labels, prepare_job
from edge_runner.runtimes import AUTO, check_int8_layout, find_profile, portable_device


def pack_bundle(
    model: PathLike,
    *,
    out: PathLike,
    device: PathLike = AUTO,
    runtime: str | None = None,
    build: PathLike | Sequence[PathLike] = (),
    patch: PathLike | Sequence[PathLike] = (),
    defence: str | Sequence[str] = (),
    data: PathLike | Sequence[PathLike] = (),
    pairs: PathLike | None = None,
    split: Split | None = None,
    limit: int | None = None,
    exclude: PathLike | None = None,
    person_class: PersonClass = None,
    target_class: str | int | None = None,
    targets: Targets | None = None,
    every: float | None = None,
    labels_from: PathLike | None = None,
    size: int | str | tuple[int, int] | None = None,
    task: ModelTask | None = None,
    prompt: str | None = None,
    system_prompt: str | None = None,
    max_tokens: int | None = None,
    context: int | None = None,
    projector: PathLike | None = None,
    pull: bool = False,
    resize: Resize | None = None,
    scale: float | None = None,
    eot: bool = False,
    camera: Camera = "none",
    seed: int = 0,
    tau: float | None = None,
    gamma: float | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Pack what `measure` would use with the same arguments, as `edge-bench pack` does.

    `device` is the one that will run the bundle. Under "auto" that machine's own profile applies, and
    missing builds are made as for a CPU. Returns the bundle's `path`, its size and what it holds.
    """
    given = dict(locals())
    path = bundle_path(out, overwrite, "--out")
    board = portable_device(device)
    profile = find_profile("cpu" if board == AUTO else board, runtime)
    job = prepare_job(given, profile, is_for_here=False)
    for chosen in job.builds.values():
        check_int8_layout(chosen, profile)
    written = write_bundle(shipment_of(job, board, runtime), path)
    for labels in filter(None, (dataset.model_labels for dataset in job.datasets)):
        hand_over_labels(labels, path.parent)
    return {
        **written,
        "model": job.model.name,
        "device": board if isinstance(board, str) else board.name,
        "builds": list(job.builds),
        "patches": list(job.patches),
        "defences": list(job.spec.defences),
        "images": len(job.samples),
    }
