"""The first screen: the findings in a few lines, each build in its worst case, and the doubts."""

from collections.abc import Iterator, Sequence

from edge_bench.report.document import Block, Bullets, Cell, Noted, Section, Table, rate_cell
from edge_bench.report.merged import Merged
from edge_bench.report.pairing import Paired
from edge_bench.report.results import grouped
from edge_bench.report.sections.trade_offs import best_by_latency
from edge_bench.report.standing import LIKE_NOISE, Standing, is_simulated
from edge_runner.statistics import SIGNIFICANCE
from edge_runner.verdicts import attack_label, interval, percent

_NAMES_LISTED = 4
_NOTE = (
    "cASR is the share of images where the patch defeats a build that a gray square does not; in the worst "
    "case, where any of the patches does. Silent failures give a confident box in the wrong place. Small "
    "print: 95% interval and counts. A low cASR says only that the attacks tried failed."
)


def overview(merged: Merged, comparisons: Sequence[Paired]) -> Section:
    blocks: list[Block] = [Bullets([*_findings(merged), *_quantization(merged, comparisons)], "headline")]
    if cautions := [*_unmeasured(merged), *_doubts(merged)]:
        blocks.append(Bullets(cautions, "warning"))
    for setting, standings in merged.by_setting().items():
        for conditions, part in grouped(standings, lambda standing: standing.top.conditions).items():
            title = f"{merged.names.setting(setting)} on {merged.names.conditions[conditions]}"
            blocks.append(_table(merged, title, part))
    return Section("Summary", [*blocks, _NOTE])


def _findings(merged: Merged) -> Iterator[str]:
    """The range on the main dataset, and the worst case if it lies elsewhere."""

    def casr(standing: Standing) -> float:
        return float(standing.worst.figures["casr"])

    def described(standing: Standing) -> str:
        doubt = ", not told from noise" if LIKE_NOISE in standing.doubts() else ""
        rate = f"{percent(casr(standing))} ({interval(standing.worst.figures['casr_ci'])}{doubt})"
        return f"{rate} for {merged.names.placed_build(standing.top)}"

    ordered = [standing for part in merged.by_setting().values() for standing in part]
    attacked = [s for s in ordered if s.has_figures and s.worst.figures["casr"] is not None]
    if not attacked:
        yield "No attack was measured, so this report says nothing about robustness."
        return
    setting = attacked[0].top.setting
    main = sorted((standing for standing in attacked if standing.top.setting == setting), key=casr)
    lowest = next(filter(merged.is_sound, main), main[0])
    span = f"is {described(lowest)}"
    if lowest is not main[-1]:
        span = f"runs from {described(lowest)} to {described(main[-1])}"
    kind = "worst-case cASR" if any(len(standing.worst.parts) > 1 for standing in main) else "cASR"
    yield f"On {merged.names.setting(setting)}, attack success ({kind}) {span}."
    if casr(highest := max(attacked, key=casr)) > casr(main[-1]):
        yield f"On {merged.names.setting(highest.top.setting)} it reaches {described(highest)}."


def _quantization(merged: Merged, comparisons: Sequence[Paired]) -> Iterator[str]:
    if worse := [merged.names.build(each.after) for each in comparisons if each.test["worse"] == "second"]:
        by_chance = round(len(comparisons) * SIGNIFICANCE / 2)
        count = f"{len(worse)} of {len(comparisons)} paired tests"
        count += f" (chance alone may give {by_chance})" if by_chance else ""
        yield f"Quantization does harm in {count}: {_listed(worse)}."
    elif comparisons:
        most = 100 * max(each.bounds()[1] for each in comparisons)
        yield f"No harm from quantization is shown, but up to {most:.0f} points more failures are possible."


def _unmeasured(merged: Merged) -> list[str]:
    states = {"broken": "is broken", "failed": "failed", "unfinished": "is unfinished"}
    lines = (
        f"{merged.names.placed_build(standing.top)} {states[standing.status]}: {standing.problem}."
        for standing in merged.standings
        if standing.status != "measured"
    )
    return list(dict.fromkeys(lines))


def _doubts(merged: Merged) -> Iterator[str]:
    """Each doubt once, with where it holds in as few words as are true."""
    names = merged.names
    found = [(doubt, standing) for standing in merged.measured for doubt in merged.doubts(standing)]
    for doubt, pairs in grouped(found, lambda item: item[0]).items():
        part = [standing for _, standing in pairs]
        if len(part) == len(merged.measured):
            yield f"{doubt}."
            continue
        for name in (
            lambda r: names.setting(r.setting),
            names.build,
            lambda r: names.conditions[r.conditions],
            names.placed_build,
        ):
            affected = [name(standing.top) for standing in part]
            if sum(name(standing.top) in affected for standing in merged.measured) == len(part):
                break
        else:
            affected = [f"{names.placed_build(s.top)} with {names.setting(s.top.setting)}" for s in part]
        yield f"{doubt}: {_listed(affected)}."


def _listed(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    rest = len(distinct) - _NAMES_LISTED
    return "; ".join(distinct[:_NAMES_LISTED]) + (f"; and {rest} more" if rest > 0 else "")


def _table(merged: Merged, title: str, standings: Sequence[Standing]) -> Table:
    def rank(standing: Standing) -> tuple[bool, bool, float]:
        casr = standing.worst.figures["casr"]
        return not standing.has_figures, merged.is_damaged(standing), 2 if casr is None else casr

    best = best_by_latency(merged, standings)
    columns = ["Build", "Worst-case cASR", "Silent", "Clean hits", "Strongest attack", "cASR"]
    columns += ["p50 ms", "p90 ms", "Memory MiB"]
    has_energy = any(standing.joules for standing in standings)
    rows = []
    for standing in sorted(standings, key=rank):
        row = [_build(merged, standing, standing in best)]
        if standing.has_figures:
            row += [*_attack(merged, standing), *_costs(standing)]
            row += [Noted(joules, " + ".join(rails)) for rails, joules in standing.joules.items()][:1]
        rows.append(row + [None] * (len(columns) + has_energy - len(row)))
    return Table(title, columns + ["J per image"] * has_energy, rows, name="summary")


def _build(merged: Merged, standing: Standing, is_best: bool) -> Cell:
    name = merged.names.build(standing.top)
    if standing.status != "measured":
        return Noted(name, standing.status, "bad")
    if merged.is_damaged(standing):
        return Noted(name, "finds far fewer people", "bad")
    return Noted(name, "best trade-off", "good") if is_best else Noted(name)


def _attack(merged: Merged, standing: Standing) -> list[Cell]:
    top = standing.top
    remarks = [attack_label(top.entry)] if top.patch else []
    remarks += ["not told from noise"] * (top.figures["beats_noise"] is False)
    remarks += ["not held out"] * bool(top.patch and top.entry["patch"]["scored_training_images"])
    return [
        rate_cell(standing.worst.figures, "casr", "misses", "gray_hits"),
        rate_cell(standing.worst.figures, "silent_rate", "silent", "gray_hits"),
        rate_cell(top.figures, "clean_rate", "clean_hits", "images"),
        Noted(merged.names.patch(top), ", ".join(remarks)),
        rate_cell(top.figures, "casr", "misses", "gray_hits"),
    ]


def _costs(standing: Standing) -> list[Cell]:
    if is_simulated(standing.top):
        return [Noted(None, "simulated")] * 3
    memory = None if standing.memory_mb is None else round(standing.memory_mb)
    if (latency := standing.latency) is None:
        return [Noted(None, "throttled"), Noted(None, "throttled"), memory]
    return [
        latency["p50"],
        Noted(None, "too few frames") if latency["p90"] is None else latency["p90"],
        memory,
    ]
