"""The steps that come before measuring. Each keeps its work under the hash of what decides it."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar

from pydantic_core import to_jsonable_python

from edge_bench.study.machines import Machine
from edge_bench.study.parts import Device, Images, PatchAttackSettings, Subject, shared_options
from edge_runner.core import Camera, InputError, Resize, fingerprint, has_extra, log, store_home
from edge_runner.loading import cache_folder, is_whole, resolve_source
from edge_runner.models import YOLO_ONNX, Model, is_build_folder, load_build
from edge_runner.pipeline import build_sha256
from host_trainer.attacks import Budget, Recipe, make_budget, make_recipe
from host_trainer.training import checkpoint_path

Result = dict[str, Any]
Inputs = Mapping[str, Result]
"""The results of other cells, by their names."""


def added_fields(settings: Any, frozen_keys: Collection[str] = ()) -> dict[str, Any]:
    """As `Settings.added_settings`, for a dataclass: the fields beyond `frozen_keys` that left a default."""
    added = {}
    for each in fields(settings):
        default = each.default if each.default_factory is MISSING else each.default_factory()
        if each.name not in frozen_keys and default not in (MISSING, value := getattr(settings, each.name)):
            added[each.name] = to_jsonable_python(value)
    return added


@dataclass(frozen=True, kw_only=True)
class Cell(ABC):
    kind: ClassVar[str]
    name: str
    subject: Subject
    needs: tuple[str, ...] = ()
    """Cells without which this one is skipped."""
    selections: Sequence[Images] = ()
    """The labelled images that it reads."""
    home: Path = field(default_factory=store_home)

    @property
    def wants(self) -> tuple[str, ...]:
        """Cells that this one waits for, and can do without."""
        return ()

    @property
    def uses_gpu(self) -> bool:
        return False

    @property
    def board(self) -> str | None:
        return None

    @property
    def input_files(self) -> list[Path | None]:
        """Those that a cluster's workers must see."""
        data = (path for i in self.selections if i.info for path in (i.path, i.options["exclude"]))
        return [self.subject.source.path, *data]

    def check_inputs_stand(self) -> None:
        """A study may run for days. Work on files that changed meanwhile would be kept under a wrong hash."""
        subject = self.subject
        changed = [i.path for i in self.selections if i.read().info.sha256 != i.sha256]
        if subject.source.path and resolve_source(subject.given, **subject.options).model != subject.model:
            changed.append(subject.source.path)
        if changed:
            raise InputError(f"{changed[0]} changed while the study ran. Repeat the command.")

    def can_do_with(self, inputs: Inputs) -> bool:
        return all(name in inputs for name in self.needs)

    @abstractmethod
    def folder(self, inputs: Inputs) -> Path: ...

    @abstractmethod
    def finished(self, inputs: Inputs, machines: Sequence[Machine]) -> Result | None:
        """The result, if the store has it. Nothing is run or downloaded."""

    @abstractmethod
    def run(self, inputs: Inputs) -> None: ...

    def _weights(self, inputs: Inputs) -> list[str | None]:
        """Hashes of the files that the cell starts from, and how they are read where that has changed."""
        given = self.subject.source.as_given
        reading = given.manifest.head.identity().values() if given and given.manifest.head else ()
        return [self.subject.model.own_sha256, *(inputs[name]["sha256"] for name in self.needs), *reading]

    def _added_settings(self) -> dict[str, Any]:
        return added_fields(self, ("needs", "home", "subject", "selections", "export", "variant"))

    def _keyed(self, *contents: object) -> Path:
        """`contents` is what the first release hashed. Give a later setting a field with a default."""
        added = self._added_settings()
        return self.home / "cells" / self.kind / fingerprint([*contents, added] if added else contents)[:20]


@dataclass(frozen=True, kw_only=True)
class Download(Cell):
    kind = "download"

    def folder(self, inputs: Inputs) -> Path:
        return self._keyed(self.subject.model.checkpoint)

    def finished(self, inputs: Inputs, machines: Sequence[Machine]) -> Result | None:
        if not _is_cached(self.subject.model):
            return None
        return {"sha256": self.subject.source.torch_build.manifest.source_sha256}

    def run(self, inputs: Inputs) -> None:
        log.info("Weights: %s", self.subject.source.torch_build.location)


def download_name(subject: Subject | None) -> str | None:
    return f"download {subject.model.checkpoint}" if subject and not subject.source.path else None


def add_download(cells: dict[str, Cell], subject: Subject | None) -> tuple[str, ...]:
    """What a cell that loads this model needs."""
    if subject and (name := download_name(subject)):
        return (cells.setdefault(name, Download(name=name, subject=subject)).name,)
    return ()


@dataclass(frozen=True, kw_only=True)
class Train(Cell):
    kind = "train"
    attack: PatchAttackSettings
    scale: float
    resize: Resize
    camera: Camera
    gamma: float | None
    patch_label: str
    export: str | None = None
    """The cell that makes the build to attack. None where the model is attacked as it was given."""

    @property
    def budget(self) -> Budget:
        settings = self.attack.settings
        return make_budget(self.recipe, settings.get("epochs"), settings.get("passes"))

    @property
    def device(self) -> str:
        return str(self.attack.settings.get("device", "cpu"))

    @property
    def uses_gpu(self) -> bool:
        return self.device.startswith("cuda")

    @property
    def recipe(self) -> Recipe:
        chosen = {key: value for key, value in self.attack.settings.items() if key in Recipe.model_fields}
        name = self.attack.settings.get("recipe")
        return make_recipe(
            self.attack.objective,
            name,
            scale=self.scale,
            resize=self.resize,
            camera=self.camera,
            gamma=self.gamma,
            **chosen,
        )

    def folder(self, inputs: Inputs) -> Path:
        images = [images.sha256 for images in self.selections]
        weights, given = self._weights(inputs), self.subject.source.as_given
        if given and (given.manifest.build, given.manifest.model.family) != ("fp32", YOLO_ONNX):
            weights.append(build_sha256(given.manifest))
        return self._keyed(weights, self.subject.model.identity(), images, self.recipe.identity())

    def model_options(self, inputs: Inputs) -> dict[str, Any]:
        """Arguments of `train_patch`."""
        subject = self.subject
        if self.export is None:
            return {"model": subject.given}
        source = [subject.given] if subject.model.kind == "vlm" else []
        return {"model": inputs[self.export]["path"], "source": source}

    def patch_file(self, inputs: Inputs) -> Path:
        return self.folder(inputs) / f"{self.budget.unit}-{self.budget.amount}.png"

    def furthest_checkpoint(self, inputs: Inputs) -> Path | None:
        """Its own, or that of a shorter training: its length changes no step."""
        budget = self.budget
        by_length = {
            int(path.name.removeprefix(f"{budget.unit}-").partition(".")[0]): path
            for path in self.folder(inputs).glob(f"{budget.unit}-[0-9]*.png.checkpoint")
        }
        return by_length.get(max((length for length in by_length if length <= budget.amount), default=0))

    def finished(self, inputs: Inputs, machines: Sequence[Machine]) -> Result | None:
        path = self.patch_file(inputs)
        return {"path": str(path)} if path.is_file() else None

    def run(self, inputs: Inputs) -> None:
        from host_trainer.training import train_patch

        path, earlier = self.patch_file(inputs), self.furthest_checkpoint(inputs)
        if earlier and earlier != checkpoint_path(path):
            shutil.copyfile(earlier, path.with_name(".partial")).replace(checkpoint_path(path))
        # The batch is part of the cell's hash and the device is not, so the device must not choose it.
        settings: dict[str, Any] = {**self.attack.settings, "batch_size": self.recipe.batch_size}
        train_patch(
            **self.model_options(inputs),
            data=[images.path for images in self.selections],
            out=path,
            objective=self.attack.objective,
            scale=self.scale,
            camera=self.camera,
            gamma=self.gamma,
            resize=self.resize,
            **shared_options(self.selections),
            **settings,
            **self.subject.options,
        )


@dataclass(frozen=True, kw_only=True)
class Export(Cell):
    kind = "export"
    build: str
    device: Device
    resize: Resize

    def folder(self, inputs: Inputs) -> Path:
        # Other builds only check themselves on the images.
        calibration = [self.device.profile.int8_layout, self.resize, [i.sha256 for i in self.selections]]
        identity = self.subject.model.build_identity()
        return self._keyed(self._weights(inputs), identity, self.build, self.build == "int8" and calibration)

    def finished(self, inputs: Inputs, machines: Sequence[Machine]) -> Result | None:
        folder = self.folder(inputs)
        with suppress(InputError):
            if is_build_folder(folder) and not (manifest := load_build(folder).manifest).is_broken:
                hashes = sorted(file.sha256 for file in manifest.files.values())
                return {"path": str(folder), "sha256": fingerprint(hashes)}
        return None

    def run(self, inputs: Inputs) -> None:
        from edge_export.export import export_build

        export_build(
            self.subject.given,
            self.build,
            data=[images.path for images in self.selections],
            **shared_options(self.selections),
            resize=self.resize,
            out=self.folder(inputs),
            device="jetson-orin" if self.device.profile.int8_layout == "tensorrt" else "cpu",
            overwrite=True,
            # One build serves every task.
            **{name: value for name, value in self.subject.options.items() if name != "task"},
        )


def _is_cached(model: Model) -> bool:
    if model.is_ultralytics:
        return (cache_folder() / str(model.checkpoint)).is_file()
    if not has_extra("hf"):
        return False
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(str(model.checkpoint), "config.json")
    return isinstance(config, str) and is_whole(Path(config).parent)
