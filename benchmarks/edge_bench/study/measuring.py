"""The cell that measures one build on one dataset.

Its work is kept in pieces, each an ordinary run. When a study gains a patch, a new piece measures that
patch and the controls, and the other patches' records stand.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edge_bench.study.cells import Cell, Inputs, Result, added_fields
from edge_bench.study.machines import Machine, ask_board, this_machine
from edge_bench.study.parts import Device, Images
from edge_runner.core import EdgePatchError, InputError, Staging, Thresholds, fingerprint
from edge_runner.pipeline import Patch, load_patch
from edge_runner.results import PLAN, SUMMARY, PlannedPatch, read_plan
from edge_runner.runtimes import uses_gpu

_PROFILE_SETTINGS = ("detector_runtime", "onnx_provider", "torch_device", "gpu_offload", "power_rails")
# These only choose the build or recognise the board, both of which are hashed as they are.
_PROFILE_FACTS = ("int8_layout", "soc", "modules", "model_name", "cuda_architecture", "memory_mb")


@dataclass(frozen=True, kw_only=True)
class Measure(Cell):
    kind = "measure"
    build: str
    device: Device
    staging: Staging
    thresholds: Thresholds
    decoding: dict[str, Any]
    patches: dict[str, Path | str]
    """By the name that results carry: a file, or the cell that trains it."""
    variant: str | None = None
    """Set in a sweep."""

    @property
    def wants(self) -> tuple[str, ...]:
        return tuple(origin for origin in self.patches.values() if isinstance(origin, str))

    @property
    def uses_gpu(self) -> bool:
        return not self.board and uses_gpu(self.device.profile)

    @property
    def board(self) -> str | None:
        return self.device.entry.ssh

    @property
    def images(self) -> Images:
        return self.selections[0]

    @property
    def input_files(self) -> list[Path | None]:
        return [*super().input_files, *self.patch_files({}).values()]

    def can_do_with(self, inputs: Inputs) -> bool:
        return super().can_do_with(inputs) and bool(self.patch_files(inputs))

    def patch_files(self, inputs: Inputs) -> dict[str, Path]:
        return {
            label: origin if isinstance(origin, Path) else Path(inputs[origin]["path"])
            for label, origin in self.patches.items()
            if isinstance(origin, Path) or origin in inputs
        }

    def exported(self, inputs: Inputs) -> Path | None:
        return next((Path(inputs[name]["path"]) for name in self.needs if "path" in inputs[name]), None)

    def folder(self, inputs: Inputs, machine: Machine | None = None) -> Path:
        entry, given = self.device.entry, self.subject.source.as_given
        board = [entry.ssh, entry.ssh_options, self.device.state]
        hardware = board if entry.ssh else (machine or this_machine()).running(self.build, self.uses_gpu)
        settings = [getattr(self.device.profile, name) for name in _PROFILE_SETTINGS]
        return self._keyed(
            self._weights(inputs),
            given and sorted(file.sha256 for file in given.manifest.files.values()),
            self.subject.model.identity(),
            self.decoding,
            self.build,
            [settings, entry.runtime, entry.threads, entry.conditions, hardware],
            self.images.sha256,
            self.staging.model_dump(),
        )

    def _added_settings(self) -> dict[str, Any]:
        profile = added_fields(self.device.profile, (*_PROFILE_SETTINGS, *_PROFILE_FACTS))
        return profile | self.device.entry.added_settings() | super()._added_settings()

    def unmeasured(self, inputs: Inputs, machine: Machine) -> dict[str, Path]:
        """The patches that no finished piece has, by their content."""
        measured = _measured(self.folder(inputs, machine))
        files = {_content(load_patch(path)): path for path in self.patch_files(inputs).values()}
        return {content: path for content, path in files.items() if content not in measured}

    def finished(self, inputs: Inputs, machines: Sequence[Machine]) -> Result | None:
        """Gives each patch's piece, and its label there."""
        if self.device.problem:
            raise InputError(self.device.problem)
        wanted = {label: _content(load_patch(path)) for label, path in self.patch_files(inputs).items()}
        for machine in machines:
            measured = _measured(self.folder(inputs, machine))
            if all(content in measured for content in wanted.values()):
                pieces = {label: measured[content] for label, content in wanted.items()}
                return {"path": str(self.folder(inputs, machine)), "pieces": pieces}
        return None

    def run(self, inputs: Inputs) -> None:
        from edge_runner.api import measure

        if self.board and ask_board(self.device.entry)[1] != self.device.state:
            raise InputError(
                f"{self.board} changed its settings or software while the study ran. Repeat the command."
            )
        patches = self.unmeasured(inputs, this_machine())
        # A run resumes only under the names that it began with.
        names = [
            self.device.profile.name,
            self.images.path.name,
            [(content, path.name) for content, path in patches.items()],
        ]
        summary = measure(
            self.subject.given,
            build=self.exported(inputs) or self.build,
            patch=list(patches.values()),
            data=self.images.path,
            resize=self.staging.resize,
            scale=self.staging.scale,
            camera=self.staging.camera,
            # Whether it always says Yes depends on γ.
            gamma=self.thresholds.gamma if self.subject.model.is_presence else None,
            out=self.folder(inputs) / fingerprint(names)[:12],
            **self.images.options,
            **self.subject.options,
            **self.decoding,
            **self.device.entry.place(),
        )
        for run in summary["runs"]:
            if run["status"] != "measured":
                raise EdgePatchError(run["verdict"])


def _content(patch: Patch | PlannedPatch) -> str:
    return fingerprint([patch.sha256, patch.provenance and patch.provenance.model_dump(mode="json")])


def _measured(folder: Path) -> dict[str, tuple[str, str]]:
    found: dict[str, tuple[str, str]] = {}
    for piece in sorted(path.parent for path in folder.glob(f"*/{SUMMARY}")):
        plan = read_plan(piece) if (piece / PLAN).is_file() else None
        if plan and {state.status for state in plan.states.values()} == {"measured"}:
            found |= {_content(patch): (str(piece), label) for label, patch in plan.patches.items()}
    return found
