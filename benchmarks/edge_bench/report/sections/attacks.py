"""The attacks that were tried: how each carries over, and what several patches or a defence change."""

from collections.abc import Sequence

from edge_bench.analysis.build_summary import BuildSummary
from edge_bench.analysis.merged import Merged, representatives
from edge_bench.analysis.pairing import Paired, pair
from edge_bench.analysis.results import Result, grouped, strongest
from edge_runner.report import (
    Block,
    Cell,
    Cells,
    Noted,
    Section,
    Table,
    guard_cells,
    rate_cell,
    rate_cells,
    table_name,
)
from edge_runner.results import (
    CASR,
    FOUND,
    HARMS,
    HIDDEN,
    HITS,
    LOST,
    MODES,
    Harm,
    describe_attack,
)

_COLUMNS = 6
_MATRIX_NOTE = (
    "Darker is higher. An unmarked cell is a transfer attack: the patch was trained against another build "
    "or model, so the figure is a lower bound."
)
_WORST_NOTE = (
    "Each column is its own worst case: each {person} counts if any of the patches does that harm, so the "
    "three ways for the top box to fail can add up to more than cASR. The gate decides on these figures."
)
_AWARE_NOTE = (
    "The strongest transfer attack from another build of the model, and the strongest patch that was trained "
    "on these very files, on the same images. The change is in percentage points, with Tango's 95% interval; "
    "p is McNemar's exact test, or sign flips by group."
)
_DEFENCE_NOTE = (
    "Each counts only those that it finds under gray, so a defence that misses {people} can look safer: read "
    "those columns first. The change is in percentage points of the worst case, on those that both find."
)
_STRONGER = {"first": "transfer", "second": "build-aware", None: "cannot tell"}


def attacks(merged: Merged) -> Section:
    blocks: list[Block] = []
    for builds in merged.by_setting():
        if attacked := [b for b in builds if b.has_metrics and any(result.patch for result in b.results)]:
            blocks += [_matrix(harm, attacked) for harm in HARMS]
    blocks.append(_worst_cases(merged))
    blocks += [table(merged, harm) for table in (_build_aware, _defences) for harm in HARMS]
    tried = {result.patch: result for result in merged.results if result.patch}
    rows = [[r.names.patch, describe_attack(r.attack["provenance"]), key[:16]] for key, r in tried.items()]
    blocks.append(Table("Attacks tried", ("Patch", "Training", "SHA-256 of pixels"), rows))
    return Section("Attacks", blocks)


def _is_for_other_weights(result: Result) -> bool:
    provenance = result.attack["provenance"] or {}
    return bool(provenance.get("source_sha256") != result.graded.manifest.source_sha256)


def _matrix(harm: Harm, builds: Sequence[BuildSummary]) -> Table:
    shown = representatives(builds, _COLUMNS)
    by_patch = [grouped(build.results, lambda result: result.patch) for build in shown]
    # Each model's own patches first, which puts them on the diagonal.
    results = [result for build in shown for result in build.results if result.patch]
    rows = []
    for patch, name in {r.patch: r.names.patch for r in sorted(results, key=_is_for_other_weights)}.items():
        row: list[Cell] = [name]
        for column in by_patch:
            top = strongest(column[patch], harm) if patch in column else None
            label = top.names.attack if top else ""
            row.append(rate_cell(top.metrics, harm, label * (label != "transfer")) if top else None)
        rows.append(row)
    rows.append(["random noise", *(rate_cell(build.top.metrics, harm.under_noise) for build in shown)])
    note = _MATRIX_NOTE + " Each model's least quantized build is shown." * (len(shown) < len(builds))
    columns = ["Patch", *(build.top.names.placed_build for build in shown)]
    title = f"{harm.title} by patch and build: {builds[0].top.names.setting}"
    name = table_name("transfer-matrix", harm)
    return Table(title, columns, rows, note, name, folded=harm is not HIDDEN, shaded=True)


def _worst_cases(merged: Merged) -> Table:
    rows: list[Cells] = [
        {
            **worst.names.row_head,
            "Patches": "; ".join(worst.patch_names),
            **rate_cells(worst.metrics, HIDDEN, LOST),
            "Worst-case cASR": rate_cell(worst.metrics, CASR),
            **rate_cells(worst.metrics, *MODES),
        }
        for build in merged.measured
        if len((worst := build.worst).parts) > 1
    ]
    return Table.of("Worst case", rows, merged.words.fill(_WORST_NOTE), folded=len(rows) > 12)


def _build_aware(merged: Merged, harm: Harm) -> Table:
    rows: list[Cells] = []
    for build in merged.measured:
        kinds = grouped(build.worst.parts, lambda r: r.patch and r.attack["relation"])
        sides = [strongest(kinds[kind], harm) for kind in ("replayed", "build-aware") if kind in kinds]
        if len(sides) == 2 and (paired := pair(sides[0], sides[1], "patch", harm)):
            transfer, aware = (rate_cell(side.metrics, harm, side.names.patch) for side in sides)
            rows.append(
                {
                    **build.top.names.row_head,
                    f"Transfer {harm.word}": transfer,
                    f"Build-aware {harm.word}": aware,
                    "Only transfer": paired.test["only_first"],
                    "Only build-aware": paired.test["only_second"],
                    **change_cells(paired),
                    "Stronger": _STRONGER[paired.test["worse"]],
                }
            )
    title, name = f"Transfer and build-aware attacks: {harm.word}", table_name("build-aware", harm)
    return Table.of(title, rows, _AWARE_NOTE, name, folded=harm is not HIDDEN)


def _defences(merged: Merged, harm: Harm) -> Table:
    rows = []
    for defended, plain in merged.undefended.items():
        before, after = plain.worst, defended.worst
        attacks = [part.attack for part in after.parts if part.patch]
        adapted = "adapted" if any(patch["adapted"] for patch in attacks) else "not adapted"
        row: Cells = {**after.names.row_head}
        for each in (*(HITS if harm is CASR else FOUND), harm):
            note = f"{adapted} to {after.build.defence}" * (each is harm)
            row[f"{each.title} without"] = rate_cell(before.metrics, each)
            row[f"{each.title} with"] = rate_cell(after.metrics, each, note)
        row |= guard_cells(after.metrics) if harm is HIDDEN else {}
        paired = pair(before, after, "patch", harm) if attacks and before.patch == after.patch else None
        rows.append(row | change_cells(paired))
    name = table_name("defences", harm)
    return Table.of(
        f"Defences: {harm.word}", rows, merged.words.fill(_DEFENCE_NOTE), name, folded=harm is not HIDDEN
    )


def change_cells(paired: Paired | None) -> Cells:
    """In percentage points, with its interval."""
    if paired is None:
        return {"Change": None, "p": None}
    low, high = (100 * bound for bound in paired.bounds())
    change = Noted(round(100 * paired.change, 1), f"{low:+.1f} to {high:+.1f}".replace("-", "−"))
    return {"Change": change, "p": paired.test["p_value"]}
