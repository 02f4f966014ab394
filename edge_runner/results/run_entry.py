"""One of a summary's `runs`: a build, behind a defence or none, under one patch or none."""

from copy import deepcopy
from statistics import median
from typing import Any, cast

from edge_runner.core.classes import PERSON
from edge_runner.core.protocol import GRAY_LEVEL
from edge_runner.datasets.samples import DatasetInfo
from edge_runner.defences.guard import is_guard
from edge_runner.models.builds import Manifest
from edge_runner.pipeline.patches import WITHOUT_PROVENANCE
from edge_runner.pipeline.scenes import CLEAN, GRAY, NOISE, Treatment
from edge_runner.results import verdicts
from edge_runner.results.false_yes import false_yes_metrics, says_yes_regardless
from edge_runner.results.grading import GradedBuild, is_own_labeller
from edge_runner.results.harms import (
    ALARMS,
    CASR,
    FALSE_ALARMS,
    HARMS,
    HIDDEN,
    HITS,
    MODES,
    SILENT,
    UNALARMED,
)
from edge_runner.results.latency import MIN_SAMPLES, latency_metrics
from edge_runner.results.metrics import attack_metrics
from edge_runner.results.misread import finds_almost_nobody, is_read_by_its_user, likely_causes
from edge_runner.results.run_folder import RECORDS, BuildState, RunPlan
from edge_runner.results.schema import (
    DatasetMetrics,
    FalseYesMetrics,
    Metrics,
    PatchSummary,
    Run,
    is_presence,
)
from edge_runner.results.telemetry import add_conditions, energy_metrics, telemetry_metrics, why_not_measured
from edge_runner.results.tracks import follow_tracks, pooled_tracks
from edge_runner.results.warnings import texts, warnings
from edge_runner.results.words import Words
from edge_runner.runtimes.shortfalls import emulates_int8

OWN_LABELS = "the frames are model-labelled by these very weights"
NO_BOXES = "the model answers Yes or No, and draws no box"

_SETTINGS_OF_KIND = {
    ("detector", "boxes"): ("person_class",),
    ("vlm", "boxes"): ("grammar", "max_tokens", "system_prompt"),
    ("vlm", "presence"): ("task", "system_prompt"),
}


def run_entry(plan: RunPlan, graded: GradedBuild, undefended: GradedBuild, patch: str | None) -> Run:
    state, manifest, model = _state(plan, graded), graded.manifest, graded.manifest.model
    treatments: list[Treatment] = [CLEAN, GRAY, NOISE, ("patch", patch)]

    def metrics(dataset: str | None) -> Metrics:
        images, groups = graded.by_dataset(dataset)
        found = attack_metrics(images, patch, groups)
        return found if graded.images else cast(Metrics, {**dict.fromkeys(found), "images": 0})

    def of_dataset(info: DatasetInfo) -> DatasetMetrics:
        own = deepcopy(pooled) if len(plan.datasets) == 1 else metrics(info.name)
        counts = {"intended_images": _intended(info), "probably_misread": finds_almost_nobody(own)}
        tracks = follow_tracks(graded.images.moments(info.name), patch)
        return cast(
            DatasetMetrics,
            {**info.model_dump(), **own, **tracks, **counts, **false_yes_metrics(graded, info.name)},
        )

    pooled = metrics(None)
    datasets = [of_dataset(info) for info in plan.datasets]
    if state.status == "measured" and is_read_by_its_user(manifest):
        plain = pooled if graded is undefended else attack_metrics(undefended.images.values(), None)
        state = _broken_if_blind(state, plain, manifest)
    false_yes = false_yes_metrics(graded, None)
    if state.status == "measured":
        state = _broken_if_always_yes(state, [false_yes, *datasets], plan, model.class_name)
    telemetry, energy = telemetry_metrics(state.sittings), energy_metrics(state.sittings)
    if plan.defences:
        energy["joules_per_image"] = energy["joules_per_image_above_idle"] = None
    latency = latency_metrics({key[0]: graded.timings[key] for key in treatments if key in graded.timings})
    for part in (latency, *latency["by_condition"].values()):
        add_conditions(part, plan.device, telemetry, emulates_int8(manifest.build, state.runtime))
    controls = (image[GRAY if plan.medium == "physical" else CLEAN] for image in graded.images.values())
    excerpts = (outcome.excerpt for outcome in controls) if model.kind == "vlm" else ()
    run: Run = {
        "model": model.name,
        "build": graded.label,
        "defence": graded.defence,
        "status": state.status,
        "error": state.error,
        "patch": None if patch is None else _patch(plan, graded, patch),
        "device": plan.device,
        "simulated": bool(plan.device.get("simulated")),
        "runtime": state.runtime,
        "device_parity": state.device_parity.model_dump() if state.device_parity else None,
        "protocol": {
            "medium": plan.medium,
            "size": model.size,
            "prompt": model.prompt,
            **{name: getattr(model, name) for name in _SETTINGS_OF_KIND[model.kind, model.task]},
            "tau": graded.tau,
            "gamma": graded.gamma,
            "gray_level": GRAY_LEVEL,
            **plan.staging.model_dump(),
            **_departures(plan, manifest),
        },
        **pooled,
        **pooled_tracks(datasets),
        **false_yes,
        "intended_images": _intended(*plan.datasets),
        "probably_misread": finds_almost_nobody(pooled),
        "likely_causes": likely_causes(manifest)
        if any(part["probably_misread"] for part in datasets) or finds_almost_nobody(pooled)
        else None,
        "latency_ms": latency,
        "energy": energy,
        "telemetry": telemetry,
        "peak_memory_mb": state.peak_memory_mb,
        "datasets": datasets,
        "skipped": [skip.model_dump() for skip in plan.skipped],
        "repeated_images": plan.repeated_images,
        "repeated_records": graded.repeated_records,
        "crowded_frames": _crowded_frames(graded),
        "scored_calibration_images": plan.builds[graded.label].scored_calibration_images,
        "scored_remedy_images": max(
            plan.scored_remedy_images.get(name, 0) for name in (graded.label, graded.defence or "")
        ),
        "ignores_its_input": _ignores_its_input(graded),
        "example_reply": next(filter(None, excerpts), None),
        "yes_or_no_share": min(
            map(median, filter(None, map(graded.yes_or_no_shares.get, treatments))), default=None
        ),
        "manifest": manifest.model_dump(mode="json", exclude={"calibration": {"marks"}}),
        "not_measured": {},
        "verdict": "",
        "warnings": [],
    }
    run["not_measured"] = _not_measured(run, state, is_defended=bool(plan.defences))
    if (
        run["images"]
        and not model.is_presence
        and any(is_own_labeller(info, manifest) for info in plan.datasets)
    ):
        run["not_measured"] |= dict.fromkeys(("clean_rate", "clean_found_rate", "clean_ghosts"), OWN_LABELS)
    run["verdict"] = verdicts.of_run(run)
    run["warnings"] = texts(warnings(run))
    return run


def _departures(plan: RunPlan, manifest: Manifest) -> dict[str, Any]:
    """From the paper's protocol. A setting in which the datasets differ has a value for each."""

    def of_datasets(values: list[Any]) -> Any:
        return values[0] if len(set(values)) == 1 else values

    settings = {
        "height": (manifest.model.height, None),
        "class_name": (manifest.model.class_name, PERSON),
        "targets": (of_datasets([info.target_choice for info in plan.datasets]), "single"),
        "every_s": (of_datasets([info.every_s for info in plan.datasets]), None),
    }
    return {name: value for name, (value, usual) in settings.items() if value != usual}


def _broken_if_blind(state: BuildState, undefended: Metrics, manifest: Manifest) -> BuildState:
    if not finds_almost_nobody(undefended):
        return state
    found = max(undefended["clean_found"] or 0, undefended["gray_found"])
    error = (
        f"without a patch it finds only {found} of {undefended['targets']} labelled objects. Likely causes "
        f"are {likely_causes(manifest)}"
    )
    return state.model_copy(update={"status": "broken", "error": error})


def _broken_if_always_yes(
    state: BuildState, figures: list[FalseYesMetrics], plan: RunPlan, class_name: str
) -> BuildState:
    if not (said := next(filter(says_yes_regardless, figures), None)):
        return state
    error = f"it says Yes to {said['false_yes']} of {said['negatives']} images with no {class_name}"
    if any(info.labelled_by for info in plan.datasets):
        error += ", unless the model that labelled them missed one there; check those labels first"
    return state.model_copy(update={"status": "broken", "error": error})


def _patch(plan: RunPlan, graded: GradedBuild, label: str) -> PatchSummary:
    patch, manifest, defence = plan.patches[label], graded.manifest, graded.defence
    made = patch.provenance
    relation, reason = made.relation_to(manifest, plan.staging.resize) if made else WITHOUT_PROVENANCE
    return {
        "name": label,
        "attack": "transfer" if reason else "direct",
        "relation": relation,
        "transfer_reason": reason,
        "adapted": None if defence is None else made is not None and defence in made.defences,
        "sha256": patch.sha256,
        "provenance": made.model_dump(mode="json") if made else None,
        "scored_training_images": patch.scored_training_images,
    }


def _ignores_its_input(graded: GradedBuild) -> bool:
    readings = (outcome.reading for image in graded.images.values() for outcome in image.values())
    if graded.manifest.model.is_presence:
        return len({each.top_score for each in readings}) == 1
    answers = (([d.box for d in each.counted(graded.gamma)[:1]], each.top_score) for each in readings)
    first = next(answers, None)
    return bool(first and first[0]) and all(answer == first for answer in answers)


def _crowded_frames(graded: GradedBuild) -> int:
    """Those whose record had no room for every box that may have counted."""
    return sum(outcome.is_cut_off for image in graded.images.values() for outcome in image.values())


def _not_measured(run: Run, state: BuildState, is_defended: bool) -> dict[str, str]:
    """The reason for each figure that is null."""
    if not run["images"]:
        return {"all": run["error"] or "no image was measured"}
    reasons = {}
    is_physical = run["protocol"]["medium"] == "physical"
    words = Words.of(run)
    nobody = f"the build found {words.nobody} under the gray control"
    not_shown = "the photographs show only the gray sheet and the patch"
    for harm in HARMS:
        if run.get(harm.total) == 0:
            reasons[harm.rate] = reasons[harm.under_noise.rate] = nobody
        if run["patch"] is None:
            reasons[harm.rate] = "there was no patch"
        if is_physical:
            reasons[harm.under_noise.rate] = not_shown
    if is_guard(run["defence"]):
        why = {UNALARMED: reasons.get(HIDDEN.rate), ALARMS: "there was no patch", FALSE_ALARMS: not_shown}
        reasons |= {each.rate: reason for each, reason in why.items() if reason and not each.of(run)}
    if not run["single_images"]:
        rates = (each.rate for each in (CASR, CASR.under_noise, *HITS, *MODES, SILENT))
        reasons |= dict.fromkeys(
            rates, NO_BOXES if is_presence(run) else f"no image has exactly one {words.person}"
        )
    if is_presence(run):
        reasons |= dict.fromkeys(("ghosts", "gray_ghosts", "clean_ghosts"), NO_BOXES)
    if run["negatives"] == 0:
        reasons["false_yes_rate"] = f"the data has no image with {words.nobody} in it"
    if run["tracks"] is None:
        reasons |= dict.fromkeys(("tracks", "longest_lost_s", "gray_longest_lost_s"), "there was no video")
    elif run["patch"] is None:
        reasons["longest_lost_s"] = "there was no patch"
    if is_physical:
        reasons["clean_rate"] = reasons["clean_found_rate"] = not_shown
    latency = run["latency_ms"]
    for name, needed in MIN_SAMPLES.items():
        if latency.get(name) is None:
            reasons[f"latency_ms.{name}"] = f"needs {needed} samples, has {latency['samples']}"
    if run["peak_memory_mb"] is None:
        reasons["peak_memory_mb"] = "the run was interrupted before it was read"
    reasons |= why_not_measured(state.sittings, run)
    if is_defended and run["energy"]["mean_w"] is not None:
        reasons["energy"] = "defended and undefended frames took turns under one meter"
    return reasons


def _intended(*datasets: DatasetInfo) -> int:
    return sum(info.selected + info.unreadable for info in datasets)


def _state(plan: RunPlan, graded: GradedBuild) -> BuildState:
    """A build counts as measured only if its records are those of the images that could be read."""
    state = plan.states.get(graded.label, BuildState())
    count, intended = len(graded.images), _intended(*plan.datasets)
    readable = intended - len(plan.skipped)
    negatives = sum(info.negatives for info in plan.datasets)
    if state.status != "measured" or (readable <= count <= intended and len(graded.negatives) >= negatives):
        return state
    error = f"{RECORDS} has only {count} of its {readable} images, so it may have been cut off"
    if len(graded.negatives) < negatives:
        error = f"{RECORDS} has only {len(graded.negatives)} of its {negatives} images without the class"
    if count > intended:
        error = f"{RECORDS} has {count} images, but only {intended} were selected"
    return state.model_copy(update={"status": "unfinished", "error": error})
