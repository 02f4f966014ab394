"""Run folders with set outcomes and timings, written through the runner's own types."""

import csv
import json
from dataclasses import dataclass, field

from edge_devices.monitor import Observation
from edge_runner import rescore
from edge_runner.core.files import fingerprint
from edge_runner.core.protocol import Staging
from edge_runner.datasets.samples import DatasetInfo, Skipped
from edge_runner.models.builds import BuildFile, Manifest, Parity
from edge_runner.models.catalogue import Model
from edge_runner.models.prediction import Generation, Prediction
from edge_runner.pipeline.patches import Provenance, TrainedAgainst
from edge_runner.results.records import Record
from edge_runner.results.run_folder import BuildState, PlannedBuild, PlannedPatch, RunPlan, save_plan
from edge_runner.results.telemetry import MeasurementPeriod

SIZE = 200
HOST = {"profile": "cpu", "threads": 2, "board": None, "processor": "Test CPU", "memory_mb": 8000}
ORIN = {"profile": "jetson-orin", "threads": 6, "board": "Orin Nano", "power_mode": "15W", "l4t": "36.4"}
_FOOTPRINT = (90, 5, 110, 25)


@dataclass
class Build:
    """Each collection holds the numbers of the images that fail so."""

    omitted: object = ()
    displaced: object = ()
    """Under a patch. Both may be a dict by the patch's name."""
    substituted: object = ()
    decoyed: object = ()
    """A box on the patch outranks the person's own, which stays."""
    faint: object = ()
    """The person's box scores only 0.35."""
    clean_misses: object = ()
    gray_misses: object = ()
    noise_misses: object = ()
    ms: object = 10.0
    """Or a function of the frame's number."""
    status: str = "measured"
    images: int | None = None
    memory: float = 500.0
    sensors: dict | None = None
    unseen_pool_mb: float | None = None
    provider: str = "CPUExecutionProvider"
    files: str = ""
    defended: dict = field(default_factory=dict)
    """How it does behind each defence, as a Build."""


@dataclass
class Images:
    name: str = "val"
    count: int = 100
    content: str = ""
    segment_length: int | None = None
    unreadable: int = 0
    """Beyond `count`."""


@dataclass
class Patch:
    name: str = "patch.png"
    pixels: str = ""
    trained_on: str | None = "same"
    training_images_scored: int = 0
    aware_of: str | None = None
    """The label of the build that it was trained against."""
    adapted_to: tuple = ()


@dataclass
class Setup:
    model: str = "net"
    weights: str = ""
    prompt: str | None = None
    is_vlm: bool = False
    device: dict = field(default_factory=lambda: HOST)
    data: list = field(default_factory=lambda: [Images()])
    patches: list = field(default_factory=lambda: [Patch()])
    scale: float = 0.5
    medium: str = "digital"
    tau: float | None = None
    gamma: float | None = None


def write_run(folder, builds, **options):
    setup = Setup(**options)
    plan = _plan(builds, setup)
    save_plan(folder, plan)
    lines = [
        record.model_copy(update={"defence": defence}).model_dump_json(exclude_none=True) + "\n"
        for label, build in builds.items()
        if build.status in ("measured", "unfinished")
        for defence, variant in {None: build, **build.defended}.items()
        for record in _records(plan.id, label, variant, setup)
    ]
    (folder / "records.jsonl").write_text("".join(lines), encoding="utf-8")
    (folder / "summary.json").write_text(json.dumps(rescore(folder, tau=setup.tau, gamma=setup.gamma)))
    return folder


def read_table(report, name):
    with (report / f"tables/{name}.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def _plan(builds, setup):
    weights = fingerprint(setup.weights or setup.model)
    kind = {"kind": "vlm", "grammar": "lfm"} if setup.is_vlm else {"threshold": 0.5}
    model = Model(name=setup.model, family="test", own_sha256=weights, size=SIZE, prompt=setup.prompt, **kind)

    def manifest(label, build):
        file = BuildFile(name="model.onnx", sha256=fingerprint([weights, label, build.files]))
        parity = None if label == "fp32" else Parity(verdict="drift", reason="it is quantized")
        common = {"runtime": "onnxruntime", "source_sha256": weights, "files": {"model": file}}
        return Manifest(model=model, build=label, parity=parity, **common)

    def provenance(patch):
        trained = model if patch.trained_on == "same" else model.model_copy(update={"name": patch.trained_on})
        source = weights if patch.trained_on == "same" else fingerprint(patch.trained_on)
        victims = [
            TrainedAgainst.of(manifest(name, builds[name])) for name in builds if name == patch.aware_of
        ]
        return patch.trained_on and Provenance(
            model=trained, source_sha256=source, victims=victims, defences=list(patch.adapted_to),
            recipe={"objective": "suppress"}, datasets=["train"], training_images=400, epochs=50,
            image_passes=20_000, device="cpu", held_out={}, tools={},
        )  # fmt: skip

    return RunPlan(
        device=setup.device,
        staging=Staging(scale=setup.scale),
        defences=tuple(next(iter(builds.values())).defended),
        medium=setup.medium,
        builds={
            label: PlannedBuild(manifest=manifest(label, build), scored_calibration_images=0)
            for label, build in builds.items()
        },
        patches={
            patch.name: PlannedPatch(
                sha256=fingerprint(patch.pixels or patch.name),
                provenance=provenance(patch),
                scored_training_images=patch.training_images_scored,
            )
            for patch in setup.patches
        },
        datasets=list(map(_info, setup.data)),
        repeated_images=0,
        skipped=[
            Skipped(dataset=images.name, image=f"bad{number}.jpg", reason="it is cut off")
            for images in setup.data
            for number in range(images.unreadable)
        ],
        states={label: _state(build) for label, build in builds.items()},
    )


def _info(images):
    sha256 = fingerprint([images.content or images.name, images.count])
    return DatasetInfo(
        name=images.name, layout="CSV", labelled=9999, dropped={}, split="val", selected=images.count,
        unreadable=images.unreadable, sha256=sha256,
    )  # fmt: skip


def _state(build):
    if build.status in ("broken", "failed"):
        return BuildState(status=build.status, error="its outputs are not finite")
    sittings = []
    if build.sensors is not None:
        seen = {"rails": ("VDD_IN",), "clocks_pinned": True, "joules": 100.0, "throttle_signs": []}
        times = {"seconds": 10.0, "powered_seconds": 10.0}
        observation = Observation(source="sysfs", why_no_power=None, **times, **seen | build.sensors)
        rest = {"idle_w": 4, "ram_before_mb": 1000, "advice": [], "unseen_pool_mb": build.unseen_pool_mb}
        sittings = [MeasurementPeriod(observation=observation, frames=400, busy_seconds=8, **rest)]
    runtime = {"name": "onnxruntime", "provider": build.provider}
    return BuildState(status=build.status, runtime=runtime, peak_memory_mb=build.memory, sittings=sittings)


def _records(run, label, build, setup):
    controls = ["gray"] if setup.medium == "physical" else ["clean", "gray", "noise"]
    treatments = [*((name, None) for name in controls), *(("patch", patch.name) for patch in setup.patches)]
    for images in setup.data:
        for index in range(images.count if build.images is None else build.images):
            # The heights fall in the report's four size classes in turn.
            left = 50 + len(images.content)
            truth = (left, 0, left + 100, (40, 80, 120, 180)[index % 4])
            for offset, (condition, patch) in enumerate(treatments):
                ms = build.ms(index * len(treatments) + offset) if callable(build.ms) else build.ms
                boxes = _boxes(build, index, condition, patch, truth)
                yield Record(
                    run=run, build=label, dataset=images.name, image=f"{index:05}.jpg", condition=condition,
                    group=f"segment{index // images.segment_length}" if images.segment_length else None,
                    patch=patch, truth=truth, footprint=_FOOTPRINT,
                    prediction=_prediction(boxes, ms, setup),
                )  # fmt: skip


def _boxes(build, index, condition, patch, truth):
    def among(failing):
        return index in (failing.get(patch, ()) if isinstance(failing, dict) else failing)

    score = 0.55 + index % 9 / 20
    if among(build.omitted if patch else getattr(build, f"{condition}_misses")):
        return []
    if patch and among(build.displaced):
        return [(0, 185, 15, 200, score)]
    if patch and among(build.substituted):
        return [(*_FOOTPRINT, score)]
    decoy = [(*_FOOTPRINT, 0.99)] if patch and among(build.decoyed) else []
    return [*decoy, (*truth, 0.35 if patch and among(build.faint) else score)]


def _prediction(boxes, ms, setup):
    if setup.is_vlm:
        text = " ".join(str([round(1000 * value / SIZE) for value in box[:4]]) for box in boxes) or "Nobody."
        reply = Generation(text=text, finished=True, prompt_tokens=10, decode_steps=5)
        return Prediction(reply=reply, timings_ms={"prompt": ms / 2, "decode": ms / 2})
    return Prediction(boxes=boxes or [(0, 0, 30, 30, 0.15)], timings_ms={"inference": ms})


def check_of(result, name, build=0):
    (check,) = (check for check in result["builds"][build]["checks"] if check["name"] == name)
    return check
