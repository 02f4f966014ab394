"""`measure` and `run_bundle`: from a user's options to records, a summary and a report."""

from collections.abc import Sequence
from typing import Any

from edge_runner.bundles.opening import narrowed, open_bundle
from edge_runner.bundles.stocking import stock_store
from edge_runner.classes import PersonClass
from edge_runner.files import PathLike, absolute
from edge_runner.job import ImageChoice, prepare_job
from edge_runner.places import open_place
from edge_runner.profiles import AUTO, find_profile, uses_gpu
from edge_runner.protocol import Resize, Split, Staging, Thresholds
from edge_runner.sources import resolve_source
from edge_runner.stored import from_options


def measure(
    model: PathLike,
    *,
    device: PathLike = "cpu",
    runtime: str | None = None,
    ssh: str | None = None,
    ssh_options: Sequence[str] = (),
    remote_command: str | None = None,
    build: PathLike | Sequence[PathLike] = (),
    patch: PathLike | Sequence[PathLike] = (),
    data: PathLike | Sequence[PathLike] = (),
    pairs: PathLike | None = None,
    split: Split = "val",
    limit: int | None = None,
    exclude: PathLike | None = None,
    person_class: PersonClass = None,
    size: int | None = None,
    prompt: str | None = None,
    max_tokens: int | None = None,
    context: int | None = None,
    projector: PathLike | None = None,
    pull: bool = False,
    resize: Resize = "stretch",
    scale: float | None = None,
    eot: bool = False,
    seed: int = 0,
    tau: float | None = None,
    gamma: float | None = None,
    threads: int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Measure builds of `model` under patches, as `edge-run` does with the flags of the same names.

    Returns the content of summary.json, plus `folder`: where that file, records.jsonl and report.html
    are. A build that is broken or crashes raises nothing; its `status` says so. Bad input raises
    `InputError`. With `ssh`, `device` is the board's; pass "auto" to take what it is.
    """
    staging = from_options(Staging, resize=resize, scale=scale, eot=eot, seed=seed)
    thresholds = from_options(Thresholds, tau=tau, gamma=gamma)
    place = open_place(device, runtime, threads, ssh, ssh_options, remote_command)
    source = resolve_source(
        model,
        size=size,
        prompt=prompt,
        person_class=person_class,
        projector=projector,
        max_tokens=max_tokens,
        context=context,
    )
    images = ImageChoice(data, pairs, split, limit, exclude, person_class)
    job = prepare_job(
        source,
        place.profile,
        images,
        staging,
        thresholds,
        build=build,
        patch=patch,
        pull=pull,
        is_for_here=not ssh,
    )
    return place.run(job, out, overwrite)


def run_bundle(
    bundle: PathLike,
    *,
    device: PathLike | None = None,
    runtime: str | None = None,
    ssh: str | None = None,
    ssh_options: Sequence[str] = (),
    remote_command: str | None = None,
    build: str | Sequence[str] = (),
    limit: int | None = None,
    tau: float | None = None,
    gamma: float | None = None,
    threads: int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Measure what a bundle holds, as `edge-run BUNDLE` does. Returns what `measure` does.

    `device` defaults to the one that it was packed for, else to "auto". A bundle that is cut off, fails a
    checksum or has paths that leave its folder raises `InputError` before anything runs.
    """
    from_options(Thresholds, tau=tau, gamma=gamma)
    whole, index = open_bundle(absolute(bundle))
    job = narrowed(whole, [build] if isinstance(build, str) else build, limit, tau, gamma)
    is_on_cpu = device is not None and str(device).lower() != AUTO and not uses_gpu(find_profile(device))
    chosen_runtime = runtime or (None if is_on_cpu else index.runtime)
    place = open_place(device or index.device, chosen_runtime, threads, ssh, ssh_options, remote_command)
    if not ssh:
        stock_store(whole)
    return place.run(job, out, overwrite)
