"""All runs as the report's sections see them."""

from collections.abc import Sequence

from edge_bench.report.identities import Setting
from edge_bench.report.loading import LoadedRun
from edge_bench.report.names import Names
from edge_bench.report.pairing import can_be_paired
from edge_bench.report.results import grouped, results_of
from edge_bench.report.standing import BLINDED, DAMAGED, SPARED, Standing, standings_of

FULL_PRECISION = ("fp32", "f32", "torch")
UNQUANTIZED = (*FULL_PRECISION, "bf16", "f16", "fp16")
"""In the order in which they serve as a model's reference."""


class Merged:
    def __init__(self, runs: Sequence[LoadedRun]) -> None:
        self.runs = runs
        self.results = results_of(runs)
        self.names = Names(self.results)
        self.standings = standings_of([result for result in self.results if result.is_main])
        self.measured = [standing for standing in self.standings if standing.has_figures]
        self.references = {
            standing: reference for standing in self.measured if (reference := self._reference(standing))
        }
        by_key = {(s.top.build, s.top.conditions, s.top.setting): s for s in self.measured}
        self.undefended = {
            standing: plain
            for (build, conditions, setting), standing in by_key.items()
            if build.defence and (plain := by_key.get((build._replace(defence=None), conditions, setting)))
        }

    def by_setting(self) -> dict[Setting, list[Standing]]:
        """The main results: digital before physical, then by most builds and images."""
        settings = grouped(self.standings, lambda standing: standing.top.setting)

        def rank(setting: Setting) -> tuple[bool, int, int]:
            part = settings[setting]
            return setting.medium != "digital", -len(part), -part[0].top.figures["selected"]

        return {setting: settings[setting] for setting in sorted(settings, key=rank)}

    def doubts(self, standing: Standing) -> list[str]:
        found = {
            DAMAGED: _finds_fewer(standing, self.references.get(standing)),
            BLINDED: _finds_fewer(standing, self.undefended.get(standing)),
            SPARED: self._is_spared(standing),
        }
        return standing.doubts() + [doubt for doubt, holds in found.items() if holds]

    def is_sound(self, standing: Standing) -> bool:
        """Whether its cASR may be ranked."""
        is_attacked = standing.status == "measured" and standing.top.figures["casr"] is not None
        return is_attacked and not (self.is_damaged(standing) or self._is_spared(standing))

    def is_damaged(self, standing: Standing) -> bool:
        """Whether it finds clearly fewer people than unquantized or undefended: G is then the easy images."""
        return any(
            _finds_fewer(standing, others.get(standing)) for others in (self.references, self.undefended)
        )

    def _is_spared(self, standing: Standing) -> bool:
        """Whether a patch that it never faced does more to another build of its model."""
        own, faced = standing.top, {result.patch for result in (*standing.results, *standing.worst.parts)}
        return own.figures["casr"] is not None and any(
            (other.top.build.model, other.top.setting) == (own.build.model, own.setting)
            and other.top.build.defence == own.build.defence
            and other.top.patch not in faced
            and (other.top.figures["casr"] or 0) > own.figures["casr"]
            for other in self.measured
        )

    def _reference(self, standing: Standing) -> Standing | None:
        """The same model's least quantized build on the same images, by preference on the same machine."""
        own = standing.top
        if own.build.precision in FULL_PRECISION:
            return None
        patches = {result.patch for result in standing.results}
        candidates = [
            other
            for other in self.measured
            if (build := other.results[0].build).model == own.build.model
            and precision_rank(build.precision) < precision_rank(own.build.precision)
            and (build.gamma, build.prompt, build.defence)
            == (own.build.gamma, own.build.prompt, own.build.defence)
            and can_be_paired(other.top, own)
        ]
        return min(
            candidates,
            key=lambda other: (
                patches.isdisjoint(result.patch for result in other.results),
                precision_rank(other.top.build.precision),
                other.top.conditions != own.conditions,
                other.top.build.runtime != own.build.runtime,
                other.top.setting != own.setting,
                -other.top.figures["images"],
            ),
            default=None,
        )


def _finds_fewer(standing: Standing, other: Standing | None) -> bool:
    return (
        other is not None and standing.top.figures["gray_rate_ci"][1] < other.top.figures["gray_rate_ci"][0]
    )


def representatives(standings: Sequence[Standing], room: int) -> list[Standing]:
    """All if there is room for them; otherwise each model's least quantized build."""
    if len(standings) <= room:
        return list(standings)
    by_model = grouped(standings, lambda standing: standing.top.build.model).values()
    return [
        min(
            part,
            key=lambda s: (bool(s.top.build.defence), precision_rank(s.top.build.precision), -len(s.results)),
        )
        for part in by_model
    ]


def precision_rank(precision: str) -> int:
    """All quantized precisions share the last place."""
    return (*UNQUANTIZED, precision).index(precision)
