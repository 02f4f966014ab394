"""The paired change from a model's unquantized build to each of its others."""

from collections.abc import Sequence

from edge_bench.analysis.merged import UNQUANTIZED, Merged
from edge_bench.analysis.pairing import Paired
from edge_bench.analysis.results import grouped
from edge_bench.report import plots
from edge_bench.report.plots import Estimate
from edge_bench.report.sections.attacks import change_cells
from edge_runner.report import Block, Cell, Cells, Figure, Noted, Section, Table, state_of, table_name
from edge_runner.results import CASR, HARMS, Outcome, Rate

_ROWS_PER_FIGURE = 18
_NOTE = (
    "Both builds on the same images; under a patch, on those where both find the {person} under gray. "
    "The change is in percentage points, with Tango's 95% interval. p is McNemar's exact test, or sign flips "
    "by group, and is not corrected for the number of tests."
)
_FIGURE_NOTE = (
    "Right of zero, the build fails more than its reference. Filled: p < 0.05. Bars: 95% intervals."
)
_VERDICTS: dict[str | None, Cell] = {
    "second": Noted("worse", tone="bad"),
    "first": Noted("better", tone="good"),
    None: "cannot tell",
}


def quantization(merged: Merged) -> Section:
    comparisons = merged.comparisons
    blocks: list[Block] = []
    for setting, part in grouped(comparisons, lambda each: each.after.names.setting).items():
        rows = [_estimate(each) for each in _most_telling(part)]
        for start in range(0, len(rows), _ROWS_PER_FIGURE):
            svg = plots.changes(rows[start : start + _ROWS_PER_FIGURE])
            blocks.append(Figure(f"Paired change: {setting}", svg, _FIGURE_NOTE, "paired-change"))
    for harm in HARMS:
        tests = [_test_row(each) for each in comparisons if each.harm is harm]
        title, name = f"Paired tests: {harm.word}", table_name("paired-tests", harm)
        blocks.append(
            Table.of(title, tests, merged.words.fill(_NOTE), name, folded=len(tests) > 8 or harm is CASR)
        )
    flips: dict[object, Cells] = {
        (each.after, each.condition, image): {
            **each.after.names.row_head,
            "Shown": _shown(each),
            "Image": image,
            "Reference": _outcome(before),
            "Quantized": _outcome(after),
        }
        for each in comparisons
        for image, before, after in each.flips
    }
    blocks.append(Table.of("Images that flipped", list(flips.values()), folded=True))
    alone = (build.top for build in merged.measured if build not in merged.references)
    if unpaired := dict.fromkeys(top.names.build for top in alone if top.build.precision not in UNQUANTIZED):
        blocks.append(f"No unquantized build was measured alike on the same images as {'; '.join(unpaired)}.")
    return Section("Quantization", blocks)


def _most_telling(comparisons: Sequence[Paired]) -> list[Paired]:
    """For each build, who is not found on clean images, and who is hidden and lost by the strongest patch."""
    shown = [each for each in comparisons if each.condition != "gray" and each.harm is not CASR]
    kinds = grouped(shown, lambda each: (each.after.build, each.after.conditions, each.condition, each.harm))
    telling = [max(part, key=lambda each: each.harm.value(each.after.metrics)) for part in kinds.values()]
    return telling or list(comparisons)


def _estimate(paired: Paired) -> Estimate:
    label = f"{paired.after.names.build}\n{_shown(paired)}, {paired.harm.word}{paired.after.names.place}"
    return Estimate(label, paired.change, paired.bounds(), is_marked=paired.test["worse"] is not None)


def _shown(paired: Paired) -> str:
    return paired.after.names.patch if paired.condition == "patch" else paired.condition


def _test_row(paired: Paired) -> Cells:
    test, before, after = paired.test, paired.before, paired.after
    elsewhere = f" on {before.names.machine}" if before.conditions != after.conditions else ""
    first, second = (test["both"] + test[only] for only in ("only_first", "only_second"))
    return {
        "Build": Noted(after.names.placed_build, f"against {before.build.precision}{elsewhere}"),
        "Images": Noted(_shown(paired), after.names.setting),
        "Reference fails": Rate(first / test["images"], first, test["images"]),
        "Build fails": Rate(second / test["images"], second, test["images"]),
        "Newly failed": test["only_second"],
        "Newly found": test["only_first"],
        **change_cells(paired),
        "Verdict": _VERDICTS[test["worse"]],
    }


def _outcome(outcome: Outcome) -> Cell:
    if outcome.result == "undefined":
        return Noted(state_of(outcome))
    top_score = outcome.top_score
    score = "" if top_score is None else f"score {top_score:.2f}"
    return Noted(outcome.result, ", ".join(filter(None, (state_of(outcome), score or outcome.why_missing))))
