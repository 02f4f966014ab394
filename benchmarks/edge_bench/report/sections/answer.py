"""The first screen: who is hidden from the weakest build, photographs of it, and what to do next."""

from collections.abc import Iterator, Sequence

from edge_bench.analysis.build_summary import BuildSummary
from edge_bench.analysis.merged import Merged
from edge_bench.analysis.results import Result
from edge_runner.report import Opening, Section, attack_pictures, misread_pictures
from edge_runner.results import HIDDEN, Photographs, gravity


def answer(merged: Merged, with_photographs: bool) -> Section:
    ordered = [build for part in merged.by_setting() for build in part]
    misread = [build for build in ordered if build.is_misread]
    findings = [_misread(build.top) for build in misread[:1]]
    attacked = [build for build in ordered if build.is_attacked and not build.is_misread]
    if not attacked:
        top = (misread or ordered)[0].top
        pictures = misread_pictures(top.graded, _photographs(top))
        nothing = "No attack was measured, so this report says nothing about robustness."
        return Opening.without_answer(nothing, top.as_run).section(pictures * with_photographs, findings)
    main = [build for build in attacked if build.top.setting == attacked[0].top.setting]
    weakest = max(main, key=lambda build: gravity(build.worst.metrics))
    worst = weakest.worst
    attacks = [part.as_run for part in worst.parts]
    subject = f"{worst.names.placed_build} in {worst.names.setting}"
    opening = Opening.of_attack(subject, worst.metrics, attacks, weakest.by_gamma)
    findings += [opening.answer, *_others(merged, weakest, attacked)]
    pictures = attack_pictures((part.graded, part.attack["name"], _photographs(part)) for part in worst.parts)
    return opening.section(pictures * with_photographs, findings)


def _photographs(result: Result) -> Photographs:
    return {key: url for key, url in result.run.photographs.items() if key[0][0] == result.metrics["name"]}


def _misread(top: Result) -> str:
    return (
        f"{top.names.placed_build} finds almost {top.words.nobody} in {top.names.setting}, so the model, the "
        "labels or the class are probably misread. Treat it as broken: its figures say nothing about "
        f"robustness. Likely causes are {top.entry['likely_causes']}."
    )


def _others(merged: Merged, weakest: BuildSummary, attacked: Sequence[BuildSummary]) -> Iterator[str]:
    """The other end of the range on the same images, and a worse figure on other images."""

    def hidden(build: BuildSummary) -> float:
        return HIDDEN.value(build.worst.metrics)

    def described(build: BuildSummary) -> str:
        metrics = build.worst.metrics
        counts = f"{metrics['hidden']} of {metrics['gray_found']}"
        warning = ", by attacks that did not beat noise at hiding" if build.ties_with_noise(HIDDEN) else ""
        return f"{build.top.names.placed_build}: {counts}{warning}."

    sound = [b for b in attacked if b.top.setting == weakest.top.setting and merged.is_sound(b)]
    if sound and hidden(lowest := min(sound, key=hidden)) < hidden(weakest):
        yield f"The fewest are hidden from {described(lowest)}"
    if hidden(highest := max(attacked, key=hidden)) > hidden(weakest):
        yield f"On {highest.top.names.setting}, a larger share is hidden from {described(highest)}"
