"""A judge run's folder. A later command may add attacks, protocols, judges and defences to it."""

from pathlib import Path
from typing import Any

from edge_runner.bundles.objects import link
from edge_runner.errors import InputError
from edge_runner.files import MAX_LABEL_BYTES, read_text, write_atomically
from edge_runner.judges.plan import IMAGES, JudgePlan
from edge_runner.judges.records import latest_records
from edge_runner.run_folder import JUDGE_PLAN, PLAN, RECORDS, REPORT, SUMMARY
from edge_runner.stored import parse_stored

_RESULTS = (RECORDS, SUMMARY, REPORT)


def read_judge_plan(folder: Path) -> JudgePlan:
    path = folder / JUDGE_PLAN
    if not path.is_file():
        raise InputError(f"{folder} has no {JUDGE_PLAN}. Give a folder that edge-bench judge wrote.")
    text = read_text(path, MAX_LABEL_BYTES)
    return parse_stored(JudgePlan, text, str(path), "Copy it again, or start in another --out.")


def save_judge_plan(folder: Path, plan: JudgePlan) -> None:
    write_atomically(folder / JUDGE_PLAN, plan.model_dump_json(indent=1) + "\n")


def claim_folder(folder: Path, plan: JudgePlan, overwrite: bool) -> JudgePlan:
    """Go on with what is there. Work that `plan` would lose or contradict goes only when asked.

    A plan without judges only makes images, and leaves the folder's scores as they are.
    """
    earlier = _earlier_plan(folder, overwrite)
    if earlier and overwrite:
        _remove_other_images(folder, earlier, plan)
    if overwrite:
        for name in _RESULTS:
            (folder / name).unlink(missing_ok=True)
    elif earlier:
        scored = {key[0] for key in latest_records(folder / RECORDS)} & earlier.judges.keys()
        if scored and not plan.judges and plan.image_inputs().items() <= earlier.image_inputs().items():
            return plan
        if changed := _changes(folder, earlier, plan, scored):
            raise InputError(
                f"{folder} holds work with other inputs (changed or left out: {', '.join(changed)}). "
                "Choose another --out, or pass --overwrite, which keeps only the images that still apply."
            )
        states = {label: earlier.states[label] for label in scored & earlier.states.keys()}
        plan = plan.model_copy(update={"states": states})
    save_judge_plan(folder, plan)
    return plan


def adopt_images(source: Path, plan: JudgePlan, folder: Path) -> None:
    for path in plan.image_paths():
        link(source / path, folder / path)


def _earlier_plan(folder: Path, overwrite: bool) -> JudgePlan | None:
    if (folder / PLAN).exists():
        raise InputError(f"{folder} holds a run of edge-run on patches. Choose another --out.")
    if (folder / JUDGE_PLAN).exists():
        return read_judge_plan(folder)
    found = [name for name in _RESULTS if (folder / name).exists()]
    if found and not overwrite:
        raise InputError(
            f"{folder} already has {found[0]}, but no {JUDGE_PLAN} to say what it measured. "
            "Choose another --out, or pass --overwrite to replace it."
        )
    return None


def _changes(folder: Path, earlier: JudgePlan, plan: JudgePlan, scored: set[str]) -> list[str]:
    """Only what has left results counts, so that a mistyped address costs nothing."""
    begun = [attack for attack in earlier.attacks if any((folder / attack.folder).glob("*.png"))]
    old: dict[str, Any] = (
        earlier.model_copy(update={"attacks": begun}).image_inputs() if begun or scored else {}
    )
    new = plan.image_inputs()
    for label in sorted(scored):
        old |= earlier.judge_inputs(label)
    for label in plan.judges:
        new |= plan.judge_inputs(label)
    return [name for name, value in old.items() if new.get(name) != value]


def _remove_other_images(folder: Path, earlier: JudgePlan, plan: JudgePlan) -> None:
    for path in set(earlier.image_paths()) - set(plan.image_paths()):
        (folder / path).unlink(missing_ok=True)
    for shelf in {f"{IMAGES}/clean", *(attack.folder for attack in earlier.attacks)}:
        if (folder / shelf).is_dir() and not any((folder / shelf).iterdir()):
            (folder / shelf).rmdir()
