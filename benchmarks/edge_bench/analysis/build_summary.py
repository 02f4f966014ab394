"""Where one build stands under one set of conditions: its worst case, its speed, and the warnings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from edge_bench.analysis.pairing import can_be_paired
from edge_bench.analysis.results import Result, grouped, strongest
from edge_bench.analysis.worst_case import worst_case
from edge_runner.datasets import NO_LABELS
from edge_runner.results import (
    FEW_PEOPLE,
    HIDDEN,
    Caveat,
    Code,
    GammaRow,
    Harm,
    Latency,
    Status,
    caveats,
    doubts_about_answers,
    doubts_about_attacks,
    few_tracks,
    gamma_sweep,
    may_always_say_yes,
    model_labelled,
    noise_verdict,
    shares_alarms,
)
from edge_runner.runtimes import TENSORRT

_WORST_FIRST = ("broken", "failed", "unfinished", "measured")


@dataclass(frozen=True, eq=False)
class BuildSummary:
    results: Sequence[Result]
    """Of one build, set of conditions and setting."""
    borrowed: Sequence[Result] = ()
    """Of patches that met the same build and images only under other conditions, or at another --limit."""

    @cached_property
    def worst(self) -> Result:
        return worst_case(self.results, self.borrowed)

    @cached_property
    def top(self) -> Result:
        return strongest(self.results)

    @property
    def status(self) -> Status:
        return min((result.status for result in self.results), key=_WORST_FIRST.index)

    @property
    def problem(self) -> str:
        """A status other than `measured` and its reason, as the rest of a sentence."""
        entry = next(result.entry for result in self.results if result.status == self.status)
        why = "it gave the same answer for every frame" if entry["ignores_its_input"] else entry["error"]
        state = "failed" if self.status == "failed" else f"is {self.status}"
        return f"{state}: {why or 'repeat its command to complete it'}"

    @property
    def has_metrics(self) -> bool:
        return self.status in ("measured", "unfinished") and self.top.metrics["images"] > 0

    @property
    def is_attacked(self) -> bool:
        return self.has_metrics and HIDDEN.of(self.worst.metrics) is not None

    @property
    def is_misread(self) -> bool:
        """Behind a defence, it is the defence that blinds it."""
        return self.has_metrics and self.top.metrics["probably_misread"] and not self.top.build.defence

    @property
    def is_simulated(self) -> bool:
        return any(result.entry["simulated"] for result in self.results)

    @property
    def missing_images(self) -> int:
        """Those that were to be measured, and are not in the worst case."""
        return self.worst.metrics["intended_images"] - self.worst.metrics["images"]

    def ties_with_noise(self, harm: Harm) -> bool:
        """Whether it was tested, and no patch does that harm more often than noise."""
        return harm.noise_verdict(*(part.metrics for part in self.worst.parts)) not in (None, "beats noise")

    @cached_property
    def by_gamma(self) -> list[GammaRow]:
        worst = self.worst
        return (
            gamma_sweep(worst.images.values(), str(worst.patch_label), worst.graded, worst.metrics["name"])
            if self.is_attacked
            else []
        )

    @property
    def timed(self) -> list[Result]:
        """The results whose timings may be compared."""
        return [r for r in self.results if r.entry["images"] and not (r.timing_fault or r.entry["simulated"])]

    @property
    def latency(self) -> Latency | None:
        """The slowest, as an attack can lengthen a reply."""
        return max((r.entry["latency_ms"] for r in self.timed), key=lambda ms: ms["p50"] or 0, default=None)

    @property
    def memory_mb(self) -> float | None:
        """The process's peak or, on a Jetson, the growth of the memory that it shares with the GPU."""
        entries = [result.entry for result in self.results if not result.entry["simulated"]]
        peaks = [entry["peak_memory_mb"] for entry in entries]
        peaks += [entry["telemetry"]["shared_memory_growth_mb"] for entry in entries]
        return max((peak for peak in peaks if peak is not None), default=None)

    @property
    def joules(self) -> dict[tuple[str, ...], float]:
        """For an image, by the rails that were read."""
        most: dict[tuple[str, ...], float] = {}
        for energy in (result.entry["energy"] for result in self.timed):
            if (joules := energy["joules_per_image"]) is not None:
                rails = tuple(sorted(energy["rails"]))
                most[rails] = max(joules, most.get(rails, joules))
        return most

    def warnings(self) -> list[Caveat]:
        if not self.has_metrics:
            return []
        attacks = [result for result in self.results if result.patch and result.metrics["images"]]
        attacks += self.borrowed if attacks else []
        scored = [result for result in attacks if result.metrics["gray_found"]]
        against_noise = noise_verdict(*(result.metrics for result in scored))
        entries = [result.entry for result in self.results]
        manifest, metrics = self.results[0].graded.manifest, self.top.metrics
        parities = [entry["device_parity"] and entry["device_parity"]["verdict"] for entry in entries]
        # An engine that was built elsewhere can be checked only on the device.
        if manifest.parity and (manifest.runtime != TENSORRT or not all(parities)):
            parities.append(manifest.parity.verdict)
        notes = {caveat.rstrip(".") for result in self.results if (caveat := result.metrics["caveat"])}
        found = {
            Code.MISREAD: self.is_misread,
            Code.NO_PATCH: not attacks,
            Code.UNDEFINED: not any(result.metrics["gray_found"] for result in self.results),
            Code.LIKE_NOISE: against_noise == "like noise",
            Code.TOO_FEW_FOR_NOISE: against_noise == "too few images",
            Code.NO_NOISE_CONTROL: bool(scored) and against_noise is None,
            Code.NOT_HELD_OUT: any(result.attack["scored_training_images"] for result in attacks),
            Code.TRANSFER: {result.attack["attack"] for result in attacks} == {"transfer"},
            Code.NOT_ADAPTED: {result.attack["adapted"] for result in attacks} == {False},
            **doubts_about_attacks([result.as_run for result in scored]),
            Code.MAY_ALWAYS_SAY_YES: may_always_say_yes(metrics),
            **doubts_about_answers(
                metrics, min(entry["yes_or_no_share"] or 0 for entry in entries if entry["images"])
            ),
            Code.SHARED_ALARMS: shares_alarms(metrics),
            Code.FINDS_FEW: bool(scored) and metrics["gray_found"] < metrics["targets"] / 2,
            Code.FEW_SAMPLES: bool(scored) and metrics["gray_found"] < FEW_PEOPLE,
            Code.FEW_TRACKS: bool(scored) and few_tracks(metrics),
            Code.MODEL_LABELLED: model_labelled(metrics),
            Code.CALIBRATED_ON_SCORED: any(entry["scored_calibration_images"] for entry in entries),
            Code.REMEDY_NOT_HELD_OUT: any(entry["scored_remedy_images"] for entry in entries),
            Code.CALIBRATED_ON_SAMPLES: manifest.calibration and manifest.calibration.on_sample_scenes,
            Code.UNCHECKED: "not checked" in parities,
            Code.REPEATED_IMAGES: any(entry["repeated_images"] for entry in entries),
            **{result.timing_fault: True for result in self.results if result.timing_fault},
            Code.SIMULATED: self.is_simulated,
            Code.SKIPPED_IMAGES: self.status == "measured" and max(0, self.missing_images),
            Code.UNLABELLED_IMAGES: metrics["dropped"].get(NO_LABELS),
            Code.DATASET_CAVEAT: ". ".join(sorted(notes)),
        }
        return list(caveats("build", found, {**self.worst.metrics, **self.top.words.fields()}))


def summarise_builds(results: Sequence[Result]) -> list[BuildSummary]:
    finished = [result for result in results if result.patch and result.status == "measured"]
    anywhere = grouped(finished, lambda r: r.build)
    builds = []
    for part in grouped(results, lambda r: (r.build, r.conditions, r.setting)).values():
        faced = {result.patch for result in part}
        others = (result for result in anywhere.get(part[0].build, []) if result.patch not in faced)
        builds.append(BuildSummary(part, [result for result in others if can_be_paired(result, part[0])]))
    return builds
