"""A judge run as a bundle: the host attacks, and a board scores with no torch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import model_validator

from edge_devices.profile import Profile
from edge_runner.bundles.index import FileIndex, InnerPath
from edge_runner.bundles.opening import chosen_builds
from edge_runner.bundles.packing import Contents, Shipment
from edge_runner.datasets.selection import check_limit
from edge_runner.judges.folder import adopt_images
from edge_runner.judges.job import JudgeJob
from edge_runner.judges.plan import JudgePlan
from edge_runner.models.builds import Build
from edge_runner.runtimes.profiles import AUTO


def judge_shipment(job: JudgeJob, images: Path, device: str | Profile = AUTO) -> "Shipment[JudgeIndex]":
    """`images` is the folder that the job has filled."""
    contents = Contents()
    for name in dict.fromkeys(job.draft.image_paths()):
        contents.add(name, images / name)
    folders = {label: f"builds/{number}" for number, label in enumerate(job.builds, start=1)}
    for label, build in job.builds.items():
        contents.add_build(folders[label], label, build)
    guards = contents.add_guards(job.draft.defences)
    index = JudgeIndex(files=contents.files, plan=job.draft, folders=folders, device=device, guards=guards)
    return Shipment(index, contents.sources)


def narrowed_judges(
    job: JudgeJob, names: Sequence[str], limit: int | None, defences: Sequence[str]
) -> JudgeJob:
    """Some of a bundle's builds or images, or under other defences."""
    check_limit(limit)
    builds, plan = chosen_builds(job.builds, names), job.draft
    changes = {
        "judges": {label: plan.judges[label] for label in builds},
        "items": plan.items[:limit],
        "defences": list(defences or plan.defences),
    }
    return replace(job, draft=plan.model_copy(update=changes), builds=builds)


class JudgeIndex(FileIndex):
    kind: Literal["judge"] = "judge"
    plan: JudgePlan
    folders: dict[str, InnerPath]
    """Of the builds."""

    @model_validator(mode="after")
    def _holds_builds_alone(self) -> "JudgeIndex":
        """An endpoint would let a bundle say where a board's key is sent."""
        for label, judge in self.plan.judges.items():
            lacks_files = judge.manifest is None or {"model", "projector"} - judge.manifest.files.keys()
            if judge.endpoint or judge.evaluator or label not in self.folders or lacks_files:
                raise ValueError(f"the judge {label!r} is not a GGUF build")
        if not self.plan.judges:
            raise ValueError("it has no build")
        return self

    def named_files(self) -> Iterator[tuple[str, str | None]]:
        yield from ((path, None) for path in self.plan.image_paths())
        for label, judge in self.plan.judges.items():
            for file in judge.manifest.files.values() if judge.manifest else ():
                yield f"{self.folders.get(label)}/{file.name}", file.sha256

    def job(self, folder: Path) -> JudgeJob:
        manifests = {label: judge.manifest for label, judge in self.plan.judges.items()}
        builds = {label: Build(m, folder / self.folders[label]) for label, m in manifests.items() if m}
        return JudgeJob(self.plan, partial(adopt_images, folder), builds)
