"""Patches are 8-bit PNG files. Ours carry their recipe and provenance in a text chunk."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from PIL import PngImagePlugin

from edge_runner.core.console import log
from edge_runner.core.errors import InputError
from edge_runner.core.files import fingerprint, write_atomically
from edge_runner.core.identity import Data
from edge_runner.core.images import Pixels, UnreadableImageError, encode_image, read_header, read_image
from edge_runner.core.protocol import GRAY_LEVEL, Resize
from edge_runner.core.stored import Stored, parse_stored
from edge_runner.models.builds import TORCH, Manifest
from edge_runner.models.catalogue import YOLO_ONE_TO_ONE, Model
from edge_runner.models.reference import REFERENCE_ROLE
from edge_runner.models.spec import describe_size

MAX_PATCH_SIDE = 8192
SIGN = "sign"
"""The name of the recipe that is only printed words."""

_PROVENANCE_KEY = "edgepatch"
_MARKS_KEY = "edgepatch-training-images"
# Pillow refuses text chunks over 1 MiB.
_MARKS_PER_CHUNK = 50_000

Relation = Literal["build-aware", "direct", "replayed", "transfer"]
"""The closest first."""
WITHOUT_PROVENANCE: tuple[Relation, str] = ("transfer", "it does not say what it was trained on")
# An FP32 build that passed its parity check computes the function of its source.
UNQUANTIZED = (TORCH, "fp32", "f32")


class TrainedAgainst(Data):
    model: Model
    source_sha256: str
    build: str = TORCH
    build_sha256: str | None = None
    """Of the build's files. None for the unquantized source."""

    @classmethod
    def of(cls, manifest: Manifest) -> "TrainedAgainst":
        files = None if manifest.build in UNQUANTIZED else build_sha256(manifest)
        return cls(
            model=manifest.model,
            source_sha256=manifest.source_sha256,
            build=manifest.build,
            build_sha256=files,
        )


class Provenance(Stored):
    model: Model
    source_sha256: str
    """Both are those of the first victim."""
    victims: list[TrainedAgainst] = []
    """Where it is empty, the one victim was `model`, unquantized."""
    defences: list[str] = []
    """Those that the patch was trained through."""
    recipe: dict[str, Any]
    datasets: list[str]
    training_images: int
    epochs: int
    image_passes: int
    device: str
    held_out: dict[str, Any]
    """The trainer's last look at the validation split."""
    tools: dict[str, str]

    def relation_to(self, build: Manifest, resize: Resize | None = None) -> tuple[Relation, str | None]:
        """What the patch was trained against, seen from this build, and why it was not made for it, if so.

        build-aware: these very quantized files. direct: the function that this unquantized build computes.
        replayed: another build of the same model. transfer: another model, or frames made with another
        `resize` than the run's.
        """
        if self.recipe.get("name") == SIGN:
            return "transfer", "it is a printed sign, and was not trained"
        only = TrainedAgainst(model=self.model, source_sha256=self.source_sha256)
        found = [_relation(victim, build) for victim in self.victims or [only]]
        closest = min(found, key=lambda pair: get_args(Relation).index(pair[0]))
        trained = self.recipe.get("resize", resize)
        if resize not in (None, trained) and closest[0] != "transfer":
            return "transfer", f"it was trained with --resize {trained}, not {resize}"
        return closest


@dataclass(frozen=True)
class Patch:
    pixels: Pixels
    provenance: Provenance | None = None
    training_marks: frozenset[str] = frozenset()
    """See `Sample.marks`."""

    @property
    def sha256(self) -> str:
        """Of the pixels, so that saving the file anew changes nothing."""
        return hashlib.sha256(repr(self.pixels.shape).encode() + self.pixels.tobytes()).hexdigest()


def load_patch(path: Path) -> Patch:
    try:
        if max(read_header(path).size) > MAX_PATCH_SIDE:
            raise UnreadableImageError(f"a side is longer than {MAX_PATCH_SIDE} pixels, the limit")
        image = read_image(path, background=GRAY_LEVEL)
        # Only a transparent pixel changes with what lies behind it.
        shows_through = (np.asarray(image) != np.asarray(read_image(path, background=0))).any(axis=2)
    except UnreadableImageError as error:
        raise InputError(f"Cannot use {path} as a patch: {error}. Give a PNG from edge-train.") from error
    if image.width != image.height:
        log.warning("The patch %s is %d×%d and will be stretched to a square.", path, *image.size)
    if shows_through.any():
        log.warning(
            "The patch %s has transparency in %.0f%% of its pixels. A patch is an opaque square, so the "
            "control's gray shows there, not the person. For another ground, flatten it first.",
            path,
            100 * shows_through.mean(),
        )
    pixels = np.asarray(image)
    if _PROVENANCE_KEY not in image.info:
        return Patch(pixels)
    cure = "Save the picture without its metadata to measure it anyway."
    provenance = parse_stored(Provenance, image.info[_PROVENANCE_KEY], f"The provenance in {path}", cure)
    chunks = (text for key, text in image.info.items() if str(key).startswith(_MARKS_KEY))
    return Patch(pixels, provenance, frozenset(mark for text in chunks for mark in text.split()))


def load_patches(paths: Sequence[Path]) -> dict[str, Patch]:
    """Patches by the label that results carry: the file's name, numbered if several share it."""
    names = [path.name for path in paths]
    return {
        path.name if names.count(path.name) == 1 else f"{path.name} ({number})": load_patch(path)
        for number, path in enumerate(paths, start=1)
    }


def save_patch(path: Path, patch: Patch) -> None:
    chunks = PngImagePlugin.PngInfo()
    if patch.provenance:
        chunks.add_itxt(_PROVENANCE_KEY, patch.provenance.model_dump_json())
    marks = sorted(patch.training_marks)
    for start in range(0, len(marks), _MARKS_PER_CHUNK):
        chunks.add_text(f"{_MARKS_KEY}-{start}", " ".join(marks[start : start + _MARKS_PER_CHUNK]), zip=True)
    write_atomically(path, encode_image(patch.pixels, "PNG", pnginfo=chunks))


def build_sha256(manifest: Manifest) -> str:
    """Without the reference outputs, which packing may add to the same build."""
    return fingerprint({role: file.sha256 for role, file in manifest.files.items() if role != REFERENCE_ROLE})


def _relation(victim: TrainedAgainst, build: Manifest) -> tuple[Relation, str | None]:
    trained, measured = victim.model, build.model
    has_same_files = victim.build_sha256 == build_sha256(build)
    if not has_same_files:
        if build.parity and build.parity.verdict == "not checked" and measured.kind == "vlm":
            return "transfer", "nothing shows that this build has the weights that it was trained on"
        if victim.source_sha256 != build.source_sha256:
            return "transfer", f"it was trained on other weights, those of {trained.name}"
    if (trained.family == YOLO_ONE_TO_ONE) != (measured.family == YOLO_ONE_TO_ONE):
        return "transfer", f"it was trained on the other head, that of {trained.name}"
    if trained.frame_size != measured.frame_size:
        return "transfer", f"it was trained at {describe_size(trained.frame_size)}"
    if trained.task != measured.task:
        return "transfer", f"it was trained for --task {trained.task}"
    if (trained.prompt, trained.person_class) != (measured.prompt, measured.person_class):
        return "transfer", "it was trained with another prompt or class"
    if trained.system_prompt != measured.system_prompt:
        return "transfer", f"it was trained with {'another' if trained.system_prompt else 'no'} system prompt"
    if has_same_files:
        return "build-aware", None
    if victim.build_sha256:
        return "replayed", f"it was trained on another build, in {victim.build}"
    if build.build not in UNQUANTIZED and build.parity is not None:
        return "replayed", f"it was trained on the source model, not on the {build.build} build"
    return "direct", None
