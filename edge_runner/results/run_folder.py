"""A run's folder: its plan, which says what was asked for, and when its records may be reused."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

from edge_runner.core.errors import InputError, OtherResultsError
from edge_runner.core.files import fingerprint, read_text, write_atomically
from edge_runner.core.identity import Data, differing_keys, label_of
from edge_runner.core.protocol import Staging, Thresholds
from edge_runner.core.stored import Stored, parse_stored
from edge_runner.datasets.samples import DatasetInfo, Skipped
from edge_runner.models.builds import Manifest, Parity
from edge_runner.pipeline.patches import Provenance
from edge_runner.pipeline.run_spec import RunSpec
from edge_runner.results.telemetry import MeasurementPeriod

PLAN = "run.json"
JUDGE_PLAN = "judge.json"
RECORDS = "records.jsonl"
SUMMARY = "summary.json"
REPORT = "report.html"
PHOTOGRAPHS = "photographs.json"
CLIP = "clip.webm"
_RESULTS = (RECORDS, SUMMARY, REPORT, PHOTOGRAPHS, CLIP)
OTHER_RESULTS_REMEDY = "Choose another --out, or pass --overwrite to replace it."
# The words for those keys of `RunPlan.inputs` that a refusal does not show as they are.
_LABELS = {"images or labels": "images or labels [from --data, --split, --limit and --exclude]"}


class PlannedPatch(Data):
    sha256: str
    provenance: Provenance | None
    scored_training_images: int


class PlannedBuild(Data):
    manifest: Manifest
    scored_calibration_images: int

    def identity(self) -> list[object]:
        manifest = self.manifest
        settings = manifest.model.identity() | (manifest.head.identity() if manifest.head else {})
        return [settings, manifest.source_sha256, sorted(file.sha256 for file in manifest.files.values())]


class BuildState(Data):
    status: Literal["unfinished", "measured", "broken", "failed"] = "unfinished"
    error: str | None = None
    runtime: dict[str, Any] = {}
    peak_memory_mb: float | None = None
    device_parity: Parity | None = None
    """Of what this device computes against what the host did."""
    sittings: list[MeasurementPeriod] = []


PlanT = TypeVar("PlanT", bound="Plan")


class Plan(Stored):
    """What a run measures, on which device, and how far each build has come."""

    file_name: ClassVar[str]
    device: dict[str, Any] = {}
    skipped: list[Skipped] = []
    states: dict[str, BuildState] = {}

    @abstractmethod
    def inputs(self) -> dict[str, Any]:
        """All that a record depends on. The keys are hashed, so they never change."""

    @property
    def id(self) -> str:
        return fingerprint(self.inputs())[:16]

    def device_identity(self) -> dict[str, Any]:
        return {key: value for key, value in self.device.items() if key != "memory_mb"}

    def with_state(self: PlanT, build: str, **changes: Any) -> PlanT:
        state = self.states.get(build, BuildState()).model_copy(update=changes)
        return self.model_copy(update={"states": {**self.states, build: state}})


class RunPlan(Plan):
    file_name = PLAN
    staging: Staging
    defences: tuple[str, ...] = ()
    medium: Literal["digital", "physical"] = "digital"
    builds: dict[str, PlannedBuild]
    patches: dict[str, PlannedPatch]
    datasets: list[DatasetInfo]
    repeated_images: int
    """Selected files that are exact copies of another."""
    scored_remedy_images: dict[str, int] = {}
    """How many of them a hardened build or a guard was trained on, by its label or name."""

    def inputs(self) -> dict[str, Any]:
        spec = RunSpec(**dict(self), thresholds=Thresholds())
        return {
            "device": self.device_identity(),
            **spec.identity(),
            "model or builds": {label: planned.identity() for label, planned in self.builds.items()},
            "patches": {label: patch.sha256 for label, patch in self.patches.items()},
            "images or labels": {dataset.name: dataset.sha256 for dataset in self.datasets},
        }

    def differences_from(self, earlier: "RunPlan") -> list[str]:
        """The inputs that differ, with the flags that set them."""
        before, now = earlier._options(), self._options()
        named = []
        for key in differing_keys(earlier.inputs(), self.inputs()):
            old, new = before.get(key, {}), now.get(key, {})
            changes = "; ".join(
                f"--{name.replace('_', '-')} was {old.get(name)}, now {new.get(name)}"
                for name in differing_keys(old, new)
            )
            named.append(label_of(key, _LABELS) + (f" [{changes}]" if changes else ""))
        return named

    def _options(self) -> dict[str, dict[str, Any]]:
        model = next((planned.manifest.model.identity() for planned in self.builds.values()), {})
        of_model = {name: value for name, value in model.items() if name not in ("weights", "head")}
        return {
            "device": {"device": self.device.get("profile"), "threads": self.device.get("threads")},
            "protocol": dict(self.staging),
            "model or builds": {"build": " ".join(sorted(self.builds)), **of_model},
        }


def read_plan(folder: Path) -> RunPlan:
    path = folder / PLAN
    if not path.is_file():
        raise InputError(f"{folder} is not a run: it has no {PLAN}.", "Give a folder that edge-run wrote.")
    remedy = "Start the run afresh with --overwrite."
    return parse_stored(RunPlan, read_text(path), str(path), remedy, option="--overwrite")


def save_plan(folder: Path, plan: Plan) -> None:
    write_atomically(folder / plan.file_name, plan.model_dump_json(indent=2) + "\n")


def claim_folder(folder: Path, plan: RunPlan, overwrite: bool) -> RunPlan:
    """Start a run here or continue the same one. Another run's files go only when asked."""
    if overwrite:
        remove_results(folder)
    elif not (folder / PLAN).exists():
        refuse_results_without(PLAN, folder)
    elif (earlier := read_plan(folder)).id == plan.id:
        plan = plan.model_copy(update={"states": earlier.states})
    elif any((folder / name).exists() and (folder / name).stat().st_size for name in _RESULTS):
        changed = ", ".join(plan.differences_from(earlier))
        cause = f"{folder} holds a run with other inputs (what differs: {changed})."
        raise OtherResultsError(cause, OTHER_RESULTS_REMEDY)
    save_plan(folder, plan)
    return plan


def refuse_results_without(plan_file: str, folder: Path) -> None:
    if found := [name for name in _RESULTS if (folder / name).exists()]:
        cause = f"{folder} already has {found[0]}, but no {plan_file} to say what it measured."
        raise OtherResultsError(cause, OTHER_RESULTS_REMEDY)


def remove_results(folder: Path) -> None:
    for name in _RESULTS:
        (folder / name).unlink(missing_ok=True)
