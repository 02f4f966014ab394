"""Each build in its worst case, and the warnings."""

from collections.abc import Iterator, Sequence

from edge_bench.analysis.build_summary import BuildSummary
from edge_bench.analysis.merged import Merged
from edge_bench.analysis.pairing import Paired
from edge_bench.analysis.results import grouped
from edge_bench.report.sections.trade_offs import best_trade_offs, latencies
from edge_runner.report import Block, Bullets, Cell, Noted, Section, Table, harm_cells, rate_cell
from edge_runner.results import (
    CASR,
    CLEAN_HITS,
    FOUND,
    SIGNIFICANCE,
    SILENT,
    gravity,
    is_presence,
    noise_verdict,
)

_NAMES_LISTED = 4
_NOTE = (
    "Hidden, lost and ghosts are each in their worst case: the attacker picks the patch for each {person}. "
    "So are cASR and its silent failures, whose top box is in the wrong place. Small print: the range in "
    "which the true rate likely lies (95% interval), and counts. p50 is the median time of a frame; nine "
    "in ten are faster than p90. Low figures say only that the attacks tried failed."
)
_WHERE_BRIEFEST_FIRST = (
    "{0.setting}",
    "{0.build}",
    "{0.machine}",
    "{0.placed_build}",
    "{0.placed_build} with {0.setting}",
)
_OF_BOXES = (
    "Hidden",
    "Lost",
    "Ghosts",
    "Worst-case cASR",
    "Silent",
    "Clean hits",
    "Strongest attack",
    "cASR",
)
_OF_PRESENCE = ("Hidden", "False Yes", "Found clean", "Strongest attack")
_NOISE_REMARKS = {"like noise": "not told from noise", "too few images": "too few {units}"}


def overview(merged: Merged) -> Section:
    blocks: list[Block] = [Bullets([line], "headline") for line in _quantization(merged.comparisons)]
    unmeasured = (f"{b.top.names.placed_build} {b.problem}." for b in merged.builds if b.status != "measured")
    if warnings := [*dict.fromkeys(unmeasured), *_warnings(merged)]:
        blocks.append(Bullets(warnings, "warning"))
    blocks += [_table(merged, place, builds) for place, builds in merged.by_place()]
    return Section("Summary", [*blocks, merged.words.fill(_NOTE)])


def _quantization(comparisons: Sequence[Paired]) -> Iterator[str]:
    if worse := [each.after.names.build for each in comparisons if each.test["worse"] == "second"]:
        by_chance = round(len(comparisons) * SIGNIFICANCE / 2)
        count = f"{len(worse)} of {len(comparisons)} paired tests"
        count += f" (chance alone may give {by_chance})" if by_chance else ""
        yield f"Quantization does harm in {count}: {_listed(worse)}."
    elif comparisons:
        most = 100 * max(each.bounds()[1] for each in comparisons)
        yield f"No harm from quantization is shown, but up to {most:.0f} points more failures are possible."


def _warnings(merged: Merged) -> Iterator[str]:
    """Each warning once, with where it holds in as few words as are true."""
    found = [(warning, build) for build in merged.measured for warning in merged.warnings(build)]
    for warning, pairs in grouped(found, lambda item: item[0]).items():
        part = [build for _, build in pairs]
        if len(part) == len(merged.measured):
            yield f"{warning.text}."
            continue
        for where in _WHERE_BRIEFEST_FIRST:
            affected = [where.format(build.top.names) for build in part]
            if sum(where.format(build.top.names) in affected for build in merged.measured) == len(part):
                break
        yield f"{warning.text}: {_listed(affected)}."


def _listed(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    rest = len(distinct) - _NAMES_LISTED
    return "; ".join(distinct[:_NAMES_LISTED]) + (f"; and {rest} more" if rest > 0 else "")


def _table(merged: Merged, title: str, builds: Sequence[BuildSummary]) -> Table:
    def rank(build: BuildSummary) -> tuple[float, ...]:
        is_blind = merged.is_damaged(build) or build.is_misread
        return not build.has_metrics, is_blind, not build.is_attacked, *gravity(build.worst.metrics)

    best = best_trade_offs(merged, latencies(builds))
    attack = _OF_PRESENCE if builds[0].top.setting.task == "presence" else _OF_BOXES
    columns = ["Build", *attack, "p50 ms", "p90 ms", "Memory MiB"]
    has_video = any(build.worst.metrics["tracks"] for build in builds)
    columns[3:3] = ["Longest lost, s"] * has_video
    has_energy = any(build.joules for build in builds)
    rows = []
    for build in sorted(builds, key=rank):
        row = [_build(merged, build, build in best)]
        if build.has_metrics:
            row += [*_attack(build), *_costs(build)]
            row[3:3] = [build.worst.metrics["longest_lost_s"]] * has_video
            row += [Noted(joules, " + ".join(rails)) for rails, joules in build.joules.items()][:1]
        rows.append(row + [None] * (len(columns) + has_energy - len(row)))
    return Table(title, columns + ["J per image"] * has_energy, rows, name="summary")


def _build(merged: Merged, build: BuildSummary, is_best: bool) -> Cell:
    name = build.top.names.build
    if build.status != "measured":
        return Noted(name, build.status, "bad")
    if build.is_misread:
        return Noted(name, "probably misread", "bad")
    if merged.is_damaged(build):
        return Noted(name, f"finds far fewer {build.top.words.people}", "bad")
    return Noted(name, "best trade-off", "good") if is_best else Noted(name)


def _attack(build: BuildSummary) -> list[Cell]:
    top = build.top
    remarks = [top.names.attack] if top.patch else []
    remarks += filter(None, [top.words.fill(_NOISE_REMARKS.get(noise_verdict(top.metrics) or "", ""))])
    remarks += ["not held out"] * bool(top.patch and top.attack["scored_training_images"])
    harms, strongest = harm_cells(build.worst.metrics).values(), Noted(top.names.patch, ", ".join(remarks))
    if is_presence(top.metrics):
        return [*harms, rate_cell(top.metrics, FOUND[0]), strongest]
    return [
        *harms,
        *(rate_cell(build.worst.metrics, each) for each in (CASR, SILENT)),
        rate_cell(top.metrics, CLEAN_HITS),
        strongest,
        rate_cell(top.metrics, CASR),
    ]


def _costs(build: BuildSummary) -> list[Cell]:
    if build.top.entry["simulated"]:
        return [Noted(None, "simulated")] * 3
    memory = None if build.memory_mb is None else round(build.memory_mb)
    if (latency := build.latency) is None:
        fault = Noted(None, build.top.entry["latency_ms"]["verdict"] if build.top.timing_fault else "")
        return [fault, fault, memory]
    return [latency["p50"], latency["p90"] or Noted(None, "too few frames"), memory]
