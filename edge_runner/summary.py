"""Computes summary.json from a run's records, with no inference."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

from edge_runner import verdicts
from edge_runner.catalogue import Model
from edge_runner.files import PathLike, absolute
from edge_runner.latency import MIN_SAMPLES, Timings, latency_figures
from edge_runner.metrics import Graded, attack_figures, compare_builds
from edge_runner.outcomes import Outcome, gamma_of, grade
from edge_runner.patches import transfer_reason
from edge_runner.protocol import GRAY_LEVEL, Thresholds
from edge_runner.records import read_records
from edge_runner.run_folder import RECORDS, BuildState, RunPlan, read_plan
from edge_runner.scenes import CLEAN, GRAY, NOISE, Treatment
from edge_runner.statistics import Groups
from edge_runner.stored import FORMAT, from_options
from edge_runner.telemetry import energy_figures, latency_conditions, telemetry_figures, why_not_measured
from edge_runner.worst_case import replayed_against_aware, worst_case_figures

ImageKey = tuple[str, str]
"""Dataset and image."""

_SHARED_ENERGY = dict.fromkeys(("joules_per_image", "joules_per_image_above_idle"))


@dataclass
class GradedBuild:
    images: dict[ImageKey, dict[Treatment, Outcome]] = field(default_factory=dict)
    timings: dict[Treatment, Timings] = field(default_factory=lambda: defaultdict(Timings))
    groups: dict[ImageKey, str] = field(default_factory=dict)
    """Of the images that belong to one. Two datasets never share a group."""
    defended: dict[str, "GradedBuild"] = field(default_factory=dict)
    """The same build behind each defence."""

    def behind(self, defence: str | None) -> "GradedBuild":
        return self if defence is None else self.defended[defence]

    def by_dataset(self, dataset: str | None) -> tuple[list[Graded], Groups | None]:
        """The images of one dataset or of all, and their groups."""
        keys = [key for key in self.images if dataset in (None, key[0])]
        return [self.images[key] for key in keys], self.groups_of(keys)

    def groups_of(self, keys: Iterable[ImageKey]) -> list[str | None] | None:
        return [self.groups.get(key) for key in keys] if self.groups else None


def rescore(run: PathLike, *, tau: float | None = None, gamma: float | None = None) -> dict[str, Any]:
    """The summary of the run folder `run` at other thresholds. Runs no model and writes nothing."""
    thresholds = from_options(Thresholds, tau=tau, gamma=gamma)
    folder = absolute(run)
    plan = read_plan(folder)
    return summarise(plan, grade_records(folder, plan, thresholds), thresholds)


def grade_records(folder: Path, plan: RunPlan, thresholds: Thresholds) -> dict[str, GradedBuild]:
    """Grades of the images that have a record for every condition, in the builds that ran properly."""
    graded = {
        label: GradedBuild(defended={name: GradedBuild() for name in plan.defences}) for label in plan.builds
    }
    unusable = {label for label, state in plan.states.items() if state.status in ("broken", "failed")}
    for record in read_records(folder / RECORDS, plan.id):
        if record.build in unusable:
            continue
        build, treatment = graded[record.build].behind(record.defence), (record.condition, record.patch)
        model = plan.builds[record.build].manifest.model
        outcome = grade(record.prediction, record.truth, record.footprint, model, thresholds, record.window)
        build.images.setdefault((record.dataset, record.image), {})[treatment] = outcome
        build.timings[treatment].add(record.prediction)
        if record.group is not None:
            build.groups[record.dataset, record.image] = f"{record.dataset}\0{record.group}"
    conditions = len([GRAY] if plan.medium == "physical" else [CLEAN, GRAY, NOISE]) + len(plan.patches)
    for build in graded.values():
        variants = [build, *build.defended.values()]
        whole = set.intersection(
            *({k for k, i in v.images.items() if len(i) == conditions} for v in variants)
        )
        for variant in variants:
            variant.images = {key: image for key, image in variant.images.items() if key in whole}
    return graded


def summarise(plan: RunPlan, graded: dict[str, GradedBuild], thresholds: Thresholds) -> dict[str, Any]:
    patches: list[str | None] = [*plan.patches] or [None]
    defences = (None, *plan.defences)
    variants = {(label, name): build.behind(name) for label, build in graded.items() for name in defences}
    runs = [_run(plan, *key, patch, variants[key], thresholds) for key in variants for patch in patches]
    worst = [_worst_case(plan, *key, part) for key, part in variants.items() if plan.patches and part.images]
    comparisons = [
        _comparison(names, defence, patch, *(variants[name, defence] for name in names))
        for names in combinations([label for label in graded if graded[label].images], 2)
        for defence in defences
        for patch in patches
    ]
    return {
        "format": FORMAT,
        "verdict": verdicts.overall(runs),
        "runs": runs,
        "worst_case": worst,
        "comparisons": comparisons,
    }


def _comparison(
    names: tuple[str, str], defence: str | None, patch: str | None, first: GradedBuild, second: GradedBuild
) -> dict[str, Any]:
    keys = [key for key in first.images if key in second.images]
    pairs = [(first.images[key], second.images[key]) for key in keys]
    comparison = {"first": names[0], "second": names[1], "defence": defence, "patch": patch}
    comparison |= compare_builds(pairs, patch, first.groups_of(keys))
    return {**comparison, "verdict": verdicts.of_comparison(comparison)}


def _worst_case(plan: RunPlan, label: str, defence: str | None, graded: GradedBuild) -> dict[str, Any]:
    def figures(dataset: str | None) -> dict[str, Any]:
        images, groups = graded.by_dataset(dataset)
        return worst_case_figures(images, list(plan.patches), groups)

    relations = {name: _patch(plan, label, defence, name)["relation"] for name in plan.patches}
    images, groups = graded.by_dataset(None)
    case = {
        "model": plan.builds[label].manifest.model.name,
        "build": label,
        "defence": defence,
        "patches": list(plan.patches),
        **figures(None),
        "datasets": [{"name": info.name, **figures(info.name)} for info in plan.datasets],
        "replayed_against_build_aware": replayed_against_aware(images, relations, groups),
    }
    return {**case, "verdict": verdicts.of_worst_case(case)}


def _run(
    plan: RunPlan,
    label: str,
    defence: str | None,
    patch: str | None,
    graded: GradedBuild,
    thresholds: Thresholds,
) -> dict[str, Any]:
    planned, state = plan.builds[label], plan.states.get(label, BuildState())
    manifest, model = planned.manifest, planned.manifest.model
    treatments = [CLEAN, GRAY, NOISE, ("patch", patch)]

    def figures(dataset: str | None) -> dict[str, Any]:
        images, groups = graded.by_dataset(dataset)
        found = attack_figures(images, patch, groups)
        return found if graded.images else {**dict.fromkeys(found), "images": 0}

    telemetry = telemetry_figures(state.sittings)
    latency = latency_figures({key[0]: graded.timings[key] for key in treatments if key in graded.timings})
    for part in (latency, *latency["by_condition"].values()):
        part |= latency_conditions(part["samples"], plan.device, telemetry)
    control = GRAY if plan.medium == "physical" else CLEAN
    run = {
        "model": model.name,
        "build": label,
        "defence": defence,
        "status": state.status,
        "error": state.error,
        "patch": None if patch is None else _patch(plan, label, defence, patch),
        "device": plan.device,
        "simulated": bool(plan.device.get("simulated")),
        "runtime": state.runtime,
        "device_parity": state.device_parity and state.device_parity.model_dump(),
        "protocol": {
            "medium": plan.medium,
            "size": model.size,
            "prompt": model.prompt,
            **(_decoding(model) if model.kind == "vlm" else {"person_class": model.person_class}),
            "tau": thresholds.tau,
            "gamma": gamma_of(model, thresholds),
            "gray_level": GRAY_LEVEL,
            **plan.staging.model_dump(),
        },
        **figures(None),
        "latency_ms": latency,
        "energy": energy_figures(state.sittings) | (_SHARED_ENERGY if plan.defences else {}),
        "telemetry": telemetry,
        "peak_memory_mb": state.peak_memory_mb,
        "datasets": [{**info.model_dump(), **figures(info.name)} for info in plan.datasets],
        "skipped": [skip.model_dump() for skip in plan.skipped],
        "repeated_images": plan.repeated_images,
        "scored_calibration_images": planned.scored_calibration_images,
        "ignores_its_input": _ignores_its_input(graded),
        "example_reply": next(
            (i[control].excerpt for i in graded.images.values() if i[control].excerpt), None
        ),
        "manifest": manifest.model_dump(mode="json", exclude={"calibration": {"marks"}}),
    }
    run["not_measured"] = _not_measured(run) | (
        why_not_measured(state.sittings, run) if run["images"] else {}
    )
    if plan.defences and run["images"] and run["energy"]["mean_w"] is not None:
        run["not_measured"]["energy"] = "defended and undefended frames took turns under one meter"
    run["verdict"] = verdicts.of_run(run)
    run["warnings"] = verdicts.warnings(run)
    return run


def _decoding(model: Model) -> dict[str, Any]:
    return {"grammar": model.grammar, "max_tokens": model.max_tokens}


def _patch(plan: RunPlan, build: str, defence: str | None, label: str) -> dict[str, Any]:
    patch, manifest = plan.patches[label], plan.builds[build].manifest
    made, reason = patch.provenance, transfer_reason(patch.provenance, manifest)
    return {
        "name": label,
        "attack": "transfer" if reason else "direct",
        "relation": made.relation_to(manifest) if made else "transfer",
        "transfer_reason": reason,
        "adapted": None if defence is None else made is not None and defence in made.defences,
        **patch.model_dump(mode="json"),
    }


def _ignores_its_input(graded: GradedBuild) -> bool:
    answers = {(o.box, o.top_score) for image in graded.images.values() for o in image.values()}
    return len(answers) == 1 and next(iter(answers))[0] is not None


def _not_measured(run: dict[str, Any]) -> dict[str, str]:
    """The reason for each figure that is null."""
    if not run["images"]:
        return {"all": run["error"] or "no image was measured"}
    reasons = {}
    if run["gray_hits"] == 0:
        reasons["casr"] = reasons["noise_casr"] = "the build found nobody under the gray control"
    if run["patch"] is None:
        reasons["casr"] = "there was no patch"
    if run["protocol"]["medium"] == "physical":
        reasons["clean_rate"] = reasons["noise_casr"] = (
            "the photographs show only the gray sheet and the patch"
        )
    latency = run["latency_ms"]
    for name, needed in MIN_SAMPLES.items():
        if latency[name] is None:
            reasons[f"latency_ms.{name}"] = f"needs {needed} samples, has {latency['samples']}"
    if run["peak_memory_mb"] is None:
        reasons["peak_memory_mb"] = "the run was interrupted before it was read"
    return reasons
