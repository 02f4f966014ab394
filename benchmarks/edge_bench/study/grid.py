"""Lays a study out as cells, in the order in which one machine runs them."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

from edge_bench.study.cells import Cell, Export, Train, add_download
from edge_bench.study.measuring import Measure
from edge_bench.study.parts import Device, PatchAttackSettings, Study, StudyModel, Subject, slug
from edge_runner.core import InputError, Staging, Thresholds
from edge_runner.loading import plan_builds
from edge_runner.models import TORCH
from edge_runner.pipeline import UNQUANTIZED

_KINDS = ("download", "train", "export", "measure")

Patches = dict[str, Path | str]


def lay_out(study: Study) -> list[Cell]:
    grid = _Grid(study)
    own = [grid.own_patches(model) for model in study.models]
    everyones = _joined(dict(study.patches), *own)
    for model, patches in zip(study.models, own, strict=True):
        direct = _joined(dict(study.patches), patches)
        main = everyones if study.file.transfer else direct
        grid.measure(model, main, everyones if study.file.sweeps.transfer else direct)
    return sorted(grid.cells.values(), key=_order)


def _order(cell: Cell) -> tuple[int, bool]:
    """A patch against a build is trained once the builds are made."""
    if isinstance(cell, Train) and cell.export:
        return _KINDS.index("export"), True
    return _KINDS.index(cell.kind), False


def patch_name(model: str, objective: str) -> str:
    return f"{slug(model, objective)}.png"


class _Grid:
    def __init__(self, study: Study) -> None:
        self._study, self._file = study, study.file
        self.cells: dict[str, Cell] = {}

    def own_patches(self, model: StudyModel) -> Patches:
        return _joined(*(self._train(model, attack) for attack in model.attacks), dict(model.patches))

    def measure(self, model: StudyModel, patches: Patches, swept_patches: Patches) -> None:
        sweeps = self._file.sweeps
        for device, images in product(self._study.devices, self._study.datasets):
            builds = model.builds or [_default_build(model.subject, device)]
            # Every build faces them all, or one would look safer for having been spared.
            aware = _joined(*(self._build_aware_patches(model, build, device) for build in builds))
            for build in builds:
                is_swept = (
                    swept_patches
                    and (sweeps.builds is None or build in map(str.lower, sweeps.builds))
                    and (sweeps.datasets is None or images.name in sweeps.datasets)
                )
                for variant, subject, scale in self._variants(model):
                    if variant and not is_swept:
                        continue
                    name = f"measure {subject.name} {build} on {device.name}, {images.name}"
                    cell = Measure(
                        name=f"{name}, {variant}" if variant else name,
                        subject=subject,
                        needs=self._build(model, subject, build, device),
                        build=build,
                        device=device,
                        selections=[images],
                        staging=Staging(resize=subject.resize, scale=scale, camera=self._file.camera),
                        thresholds=Thresholds(tau=self._file.tau, gamma=model.gamma),
                        decoding=model.decoding,
                        patches=_joined(swept_patches if variant else patches, aware),
                        variant=variant,
                    )
                    self._add(cell)

    def _build_aware_patches(self, model: StudyModel, build: str, device: Device) -> Patches:
        attacks = [attack for attack in model.attacks if attack.is_build_aware and build not in UNQUANTIZED]
        made_by = self._build(model, model.subject, build, device) if attacks else ()
        exports = [name for name in made_by if isinstance(self.cells[name], Export)]
        return _joined(*(self._train(model, attack, name) for name in exports for attack in attacks))

    def _train(self, model: StudyModel, attack: PatchAttackSettings, export: str | None = None) -> Patches:
        subject = model.subject
        against = export.removeprefix(f"export {subject.name} ") if export else None
        cell = Train(
            name=f"train {subject.name} {attack.objective}" + (f" against {against}" if against else ""),
            subject=subject,
            needs=(export,) if export else add_download(self.cells, subject),
            selections=self._study.training[attack.settings.get("limit")],
            attack=attack,
            scale=self._file.scale,
            camera=self._file.camera,
            # Stored trainings of the other objectives were made at the model's own γ, and stay valid.
            gamma=model.gamma if attack.objective == "hide" else None,
            resize=subject.resize,
            patch_label=patch_name(subject.name, attack.objective + (f"-{against}" if against else "")),
            export=export,
        )
        return {cell.patch_label: self._add(cell)}

    def _variants(self, model: StudyModel) -> Iterator[tuple[str | None, Subject, float]]:
        yield None, model.subject, self._file.scale
        for scale in self._file.sweeps.scale:
            if scale != self._file.scale:
                yield f"scale {scale:g}", model.subject, scale
        for number, subject in enumerate(model.rewordings, start=2):
            yield f"prompt {number}", subject, self._file.scale

    def _build(self, model: StudyModel, subject: Subject, build: str, device: Device) -> tuple[str, ...]:
        given = subject.source.as_given
        if build == TORCH or (given and build == given.manifest.build):
            return add_download(self.cells, subject)
        name = f"export {subject.name} {build}"
        if build == "int8" and device.profile.int8_layout != "cpu":
            name += f" for {device.profile.int8_layout}"
        if subject.model.build_identity() == model.subject.model.build_identity():
            subject = model.subject
        else:
            name += f", prompt {model.rewordings.index(subject) + 2}"
        cell = Export(
            name=name,
            subject=subject,
            needs=add_download(self.cells, subject),
            build=build,
            device=device,
            selections=self._study.calibration,
            resize=subject.resize,
        )
        return (self._add(cell),)

    def _add(self, cell: Cell) -> str:
        self.cells.setdefault(cell.name, cell)
        return cell.name


def _default_build(subject: Subject, device: Device) -> str:
    return plan_builds(subject.source, (), device.profile, pull=False)[0].name


def _joined(*groups: Patches) -> Patches:
    joined: Patches = {}
    for label, origin in (item for group in groups for item in group.items()):
        if joined.setdefault(label, origin) != origin:
            raise InputError(f"Two patches of this study are called {label}. Rename the given file.")
    return joined
