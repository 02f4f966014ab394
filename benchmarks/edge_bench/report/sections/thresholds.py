"""The price of the cheapest remedy: for each γ, people hidden against false boxes."""

from typing import Literal

from edge_bench.analysis.merged import Merged
from edge_runner.report import GAMMA_NOTE, Cells, Noted, Section, Table, gamma_cells
from edge_runner.results import cheapest_remedy, is_presence

_REMEDY_NOTE = (
    "The highest γ that halves the hidden, or else helps most, in each build's worst case. It was chosen on "
    "these images, so confirm it on others."
)


def thresholds(merged: Merged) -> Section:
    remedies: list[Cells] = []
    every_gamma: list[Cells] = []
    for build in merged.measured:
        if (gamma := build.top.build.gamma) is None or build.is_misread or not (rows := build.by_gamma):
            continue
        head = build.top.names.row_head
        every_gamma += [{**head, **gamma_cells(row, gamma)} for row in rows]
        now, lower = next(row for row in rows if row["gamma"] == gamma), cheapest_remedy(rows, gamma)
        key: Literal["false_yes", "clean_ghosts"] = (
            "false_yes" if is_presence(build.top.metrics) else "clean_ghosts"
        )
        if now["hidden"]:
            remedies.append(
                {
                    **head,
                    "γ in use": gamma,
                    "Hidden": now["hidden"],
                    "Lower γ": Noted(lower["gamma"]) if lower else Noted(None, "none helps"),
                    "Still hidden": lower["still_hidden"] if lower else None,
                    "False Yes" if key == "false_yes" else "False boxes, clean": now[key],
                    "At the lower γ": lower[key] if lower else None,
                }
            )
    has_presence = any(is_presence(build.top.metrics) for build in merged.measured)
    prices = Table.of(
        "Hidden against false answers" if has_presence else "Hidden against false boxes",
        every_gamma,
        merged.words.fill(GAMMA_NOTE),
        "gamma-price",
        len(every_gamma) > 12,
    )
    return Section("A lower threshold", [Table.of("Cheapest remedy", remedies, _REMEDY_NOTE), prices])
