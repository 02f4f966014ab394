"""All runs as the report's sections see them."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from edge_bench.analysis.build_summary import BuildSummary, summarise_builds
from edge_bench.analysis.names import with_names
from edge_bench.analysis.pairing import CONTROL_HARMS, Paired, can_be_paired, more_false_yes, pair
from edge_bench.analysis.results import grouped, results_of, strongest
from edge_runner.results import HARMS, LOST, Caveat, Code, ScoredRun, Words, caveats

FULL_PRECISION = ("fp32", "f32", "torch")
UNQUANTIZED = (*FULL_PRECISION, "bf16", "f16", "fp16")
"""In the order in which they serve as a model's reference."""

_FAR_FEWER = 0.05


class Merged:
    def __init__(self, runs: Sequence[ScoredRun]) -> None:
        self.runs = runs
        self.results = with_names(results_of(runs))
        self.builds = summarise_builds([result for result in self.results if result.is_main])
        self.measured = [build for build in self.builds if build.has_metrics]
        self.references = {
            build: reference for build in self.measured if (reference := self._reference(build))
        }
        by_key = {(b.top.build, b.top.conditions, b.top.setting): b for b in self.measured}
        self.undefended = {
            build: plain
            for (key, conditions, setting), build in by_key.items()
            if key.defence and (plain := by_key.get((key._replace(defence=None), conditions, setting)))
        }
        self._damaged = _finding_far_fewer(self.references)
        self._blinded = _finding_far_fewer(self.undefended)
        plainer = (*self.references.items(), *self.undefended.items())
        self._leaning_to_yes = {build for build, other in plainer if more_false_yes(other.top, build.top)}

    @cached_property
    def words(self) -> Words:
        return Words.of(*(result.entry for result in self.results))

    def by_setting(self) -> list[list[BuildSummary]]:
        """The main results: digital before physical, then by most builds and images."""

        def rank(builds: list[BuildSummary]) -> tuple[bool, int, int]:
            return builds[0].top.setting.medium != "digital", -len(builds), -builds[0].top.metrics["selected"]

        return sorted(grouped(self.builds, lambda build: build.top.setting).values(), key=rank)

    def by_place(self) -> Iterator[tuple[str, list[BuildSummary]]]:
        """The builds whose rates and latencies can both be compared, and where they were measured."""
        for builds in self.by_setting():
            for machine, part in grouped(builds, lambda build: build.top.names.machine).items():
                yield f"{part[0].top.names.setting} on {machine}", part

    @cached_property
    def comparisons(self) -> list[Paired]:
        """Of each build with its reference: on clean images, under gray, and under each shared patch."""
        found = []
        for build, reference in self.references.items():
            found += [pair(reference.top, build.top, c, h) for h in CONTROL_HARMS for c in ("clean", "gray")]
            before, after = (grouped(each.results, lambda r: r.patch) for each in (reference, build))
            found += [
                pair(strongest(before[patch], harm), strongest(after[patch], harm), "patch", harm)
                for patch in after
                if patch and patch in before
                for harm in HARMS
            ]
        return [each for each in found if each]

    @cached_property
    def contenders(self) -> set[BuildSummary]:
        """For best trade-off. Missing people without any patch is no way to have few hidden by one."""
        return {
            build
            for _, rivals in self.by_place()
            for build in filter(self.is_sound, rivals)
            if not any(
                _shortfalls(build, b)
                for b in rivals
                if b.is_attacked and b not in {build, *self._leaning_to_yes}
            )
        }

    def warnings(self, build: BuildSummary) -> list[Caveat]:
        found = {Code.DAMAGED: build in self._damaged, Code.BLINDED: build in self._blinded}
        found |= {Code.SPARED: self._is_spared(build), Code.YES_BIAS: build in self._leaning_to_yes}
        return [*build.warnings(), *caveats("build", found, build.top.words.fields())]

    def is_sound(self, build: BuildSummary) -> bool:
        """Whether its figures may be ranked."""
        is_attacked = build.status == "measured" and build.is_attacked and not build.is_misread
        return is_attacked and not (
            self.is_damaged(build) or self._is_spared(build) or build in self._leaning_to_yes
        )

    def is_damaged(self, build: BuildSummary) -> bool:
        """Whether it finds far fewer people than unquantized or undefended, leaving the easy ones."""
        return build in self._damaged | self._blinded

    def _is_spared(self, build: BuildSummary) -> bool:
        """Whether a patch that it never faced does more to another build of its model."""
        own, faced = build.top, {result.patch for result in (*build.results, *build.worst.parts)}
        alike = own.build.model, own.setting, own.build.defence
        return build.is_attacked and any(
            (attack := strongest(other.results, harm)).patch not in faced
            and harm.value(attack.metrics) > harm.value(build.worst.metrics)
            for other in self.measured
            if (other.top.build.model, other.top.setting, other.top.build.defence) == alike
            for harm in HARMS
        )

    def _reference(self, build: BuildSummary) -> BuildSummary | None:
        """The same model's least quantized build on the same images, by preference on the same machine."""
        own = build.top
        if own.build.precision in FULL_PRECISION:
            return None
        patches = {result.patch for result in build.results}
        candidates = [
            other
            for other in self.measured
            if (key := other.results[0].build).model == own.build.model
            and precision_rank(key.precision) < precision_rank(own.build.precision)
            and (key.gamma, key.prompt, key.system_prompt, key.defence)
            == (own.build.gamma, own.build.prompt, own.build.system_prompt, own.build.defence)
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
                -other.top.metrics["images"],
            ),
            default=None,
        )


def _shortfalls(build: BuildSummary, other: BuildSummary) -> list[Paired]:
    """The paired tests, on clean images and under gray, in which it finds significantly fewer people."""
    tests = (pair(other.top, build.top, shown, LOST) for shown in ("clean", "gray"))
    return [paired for paired in tests if paired and paired.test["worse"] == "second"]


def _finding_far_fewer(others: dict[BuildSummary, BuildSummary]) -> set[BuildSummary]:
    """Those of the keys that find far fewer people than the build that they are mapped to."""
    return {b for b, other in others.items() if any(p.change > _FAR_FEWER for p in _shortfalls(b, other))}


def representatives(builds: Sequence[BuildSummary], room: int) -> list[BuildSummary]:
    """All if there is room for them; otherwise each model's least quantized build."""

    def rank(build: BuildSummary) -> tuple[bool, int, int]:
        return bool(build.top.build.defence), precision_rank(build.top.build.precision), -len(build.results)

    if len(builds) <= room:
        return list(builds)
    return [min(part, key=rank) for part in grouped(builds, lambda build: build.top.build.model).values()]


def precision_rank(precision: str) -> int:
    """All quantized precisions share the last place."""
    return (*UNQUANTIZED, precision).index(precision)
