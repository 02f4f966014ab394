"""`harden_model`: from a user's options to a remedy, fresh audits, and the page that compares them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from edge_bench.audit.run import place_of, split_datasets, with_defaults
from edge_bench.harden.audited import Audited
from edge_bench.harden.comparison import Comparison
from edge_bench.harden.options import (
    FINE_TUNED,
    ORIGINAL,
    Option,
    at_least_as_before,
    audit_each,
    remedies_for,
    remove_audits_of,
    stored_remedy,
)
from edge_bench.harden.original import (
    DESCRIPTION_FILE,
    as_model,
    check_can_be_fine_tuned,
    exported,
)
from edge_bench.harden.other_classes import OtherClasses, compare_other_classes
from edge_bench.harden.page import comparison_page
from edge_runner.core import (
    Camera,
    InputError,
    OtherResultsError,
    PathLike,
    PersonClass,
    Resize,
    Targets,
    absolute,
    as_list,
    file_sha256,
    require_extra,
    to_json,
    write_atomically,
)
from edge_runner.datasets import Dataset
from edge_runner.loading import plan_builds
from edge_runner.models import ONNX_BUILDS, YOLO, RemedyKind
from edge_runner.pipeline import RunSpec
from edge_runner.results import PLAN, REPORT
from edge_runner.runs import check_all_are_used, check_thresholds, source_of
from host_trainer.attacks import these_ranks
from host_trainer.hardening import RemedyJob, remedy_path
from host_trainer.suite import JOURNAL, AuditBudget, parse_budget
from host_trainer.training import checkpoint_path

COMPARISON = "remedies.json"
_OF_THE_AUDITS = ("audit_budget", "audit_passes", "build", "device", "runtime", "ssh")


def harden_model(
    model: PathLike,
    data: PathLike | Sequence[PathLike],
    *,
    out: PathLike,
    guard: bool = False,
    budget: str | None = None,
    passes: int | None = None,
    audit: bool = True,
    audit_budget: str | None = None,
    audit_passes: int | None = None,
    build: str | Sequence[str] = (),
    camera: Camera = "none",
    gamma: float | None = None,
    scale: float | None = None,
    targets: Targets = "all",
    target_class: str | int | None = None,
    person_class: PersonClass = None,
    size: int | str | tuple[int, int] | None = None,
    resize: Resize | None = None,
    prompt: str | None = None,
    system_prompt: str | None = None,
    limit: int | None = None,
    exclude: PathLike | None = None,
    every: float | None = None,
    labels_from: PathLike | None = None,
    seed: int = 0,
    device: PathLike | None = None,
    runtime: str | None = None,
    ssh: str | None = None,
    ssh_options: Sequence[str] = (),
    remote_command: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Make a remedy and compare it, as `edge-bench harden` does with the flags of the same names.

    Returns `path`, which is the guard or what to give as the model; `remedy`, how it was trained; `folder`;
    and `comparison`, the content of remedies.json. That is None without `audit`, and under torchrun on all
    ranks but the first. `budget` and `passes` are totals, so a larger one takes the training in `out`
    further. Bad input raises `InputError`.
    """
    given, ranks = with_defaults(locals()), these_ranks()
    length = parse_budget(budget, passes, "10m" if guard else "30m")
    is_stated = (audit_budget, audit_passes) != (None, None)
    usual = AuditBudget(unit=length.unit, amount=math.ceil(length.amount / (1 if guard else 3)))
    of_audits = parse_budget(audit_budget, audit_passes, prefix="audit-") if is_stated else usual
    job, held_out = _prepare(given)
    from host_trainer.hardening import train_remedy

    before = file_sha256(job.path) if job.path.is_file() else None
    train_remedy(job, length, ranks)
    result: dict[str, Any] = {
        "path": str(job.path),
        "folder": str(job.folder),
        "remedy": None,
        "comparison": None,
    }
    if not ranks.is_first:
        return result
    remedy = stored_remedy(job, job.kind)
    result["remedy"] = remedy and remedy.model_dump(mode="json", exclude={"marks"})
    result["path"] = str(job.path if guard else as_model(job.path, job.source))
    if file_sha256(job.path) != before:
        for name in (COMPARISON, REPORT):
            (job.folder / name).unlink(missing_ok=True)
        remove_audits_of(job)
    if audit:
        remedies = list(remedies_for(job))
        audit_each(
            given, remedies, of_audits if is_stated else at_least_as_before(usual, job.folder), job.folder
        )
        rows = [row for option in (ORIGINAL, *remedies) for row in Audited.builds_of(option, job.folder)]
        comparison = Comparison(rows, _other_classes(given, job, remedies, held_out))
        result["comparison"] = comparison.as_json()
        write_atomically(job.folder / COMPARISON, to_json(result["comparison"]))
        write_atomically(job.folder / REPORT, comparison_page(comparison))
    return result


def _prepare(given: dict[str, Any]) -> tuple[RemedyJob, list[Dataset]]:
    """Checks all before training, and sets `given` to the model and labels that all audits share."""
    folder, source = absolute(given["out"]), source_of(given)
    _check_options(given)
    require_extra("train", "Making a remedy")
    if not given["guard"]:
        check_can_be_fine_tuned(source, folder)
    if source.model.family == YOLO and source.as_given is None:
        given["model"] = exported(source, folder, given["overwrite"])
        source = source_of(given)
    spec = RunSpec.of({**given, "resize": given["resize"] or source.model.resize})
    check_thresholds(source.model, spec.thresholds, source.as_given)
    if given["audit"]:
        plan_builds(source, given["build"], place_of(given).profile, False, not given["ssh"])
    training, held_out = split_datasets(source, given)
    check_all_are_used(given, training)
    if not given["labels_from"] and any(dataset.model_labels for dataset in training):
        # Or the fine-tuned model would label the images of its own audit.
        given["labels_from"] = source
    kind: RemedyKind = "guard" if given["guard"] else "model"
    return RemedyJob(kind, source, training, spec, folder, given["overwrite"]), held_out


def _check_options(given: Mapping[str, Any]) -> None:
    folder = absolute(given["out"])
    is_ours = any(checkpoint_path(remedy_path(folder, kind)).exists() for kind in get_args(RemedyKind))
    others = [name for name in (JOURNAL, PLAN) if (folder / name).exists()]
    if not (is_ours or given["overwrite"]):
        others += [name for name in (REPORT, COMPARISON, DESCRIPTION_FILE) if (folder / name).exists()]
    if others:
        raise OtherResultsError(
            f"{folder} already has {others[0]}, which would be lost.", "Choose another --out."
        )
    idle = [name for name in _OF_THE_AUDITS if given[name]] + ["camera"] * (given["camera"] != "none")
    if idle and not given["audit"]:
        flag = f"--{idle[0].replace('_', '-')}"
        raise InputError(
            f"{flag} is for the audits, which --no-audit skips.", "Drop one of them.", option=flag
        )
    is_hardened = not given["guard"] or remedy_path(folder, "model").exists()
    for build in map(str, as_list(given["build"])) if is_hardened else ():
        if build.lower() not in ONNX_BUILDS:
            cause = f"--build {build} cannot be made from the fine-tuned model too."
            raise InputError(cause, "Give fp32, fp16 or int8.", option="--build")


def _other_classes(
    given: Mapping[str, Any], job: RemedyJob, remedies: Sequence[Option], held_out: Sequence[Dataset]
) -> OtherClasses | None:
    if not (option := next((each for each in remedies if each.name == FINE_TUNED), None)):
        return None
    original, hardened = job.source.as_given, source_of({**given, **option.changes}).as_given
    assert original
    assert hardened
    samples = [sample for dataset in held_out for sample in dataset.samples]
    gamma = job.spec.thresholds.gamma or job.source.model.threshold or 0
    return compare_other_classes(original, hardened, samples, job.spec.staging.resize, gamma)
