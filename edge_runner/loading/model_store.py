"""Where the store keeps the patches, builds and runs of one model, and why a lookup finds none."""

import re
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import get_args

from filelock import FileLock, Timeout

from edge_devices.profile import Int8Layout
from edge_runner.core.classes import PERSON
from edge_runner.core.console import log, silenced
from edge_runner.core.errors import InputError
from edge_runner.core.files import fingerprint, make_folder
from edge_runner.core.identity import differing_keys
from edge_runner.core.store import slug, store_home
from edge_runner.loading.input_size import spell_size
from edge_runner.models.builds import is_build_folder, read_manifest
from edge_runner.models.catalogue import Model
from edge_runner.pipeline.patches import Patch, load_patch

_LAID_OUT_FOR = {"cpu": "CPUs", "tensorrt": "TensorRT"}


def patches_folder(model: Model) -> Path:
    return store_home() / "patches" / _patches_key(model)


def stored_patches(model: Model) -> list[Path]:
    """Those in its folder, and those that were trained against it together with another model."""
    folder = patches_folder(model)
    own = sorted(folder.glob("[!.]*.png"))
    shared: dict[str, Path] = {}
    for path in sorted(folder.parent.glob("[!.]*/[!.]*.png")):
        if path.parent != folder and (sha256 := _pixels_if_shared(path, model)):
            shared.setdefault(sha256, path)
    # A bundle leaves its own copy of such a patch.
    copies = {_pixels_if_shared(path, model) for path in own} if shared else set()
    return own + [path for sha256, path in shared.items() if sha256 not in copies]


def build_folder(
    model: Model, precision: str, *, published: bool = False, int8_layout: Int8Layout = "cpu"
) -> Path:
    variant = "-published" if published else ""
    if precision == "int8" and int8_layout != "cpu":
        variant = f"-{int8_layout}"
    return store_home() / "builds" / _model_key(model) / f"{precision}{variant}"


def build_lock(model: Model, precision: str) -> AbstractContextManager[object]:
    """Wait while another command makes such a build for the store. The lock dies with its process."""
    make_folder(store_home() / "locks")
    lock = FileLock(store_home() / "locks" / f"{_model_key(model)}-{precision}.lock")
    try:
        return lock.acquire(timeout=0)
    except Timeout:
        log.warning("Another command is making the %s build of %s; waiting for it.", precision, model.name)
        return lock.acquire()


def stored_run_folder(model: Model, run_id: str) -> Path:
    return store_home() / "runs" / f"{slug(model.name)}-{run_id}"


def why_no_patch(model: Model) -> str:
    if model.is_function:
        return "A function gives no gradient, so find one with edge-train --search, or pass --patch ready."
    paths = (path for folder in _namesakes(model, "patches") for path in sorted(folder.glob("[!.]*.png")))
    made_for = {
        path: patch.provenance.model
        for path in paths
        if (patch := _patch_if_sound(path)) and patch.provenance
    }
    if nearest := _nearest(model, made_for):
        path, difference = nearest
        return (
            f"It has {path}, but {difference}. Train a new one with edge-train, or pass that one as --patch "
            "to try it as a transfer attack."
        )
    return "Train one with edge-train, or pass --patch ready."


def why_no_build(model: Model, precision: str, folder: Path, layout: Int8Layout) -> str:
    """A clause that goes on from the lack of a build in `folder`; empty where there never was one."""
    if is_build_folder(folder) and (parity := read_manifest(folder).parity):
        return f" (the one that it has is broken: {parity.reason})"
    for other in get_args(Int8Layout) if precision == "int8" else ():
        if other != layout and is_build_folder(build_folder(model, precision, int8_layout=other)):
            return (
                f" (the layout differs: the one that it has is laid out for {_LAID_OUT_FOR[other]}, and this "
                f"device needs one for {_LAID_OUT_FOR[layout]})"
            )
    made_for = {}
    for namesake in _namesakes(model, "builds"):
        with suppress(InputError):
            made_for[namesake / folder.name] = read_manifest(namesake / folder.name).model
    if nearest := _nearest(model, made_for):
        return f" (it has {nearest[0]}, but {nearest[1]})"
    return ""


def _nearest(model: Model, made_for: dict[Path, Model]) -> tuple[Path, str] | None:
    found = [(path, causes) for path, other in made_for.items() if (causes := _differences(other, model))]
    if not found:
        return None
    path, causes = min(found, key=lambda pair: (len(pair[1]), -pair[0].stat().st_mtime))
    return path, " and ".join(causes)


def _differences(earlier: Model, model: Model) -> list[str]:
    size = f"that was made for --size {spell_size(earlier.frame_size)}"
    is_person = earlier.class_name == model.class_name == PERSON
    chosen = f"--person-class {earlier.person_class}" if is_person else f"--class '{earlier.class_name}'"
    prompt = "another --prompt" if earlier.class_name == model.class_name else chosen
    causes = {
        "weights": "the model's weights have changed since that was made",
        "size": size,
        "height": size,
        "prompt": f"that was made for {prompt}",
        "person_class": f"that was made for {chosen}",
        "head": "that was made for the other head",
        "task": f"that was made for --task {earlier.task}",
    }
    keys = differing_keys(earlier.build_identity(), model.build_identity())
    if not keys and _patches_key(earlier) != _patches_key(model):
        keys = ["person_class" if earlier.task == model.task else "task"]
    return list(dict.fromkeys(causes[key] for key in keys))


def _namesakes(model: Model, kind: str) -> list[Path]:
    """The folders, among `builds` or `patches`, of other models with this one's name."""
    pattern = re.compile(rf"{re.escape(slug(model.name))}-\d+(x\d+)?-[0-9a-f]{{8}}")
    own = _patches_key(model) if kind == "patches" else _model_key(model)
    folders = sorted((store_home() / kind).glob("*"))
    return [path for path in folders if pattern.fullmatch(path.name) and path.name != own]


def _pixels_if_shared(path: Path, model: Model) -> str | None:
    patch = _patch_if_sound(path)
    victims = patch.provenance.victims if patch and patch.provenance else ()
    is_shared = any(_patches_key(victim.model) == _patches_key(model) for victim in victims)
    return patch.sha256 if patch and is_shared else None


def _patch_if_sound(path: Path) -> Patch | None:
    """A damaged patch is reported when the model of its folder is measured, and stops no other."""
    with suppress(InputError), silenced():
        return load_patch(path)
    return None


def _patches_key(model: Model) -> str:
    """One build of a VLM serves every class and task, but a patch is made for one."""
    added = model.added_settings() if model.kind == "vlm" else {}
    return _model_key(model, **{key: added[key] for key in ("class_name", "task") if key in added})


def _model_key(model: Model, **more: str) -> str:
    identity = fingerprint(model.build_identity() | more)
    return f"{slug(model.name)}-{spell_size(model.frame_size)}-{identity[:8]}"
