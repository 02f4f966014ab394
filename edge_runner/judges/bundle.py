"""A judge run as a bundle: the host attacks, and a board scores with no torch."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import model_validator

from edge_devices.profile import Profile
from edge_runner.builds import Build
from edge_runner.bundles.index import FileIndex, InnerPath, PackedFile
from edge_runner.bundles.opening import unpack
from edge_runner.bundles.packing import check_can_travel, write_bundle
from edge_runner.datasets.selection import check_limit
from edge_runner.errors import InputError, unknown_name
from edge_runner.files import PathLike, file_sha256, sole_writer
from edge_runner.judges.execution import results_folder, score_folder
from edge_runner.judges.folder import adopt_images, claim_folder
from edge_runner.judges.plan import JudgePlan
from edge_runner.profiles import AUTO
from edge_runner.targets import resolve_target


class JudgeIndex(FileIndex):
    kind: Literal["judge"] = "judge"
    plan: JudgePlan
    folders: dict[str, InnerPath]
    """Of the builds."""
    device: str | Profile = AUTO

    @model_validator(mode="after")
    def _holds_builds_alone(self) -> "JudgeIndex":
        """An endpoint would let a bundle say where a board's key is sent."""
        for label, judge in self.plan.judges.items():
            files = judge.manifest.files if judge.manifest else {}
            if (
                judge.endpoint
                or judge.evaluator
                or label not in self.folders
                or {"model", "projector"} - {*files}
            ):
                raise ValueError(f"the judge {label!r} is not a GGUF build")
        if not self.plan.judges:
            raise ValueError("it has no build")
        return self

    def named_files(self) -> Iterator[tuple[str, str | None]]:
        yield from ((path, None) for path in self.plan.image_paths())
        for label, judge in self.plan.judges.items():
            for file in judge.manifest.files.values() if judge.manifest else ():
                yield f"{self.folders.get(label)}/{file.name}", file.sha256


def pack_judges(
    plan: JudgePlan, folder: Path, builds: Mapping[str, Build], device: str | Profile, path: Path
) -> None:
    sources = {name: folder / name for name in plan.image_paths()}
    checksums = {name: file_sha256(source) for name, source in sources.items()}
    folders = {label: f"builds/{number}" for number, label in enumerate(builds, start=1)}
    for label, build in builds.items():
        check_can_travel(label, build)
        for role, file in build.manifest.files.items():
            name = f"{folders[label]}/{file.name}"
            sources[name], checksums[name] = build.file(role), file.sha256
    files = {name: PackedFile(sha256=checksums[name], size=sources[name].stat().st_size) for name in sources}
    with sole_writer(path.with_name(f".{path.name}.lock"), path):
        write_bundle(JudgeIndex(files=files, plan=plan, folders=folders, device=device), sources, path)


def refuse_patch_options(**options: object) -> None:
    for name, value in options.items():
        if value not in (None, ""):
            cure = "Copy it to the board, and give it to edge-run there" if name == "ssh" else "Drop it"
            raise InputError(f"--{name} does not go with a bundle of judges. {cure}.")


def score_bundle(
    path: Path,
    device: PathLike | None,
    threads: int | None,
    names: Sequence[str],
    defences: Sequence[str],
    limit: int | None,
    out: PathLike | None,
    overwrite: bool,
) -> dict[str, Any]:
    check_limit(limit)
    index, unpacked = unpack(path, JudgeIndex)
    target = resolve_target(device or index.device, threads)
    packed = index.plan.judges
    labels = [name if name in packed else name.lower() for name in names] or list(packed)
    for label in labels:
        if label not in packed:
            raise unknown_name("build of this bundle:", label, packed)
    changes = {
        "judges": {label: packed[label] for label in labels},
        "items": index.plan.items[:limit],
        "defences": list(defences or index.plan.defences),
        "device": target.describe(),
        "states": {},
    }
    plan = index.plan.model_copy(update=changes)
    builds = {
        label: Build(judge.manifest, unpacked / index.folders[label])
        for label, judge in plan.judges.items()
        if judge.manifest
    }
    folder = results_folder(plan, out)
    with sole_writer(folder / ".lock", folder):
        plan = claim_folder(folder, plan, overwrite)
        adopt_images(plan, unpacked, folder)
        return score_folder(folder, plan, builds, target)
