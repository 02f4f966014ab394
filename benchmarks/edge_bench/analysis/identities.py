"""What makes two things the same, which is never their name."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from edge_runner.core import PERSON, fingerprint
from edge_runner.models import REFERENCE_ROLE, Manifest
from edge_runner.results import DatasetMetrics, Run


class BuildKey(NamedTuple):
    """A build as it would ship."""

    model: str
    precision: str
    runtime: str
    gamma: float | None
    prompt: str | None
    max_tokens: int
    files: str
    defence: str | None
    system_prompt: str | None


class Setting(NamedTuple):
    """What two results must share for their rates to be compared."""

    dataset: str
    medium: str
    resize: str
    scale: float
    seed: int | None
    """Of the random placement or the camera, where there is one."""
    tau: float
    own_prompt: bool = True
    class_name: str = PERSON
    targets: str = "single"
    every_s: float | None = None
    camera: str = "none"
    task: str = "boxes"


def _model_key(manifest: Manifest) -> str:
    model = manifest.model
    # Each published GGUF is its own source, so only the checkpoint's id joins one model's builds.
    is_unchecked = manifest.parity and manifest.parity.verdict == "not checked"
    is_published = model.kind == "vlm" and model.checkpoint and is_unchecked
    weights = model.checkpoint if is_published else manifest.source_sha256
    # A model with a prompt has no class numbers.
    added = model.height, model.prompt and model.class_name != PERSON and model.class_name, model.is_presence
    return fingerprint([weights, model.size, model.person_class, *filter(None, added)])


def build_key(manifest: Manifest, entry: Run) -> BuildKey:
    return BuildKey(
        _model_key(manifest),
        manifest.build,
        _runtime_name(manifest, entry),
        entry["protocol"]["gamma"],
        manifest.model.prompt,
        manifest.model.max_tokens,
        fingerprint(sorted(file.sha256 for role, file in manifest.files.items() if role != REFERENCE_ROLE)),
        entry["defence"],
        manifest.model.system_prompt,
    )


def _runtime_name(manifest: Manifest, entry: Run) -> str:
    """What really ran the build: one ONNX file can go through TensorRT or any provider."""
    name, provider = entry["runtime"].get("name", manifest.runtime), entry["runtime"].get("provider", "CPU")
    short = provider.removesuffix("ExecutionProvider").lower()
    return str(name if short == "cpu" else f"{name}-{short}")


def setting_of(entry: Run, dataset: DatasetMetrics) -> Setting:
    protocol = entry["protocol"]
    camera = protocol.get("camera", "none")
    seed = protocol["seed"] if protocol["eot"] or camera != "none" else None
    return Setting(
        *(
            dataset["sha256"],
            protocol["medium"],
            protocol["resize"],
            protocol["scale"],
            seed,
            protocol["tau"],
        ),
        class_name=protocol.get("class_name", PERSON),
        targets=dataset.get("target_choice", "single"),
        every_s=dataset.get("every_s"),
        camera=camera,
        task=protocol.get("task", "boxes"),
    )


def conditions_of(entry: Run, siblings: Sequence[Run]) -> str:
    """All that two latencies must share to be compared, as JSON. A build that never ran takes its run's."""
    ran = entry if entry["images"] else next((other for other in siblings if other["images"]), entry)
    gpu = ran["runtime"].get("gpu") or ran["runtime"].get("device")
    facts = {
        **ran["device"],
        # Free memory varies, and a profile's settings choose the runtime, which is what one compares.
        "memory_mb": None,
        "settings": None,
        "gpu": None if ran["device"].get("board") or gpu == "cpu" else gpu,
        "clocks_pinned": ran["telemetry"]["clocks_pinned"],
        "simulated": ran["simulated"] or None,
    }
    return json.dumps({name: value for name, value in facts.items() if value is not None}, sort_keys=True)
