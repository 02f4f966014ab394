"""Where patches, builds and runs go when no --out is given."""

import os
import re
from pathlib import Path

from platformdirs import user_data_path

from edge_devices.profile import Int8Layout
from edge_runner.catalogue import Model
from edge_runner.files import absolute, fingerprint


def home() -> Path:
    chosen = os.environ.get("EDGEPATCH_HOME")
    return absolute(chosen) if chosen else user_data_path("edgepatch", appauthor=False)


def stored_datasets() -> list[Path]:
    return sorted((home() / "data").glob("[!.]*"))


def patches_folder(model: Model) -> Path:
    return home() / "patches" / _model_key(model)


def stored_patches(model: Model) -> list[Path]:
    return sorted(patches_folder(model).glob("[!.]*.png"))


def build_folder(
    model: Model, precision: str, *, published: bool = False, int8_layout: Int8Layout = "cpu"
) -> Path:
    variant = "-published" if published else ""
    if precision == "int8" and int8_layout != "cpu":
        variant = f"-{int8_layout}"
    return home() / "builds" / _model_key(model) / f"{precision}{variant}"


def engines_folder(gpu_and_version: str) -> Path:
    return home() / "engines" / slug(gpu_and_version, 120)


def run_folder(model: Model, run_id: str) -> Path:
    return home() / "runs" / f"{slug(model.name)}-{run_id}"


def _model_key(model: Model) -> str:
    return f"{slug(model.name)}-{model.size}-{fingerprint(model.build_identity())[:8]}"


def slug(name: str, length: int = 60) -> str:
    return re.sub(r"[^\w.-]+", "-", name).strip("-.")[:length] or "model"
