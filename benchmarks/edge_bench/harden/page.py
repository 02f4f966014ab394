"""The page that compares the remedies."""

from collections.abc import Iterator

from edge_bench.harden.audited import Audited, unnoticed
from edge_bench.harden.comparison import Comparison
from edge_bench.harden.options import AUDITS, FINE_TUNED, GUARDED, ORIGINAL
from edge_runner.report import (
    Block,
    Bullets,
    Cells,
    Chart,
    Document,
    Noted,
    Section,
    Table,
    drawn,
    milliseconds,
    rate_cell,
    to_html,
)
from edge_runner.results import ALARMS, FALSE_ALARMS, FOUND, HIDDEN, LOST, REPORT

_HIDDEN_NOTE = (
    "Hidden means that the model draws no box on the {person}, and that no guard raises an alarm. The "
    "attacker without the remedy has the original's weights, the ready patches and queries, and is the "
    "likely one. The attacker with it has its gradients too. Each cell gives the worst case over their "
    "patches, its 95% interval and its counts. Each remedy finds other {people} under a gray square, so the "
    "paired test looks only at those that both it and the original find."
)
_COST_NOTE = (
    "These figures are of the same images without any patch. A false box fits {nobody}. p is the chance of "
    "so large a difference from the original if there were none. The time includes that of LGS or the guard."
)
_METHOD = (
    "All figures are of {images} held-out images, which shaped no remedy and no patch. Each remedy met an "
    "audit of its own, in which every attack had at least as many passes as on the original. A remedy is "
    "recommended only if it lets fewer hide in a paired test, at a level of 5% shared among the remedies, "
    "and if no test shows that it misses more or draws more false boxes. With few images, a test can miss a "
    "real cost. Nothing was printed or photographed, and a longer or another attack may hide more."
)


def comparison_page(comparison: Comparison) -> str:
    first, fill = comparison.rows[0].runs[0], comparison.words.fill
    warnings = [*comparison.warnings()]
    objections = [text for texts in comparison.objections.values() for text in texts]
    rows = [(row, _head(comparison, row)) for row in comparison.rows]
    hidden = [head | _hidden_cells(comparison, row) for row, head in rows]
    costs = [head | _cost_cells(comparison, row) for row, head in rows]
    answer: list[Block] = [Bullets([*comparison.answer()], "headline")]
    sections = [
        Section("Which remedy to use", answer + [Bullets(warnings, "warning")] * bool(warnings)),
        Section("Who can still hide", [Table.of("Under a fresh attack", hidden, fill(_HIDDEN_NOTE))]),
        Section(
            "What it costs", [Table.of("Without a patch", costs, fill(_COST_NOTE)), *_others(comparison)]
        ),
        Section("What speaks against the others", [Bullets(objections)] * bool(objections)),
        Section("The evidence", [_METHOD.format(images=first["images"]), *_evidence(comparison)]),
    ]
    subtitle = f"Remedies, each under an attack that knows it, on {first['device']['profile']}"
    return to_html(Document(f"EdgePatch: {first['model']}", sections, subtitle))


def _head(comparison: Comparison, row: Audited) -> Cells:
    is_opposed = row.fault or comparison.objections.get(row.option.name)
    return {"Remedy": Noted(row.option.title, row.graded.label, None if is_opposed else "strong")}


def _hidden_cells(comparison: Comparison, row: Audited) -> Cells:
    if row.fault:
        return {}
    metrics, tests = row.with_remedy, comparison.tests.get(row)
    cells: Cells = {
        "Hidden, attacker with the remedy": Noted(unnoticed(metrics), tone="strong"),
        "Hidden, attacker without it": unnoticed(row.without_remedy),
        "No box fits": rate_cell(metrics, LOST),
    }
    if tests:
        counts = f"{tests.hidden['only_first']} fewer, {tests.hidden['only_second']} more"
        cells["Paired test"] = Noted(counts, f"p = {tests.hidden['p_value']:.2g}")
    if ALARMS.is_measured(metrics):
        cells |= {"Hidden, alarm or not": rate_cell(metrics, HIDDEN), "Alarms": rate_cell(metrics, ALARMS)}
    return cells


def _cost_cells(comparison: Comparison, row: Audited) -> Cells:
    if row.fault:
        return {}
    metrics, tests, latency = row.with_remedy, comparison.tests.get(row), row.runs[0]["latency_ms"]
    found, ghosts = (
        (f"p = {p:.2g}" for p in (tests.missed_clean["p_value"], tests.false_boxes_p)) if tests else ("", "")
    )
    return {
        "Found": rate_cell(metrics, FOUND[0], found),
        "False boxes": Noted(tests.false_boxes[1] if tests else metrics["clean_ghosts"], ghosts),
        "p50, ms": Noted(milliseconds(latency["p50"]), latency["verdict"]),
        **({"False alarms": rate_cell(metrics, FALSE_ALARMS)} if FALSE_ALARMS.is_measured(metrics) else {}),
    }


def _others(comparison: Comparison) -> Iterator[Block]:
    if (counts := comparison.other_classes) and (counts.original or counts.new):
        yield (
            f"In its other classes, the original draws {counts.original} boxes on these images. The "
            f"fine-tuned model keeps {counts.kept} of them, and draws {counts.new} new ones."
        )


def _evidence(comparison: Comparison) -> Iterator[Block]:
    for option in (ORIGINAL, *comparison.remedies):
        attacks = [attack for row in comparison.rows_of(option) for attack in row.attacks]
        note = "; ".join(f"{each.file}, {each.passes:,}, {each.progress}" for each in attacks)
        yield Chart(drawn("link", f"{AUDITS}/{option.name}/{REPORT}", f"{option.title}.", f"Passes: {note}."))
    names = {option.name for option in comparison.remedies}
    if missing := [flag for name, flag in ((GUARDED, "with"), (FINE_TUNED, "without")) if name not in names]:
        yield f"To compare the other remedy too, repeat the command {missing[0]} --guard and the same --out."
