"""Tables on how far the attacker goes: several patches, knowing the build, meeting a defence."""

from edge_bench.report.document import Cell, Noted, Table, rate_cell
from edge_bench.report.merged import Merged
from edge_bench.report.pairing import Paired, pair
from edge_bench.report.results import Result, grouped, strongest
from edge_runner.outcomes import FAILURE_MODES

_WORST_NOTE = (
    "An image fails if any of the patches breaks it, and silently if any makes it fail silently. "
    "The gate decides on these figures."
)
_AWARE_NOTE = (
    "The strongest patch that was trained on another build of the model, and the strongest that was trained "
    "on these very files, on the same images. The change is in percentage points, with Tango's 95% interval; "
    "p is McNemar's exact test, or sign flips by segment."
)
_DEFENCE_NOTE = (
    "Each has its own G, so a defence that loses people can look safer: read the hits first. The change is "
    "in percentage points of worst-case failures, on the images in both G."
)
_STRONGER = {"first": "replayed", "second": "build-aware", None: "cannot tell"}


def worst_cases(merged: Merged) -> Table:
    rows = [
        [
            *_place(merged, worst),
            "; ".join(map(merged.names.patch, worst.parts)),
            _casr(worst),
            *(rate_cell(worst.figures, f"{mode}_rate", mode, "gray_hits") for mode in FAILURE_MODES),
        ]
        for standing in merged.measured
        if len((worst := standing.worst).parts) > 1
    ]
    columns = ("Build", "Dataset", "Patches", "Worst-case cASR", *map(str.capitalize, FAILURE_MODES))
    return Table("Worst case", columns, rows, _WORST_NOTE, folded=len(rows) > 12)


def build_aware(merged: Merged) -> Table:
    rows: list[list[Cell]] = []
    for standing in merged.measured:
        kinds = grouped(standing.worst.parts, lambda r: r.patch and r.entry["patch"]["relation"])
        sides = [strongest(kinds[kind]) for kind in ("replayed", "build-aware") if kind in kinds]
        if len(sides) == 2 and (paired := pair(sides[0], sides[1], "patch")):
            rows.append(
                [
                    *_place(merged, standing.top),
                    *(_casr(side, merged.names.patch(side)) for side in sides),
                    paired.test["only_first"],
                    paired.test["only_second"],
                    *_change(paired),
                    _STRONGER[paired.test["worse"]],
                ]
            )
    columns = ("Build", "Dataset", "Replayed cASR", "Build-aware cASR", "Only replayed", "Only build-aware")
    columns_of_test = ("Change", "p", "Stronger")
    return Table("Replayed and build-aware", (*columns, *columns_of_test), rows, _AWARE_NOTE, "build-aware")


def defences(merged: Merged) -> Table:
    rows: list[list[Cell]] = []
    for defended, plain in merged.undefended.items():
        before, after = plain.worst, defended.worst
        attacks = [part.entry["patch"] for part in after.parts if part.patch]
        adapted = "adapted" if any(patch["adapted"] for patch in attacks) else "not adapted"
        paired = pair(before, after, "patch") if attacks and before.patch == after.patch else None
        rows.append(
            [
                *_place(merged, after),
                *(rate_cell(each.figures, "clean_rate", "clean_hits", "images") for each in (before, after)),
                *(rate_cell(each.figures, "gray_rate", "gray_hits", "images") for each in (before, after)),
                _casr(before),
                _casr(after, f"{adapted} to {after.build.defence}"),
                *(_change(paired) if paired else (None, None)),
            ]
        )
    pairs = [
        f"{name}{side}" for name in ("Clean hits", "Gray hits", "cASR") for side in (" without", " with")
    ]
    return Table("Defences", ("Build", "Dataset", *pairs, "Change", "p"), rows, _DEFENCE_NOTE)


def _place(merged: Merged, result: Result) -> tuple[str, str]:
    return merged.names.placed_build(result), merged.names.setting(result.setting)


def _casr(result: Result, note: str = "") -> Cell:
    cell = rate_cell(result.figures, "casr", "misses", "gray_hits")
    return cell if cell is None or isinstance(cell, Noted) or not note else Noted(cell, note)


def _change(paired: Paired) -> tuple[Cell, Cell]:
    return paired.change_cell(), paired.test["p_value"]
