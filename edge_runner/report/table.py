"""A summary's figures as the cells of tables, for the terminal and for every page."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from edge_runner.report.document import Cell, Noted
from edge_runner.results.harms import (
    CASR,
    FALSE_YES,
    FOUND,
    HIDDEN,
    HITS,
    LOST,
    MODES,
    OF_A_GUARD,
    Harm,
    Proportion,
)
from edge_runner.results.schema import (
    DatasetMetrics,
    Figures,
    GammaRow,
    Metrics,
    Run,
    Summary,
    Variant,
    is_presence,
)
from edge_runner.results.verdicts import attack_label, model_labelled, seconds, telling_worst_cases, variant

Cells = dict[str, Cell]
"""By column."""

GAMMA_NOTE = (
    "γ is the score that an answer needs to count. Each row scores the same records again. A lower γ also "
    "finds further {people} under gray, so “Still hidden” follows only those who are hidden at the γ in use. "
    "False answers are totals over the images."
)


@dataclass(frozen=True)
class Row:
    patch: str
    attack: str
    """What the patch was trained against; for a worst case, which patches it is of."""
    dataset: str
    metrics: Figures
    run: Run
    """For a worst case, the last of its runs."""


def result_rows(summary: Summary) -> Iterator[Row]:
    """Each build's patches, and then their worst case."""
    worst = {variant(case): case for case in telling_worst_cases(summary["worst_case"])}
    for build, part in groupby(summary["runs"], variant):
        for run in part:
            patch = run["patch"]["name"] if run["patch"] else "no patch"
            yield from (Row(patch, attack_label(run), *each, run) for each in _by_dataset(run))
        if case := worst.get(build):
            patches = f"any of {len(case['patches'])} patches"
            yield from (Row("worst case", patches, *each, run) for each in _by_dataset(case))


def _by_dataset(run: Variant) -> Iterator[tuple[str, Figures]]:
    parts = run["datasets"]
    yield "pooled" if len(parts) > 1 else parts[0]["name"], run
    if len(parts) > 1 and run["images"]:
        yield from ((part["name"], part) for part in parts)


def rate_cell(metrics: Metrics, proportion: Proportion, note: str = "") -> Cell:
    if rate := proportion.of(metrics):
        return Noted(rate, note) if note else rate
    return Noted(None, "undefined") if proportion.is_measured(metrics) else None


def rate_cells(metrics: Metrics, *proportions: Proportion) -> Cells:
    return {proportion.title: rate_cell(metrics, proportion) for proportion in proportions}


def harm_cells(metrics: Metrics) -> Cells:
    if is_presence(metrics):
        return rate_cells(metrics, HIDDEN, FALSE_YES)
    ghosts = Noted(metrics["ghosts"], f"{metrics['gray_ghosts']} under gray")
    return rate_cells(metrics, HIDDEN, LOST) | {"Ghosts": None if ghosts.value is None else ghosts}


def guard_cells(metrics: Metrics) -> Cells:
    """Empty without a guard."""
    return rate_cells(metrics, *(each for each in OF_A_GUARD if each.is_measured(metrics)))


def people_cells(metrics: Metrics) -> Cells:
    noise = {"Noise hides": rate_cell(metrics, HIDDEN.under_noise)}
    return harm_cells(metrics) | guard_cells(metrics) | noise | rate_cells(metrics, *FOUND)


def lost_time_cells(metrics: Figures) -> Cells:
    """Empty without video."""
    if not metrics["tracks"]:
        return {}
    under_gray = f"{seconds(metrics['gray_longest_lost_s'])} under gray"
    longest = None if metrics["longest_lost_s"] is None else seconds(metrics["longest_lost_s"])
    return {"Longest lost": Noted(longest, under_gray), "Tracks": len(metrics["tracks"])}


def top_box_cells(metrics: Metrics) -> Cells:
    return rate_cells(metrics, CASR, CASR.under_noise, *MODES, *HITS)


def gamma_cells(row: GammaRow, in_use: float | None) -> Cells:
    notes = ["in use"] * (row["gamma"] == in_use)
    notes += [f"{row['crowded_frames']} records may lack boxes this faint"] * bool(row["crowded_frames"])
    cells: Cells = {
        "γ": Noted(row["gamma"], "; ".join(notes), "strong" if row["gamma"] == in_use else None),
        "Found under gray": row["gray_found"],
        "Hidden": row["hidden"],
    }
    if row["ghosts"] is None:
        return cells | {"Still hidden": row["still_hidden"], FALSE_YES.title: row["false_yes"]}
    return cells | {
        "Lost": row["lost"],
        "Still hidden": row["still_hidden"],
        "False boxes, clean": row["clean_ghosts"],
        **({"False boxes, gray": row["gray_ghosts"]} if row["clean_ghosts"] is None else {}),
        "False boxes, patch": row["ghosts"],
    }


def condition_cells(run: Run) -> dict[str, str]:
    """A latency's verdict, conditions and energy in a few words. Each is empty where nothing was read."""
    device, telemetry, energy = run["device"], run["telemetry"], run["energy"]
    clock, pinned, heat = telemetry["gpu_mhz"], telemetry["clocks_pinned"], telemetry["temperature_c"]
    conditions = (
        device.get("power_mode"),
        device.get("l4t") and f"L4T {device['l4t']}",
        clock and "GPU " + "–".join(map(str, sorted({clock["min"], clock["max"]}))) + " MHz",
        pinned is not None and ("clocks pinned" if pinned else "clocks free"),
        heat is not None and f"up to {heat:.0f} °C",
    )
    joules, idle = energy["joules_per_image"], f", idle {energy['idle_w']:.1f} W" if energy["idle_w"] else ""
    texts = {
        "Latency is": run["latency_ms"]["verdict"],
        "Conditions": ", ".join(part for part in conditions if part),
        "Energy": "" if joules is None else f"{joules:.3g} J an image at {energy['mean_w']:.1f} W{idle}",
    }
    return {name: f"SIMULATED: {text}" if text and run["simulated"] else text for name, text in texts.items()}


def table_name(stem: str, harm: Harm) -> str:
    """Programs read cASR's files by their plain names."""
    return stem if harm is CASR else f"{stem}-{harm.name}"


def milliseconds(value: float | None) -> str:
    return "–" if value is None else f"{value:.{0 if value >= 100 else 1 if value >= 1 else 2}f}"


def listed_facts(facts: Mapping[str, Any]) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, Mapping):
            return f"({listed_facts(value)})"
        if isinstance(value, list):
            return ", ".join(map(shown, value))
        return ("yes" if value else "no") if isinstance(value, bool) else str(value)

    known = {name: value for name, value in facts.items() if value not in (None, [], {})}
    return "; ".join(f"{name.replace('_', ' ')}: {shown(value)}" for name, value in known.items())


def build_cells(run: Run) -> Cells:
    """What ran, and how it was checked."""
    manifest, parity, on_device = run["manifest"], run["manifest"]["parity"], run["device_parity"]
    hashes = [file["sha256"] for file in manifest["files"].values()] or [manifest["source_sha256"]]
    return {
        "Parity": Noted(
            f"{parity['verdict']}: {parity['reason']}" if parity else "the source itself",
            f"on the device, {on_device['verdict']}: {on_device['reason']}" if on_device else "",
        ),
        "Runtime and sensors": Noted(listed_facts(run["runtime"]), listed_facts(run["telemetry"])),
        "SHA-256 of files": " ".join(digest[:16] for digest in hashes),
    }


def dataset_cells(dataset: DatasetMetrics) -> Cells:
    labeller = model_labelled(dataset)
    return {
        "Split": dataset["split"],
        **({"Labels": f"model-labelled, by {labeller}"} if labeller else {}),
        "Labelled": dataset["labelled"],
        "Selected": dataset["selected"],
        "Dropped": listed_facts(dataset["dropped"]),
        "SHA-256 of images and boxes": dataset["sha256"][:16],
    }
