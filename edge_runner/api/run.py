"""`measure` and `run_bundle`: from a user's options to records, a summary and a report."""

from collections.abc import Sequence
from typing import Any

from edge_runner.api.places import open_place
from edge_runner.bundles.opening import bundle_kind, narrowed, open_bundle, unpack
from edge_runner.bundles.storing import add_to_store
from edge_runner.core.arguments import as_list
from edge_runner.core.errors import InputError
from edge_runner.core.files import PathLike, absolute
from edge_runner.core.person_class import PersonClass
from edge_runner.core.protocol import Camera, ModelTask, Resize, Split, Targets, Thresholds
from edge_runner.core.stored import from_options
from edge_runner.pipeline.defending import defence_names
from edge_runner.pipeline.run_spec import RunSpec
from edge_runner.runs.preparation import prepare_job
from edge_runner.runtimes.profiles import AUTO, find_profile, uses_gpu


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
    threads: int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Measure builds of `model` under patches, as `edge-run` does with the flags of the same names.

    Returns the content of summary.json, plus `folder`: where that file, records.jsonl and report.html
    are. A build that is broken or crashes raises nothing; its `status` says so. Bad input raises
    `InputError`. With `ssh`, `device` is the board's; pass "auto" to take what it is. `target_class` is
    the flag `--class`.
    """
    given = dict(locals())
    # A mistaken setting is refused before a board is contacted.
    RunSpec.of(given)
    place = open_place(device, runtime, threads, ssh, ssh_options, remote_command)
    job = prepare_job(given, place.profile, is_for_here=not ssh)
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
    defence: str | Sequence[str] = (),
    limit: int | None = None,
    tau: float | None = None,
    gamma: float | None = None,
    threads: int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Measure what a bundle holds, as `edge-run BUNDLE` does. Returns what `measure` does.

    `device` defaults to the one that it was packed for, else to "auto". A bundle that is cut off, fails a
    checksum or has paths that leave its folder raises `InputError` before anything runs. `defence`
    replaces the defences that it was packed with. For a bundle from `edge-bench judge --pack` it returns
    what `edge_bench.judge_images` does.
    """
    from_options(Thresholds, tau=tau, gamma=gamma)
    path, builds = absolute(bundle), as_list(build)
    if bundle_kind(path) == "judge":
        from edge_runner.judges.bundle import JudgeIndex, narrowed_judges

        if (runtime, tau, gamma) != (None, None, None):
            raise InputError("--runtime, --tau and --gamma do not go with a bundle of judges.", "Drop them.")
        packed, folder = unpack(path, JudgeIndex)
        chosen = narrowed_judges(packed.job(folder), builds, limit, defence_names(defence))
        place = open_place(device or packed.device, None, threads, ssh, ssh_options, remote_command)
        return place.run(chosen, out, overwrite)
    whole, index = open_bundle(path)
    job = narrowed(whole, builds, limit, whole.spec.changed(tau=tau, gamma=gamma, defence=defence or None))
    is_on_cpu = device is not None and str(device).lower() != AUTO and not uses_gpu(find_profile(device))
    chosen_runtime = runtime or (None if is_on_cpu else index.runtime)
    place = open_place(device or index.device, chosen_runtime, threads, ssh, ssh_options, remote_command)
    if not ssh:
        add_to_store(whole)
    return place.run(job, out, overwrite)
