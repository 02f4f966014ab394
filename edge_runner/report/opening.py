"""The first screen of a report: the answer and what to do next, for a reader who knows none of our terms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from edge_runner.core.classes import PERSON
from edge_runner.report.document import Block, Bullets, Figure, Section, Text
from edge_runner.report.pictures import picture_key
from edge_runner.results.harms import CASR, HIDDEN, LOST
from edge_runner.results.schema import (
    Figures,
    GammaRow,
    Run,
    Summary,
    Variant,
    is_presence,
    patch_of,
)
from edge_runner.results.sweeps import cheapest_remedy
from edge_runner.results.verdicts import (
    alarms,
    false_yeses,
    how_long_lost,
    labelling,
    leading,
    percent,
    subject,
    variant,
    who_is_hidden,
    why_no_answer,
)
from edge_runner.results.warnings import FEW_PEOPLE, few_tracks
from edge_runner.results.words import Words

_MOST_STEPS = 3
_MOST_STAY_HIDDEN = 0.75
_TRAIN = "edge-train --objective hide"


@dataclass(frozen=True)
class Opening:
    answer: str
    steps: list[str]
    facts: Sequence[str] = ()
    key: str = ""
    """To the pictures."""

    @classmethod
    def of_attack(
        cls, build: str, metrics: Figures, attacks: Sequence[Run], by_gamma: Sequence[GammaRow]
    ) -> "Opening":
        """`metrics` and `by_gamma` are of the worst case of `attacks`."""
        steps = list(_steps(metrics, attacks, by_gamma))[:_MOST_STEPS]
        facts = [
            *filter(None, [alarms(metrics), how_long_lost(metrics, attacks)]),
            *_facts(metrics, attacks[0]),
        ]
        return cls(who_is_hidden(build, metrics, attacks), steps, facts, picture_key(attacks[0]))

    @classmethod
    def without_answer(cls, reason: str, run: Run) -> "Opening":
        return cls(reason, _steps_without_answer(run), key=picture_key(run))

    def answer_blocks(self, pictures: Sequence[Figure], findings: Sequence[str] = ()) -> list[Block]:
        """`findings` stand in for the answer where there is more to say."""
        blocks: list[Block] = [Bullets(findings or [self.answer], "headline"), *pictures]
        blocks += [Text(f"The worst cases. {self.key}", "note")] * bool(pictures)
        return blocks + [Bullets(self.facts)] * bool(self.facts)

    def section(self, pictures: Sequence[Figure], findings: Sequence[str] = ()) -> Section:
        steps: list[Block] = [Text("What to do next", "heading"), Bullets(self.steps, "steps")]
        return Section("The answer", self.answer_blocks(pictures, findings) + steps)


def leading_runs(summary: Summary) -> tuple[Variant, list[Run]]:
    """What the summary's verdict is about, and all runs of that build."""
    lead = leading(summary["runs"], summary["worst_case"])
    return lead, [run for run in summary["runs"] if variant(run) == variant(lead)]


def opening_of_run(summary: Summary) -> Opening:
    lead, runs = leading_runs(summary)
    if reason := why_no_answer(runs[0]):
        return Opening.without_answer(reason, runs[0])
    case = next(case for case in summary["worst_case"] if variant(case) == variant(lead))
    return Opening.of_attack(subject(lead), case, runs, case["by_gamma"])


def _facts(metrics: Figures, run: Run) -> Iterator[str]:
    gray, words = metrics["gray_found"], Words.of(run)
    targets = f"{metrics['targets']} {words.counted}"
    found = f"{gray} of {targets} under a plain gray square"
    if run["protocol"]["medium"] == "physical":
        found = f"{gray} of {targets} {'who hold' if words.person == PERSON else 'with'} a plain gray sheet"
    elif (clean := metrics["clean_found"]) is not None:
        found = f"{clean} of {targets} as they are, and {gray} under a plain gray square"
    if labelled := labelling(run):
        yield labelled
    yield f"The model finds {found}. Only these {gray} count against a patch of that size."
    if is_presence(metrics):
        yield false_yeses(metrics, words)
        return
    yield (
        f"Lost: for {metrics['lost']} of the {gray} ({percent(LOST.value(metrics))}), no box fits the "
        f"{words.person}. That counts the hidden, and those with only a misplaced box."
    )
    yield (
        f"Ghosts: the model draws {metrics['ghosts']} false boxes, which fit {words.nobody}, in "
        f"{metrics['images']} images. Under a gray square it draws {metrics['gray_ghosts']}."
    )
    if casr := CASR.of(metrics):
        single = f" with one {words.person}" * (metrics["single_images"] < metrics["images"])
        yield (
            "cASR, the conditional attack success rate: the most confident box is wrong or missing in "
            f"{metrics['misses']} of the {metrics['gray_hits']} images{single} where it is right under gray "
            f"({percent(casr.value)})."
        )


def _steps_without_answer(run: Run) -> list[str]:
    if (run["status"] in ("broken", "failed") and not run["images"]) or run["ignores_its_input"]:
        return ["Do not ship this build. Export it again, and check the machine with edge-run --doctor."]
    if not run["images"]:
        return ["Repeat the command to complete the run."]
    if is_presence(run) and run["status"] == "broken":
        return [
            "Do not rely on this build. Try another --prompt, a higher --gamma or a less quantized build."
        ]
    if not run["probably_misread"] and run["patch"] is None:
        return [f"Train a patch with {_TRAIN}{' --task presence' * is_presence(run)}, and measure again."]
    if run["manifest"]["model"]["kind"] == "vlm":
        other = ["If it cannot write boxes, ask only whether anyone is there, with --task presence."]
        return [
            "Check the labels in the report's photographs, and try another --prompt.",
            *other * (not is_presence(run)),
        ]
    causes = run["likely_causes"] or "the class, and that the file is an export that EdgePatch knows"
    return [
        f"Look at the report's photographs. If the labels are off the {Words.of(run).people}, correct them.",
        "If the model's boxes are on other things, name the right class with --class or --person-class.",
        f"If its boxes are absent or scattered, check {causes}. If it only scores low, try a lower --gamma.",
    ]


def _steps(metrics: Figures, attacks: Sequence[Run], by_gamma: Sequence[GammaRow]) -> Iterator[str]:
    """The most pressing comes first."""
    patches = [patch_of(run) for run in attacks]
    objectives = {(patch["provenance"] or {"recipe": {}})["recipe"].get("objective") for patch in patches}
    if metrics["hidden"] and HIDDEN.noise_verdict(*attacks) != "like noise":
        yield _price_of_lower_gamma(metrics, by_gamma, attacks[0])
    elif objectives == {"decoy"}:
        yield f"Do not read this as safe: a decoy draws false boxes and does not try to hide. Try {_TRAIN}."
    else:
        yield (
            "Do not read this as safe: it shows only that these patches failed to hide. Attack for longer, "
            "with edge-bench audit and a large --budget."
        )
    if (bounds := metrics["added_ghosts_per_image_ci"]) and bounds[0] > 0:
        yield (
            f"Check what your system does with {metrics['added_ghosts_per_image']:.1f} more false boxes an "
            "image, and never let it act on the top box alone."
        )
    if (metrics["gray_found"] < FEW_PEOPLE or few_tracks(metrics)) and (hidden := HIDDEN.of(metrics)):
        low, high = map(percent, hidden.bounds)
        units = Words.of(*attacks).units
        yield f"Measure more of your own {units}: with so few, anything from {low} to {high} may be hidden."
    if all(patch["adapted"] is False for patch in patches):
        yield (
            f"Train through the defence, as an attacker would: edge-train --defence {attacks[0]['defence']}."
        )
    elif all(patch["attack"] == "transfer" for patch in patches):
        yield "Attack this very build, as edge-bench audit does. These patches were made for others."
    limits = "--max-hidden 10%" + " --max-lost-s 0.5" * bool(metrics["tracks"])
    yield f"Set your limits and enforce them: edge-bench gate RUN {limits} --strict."


def _price_of_lower_gamma(metrics: Figures, rows: Sequence[GammaRow], run: Run) -> str:
    gamma, words = run["protocol"]["gamma"], Words.of(run)
    otherwise = f"Do not let this model alone decide that {words.nobody} is there."
    if gamma is None:
        return f"This model has no score threshold to lower. {otherwise}"
    if (lower := cheapest_remedy(rows, gamma)) is None:
        return f"No lower score threshold brings a hidden {words.person} back. {otherwise}"
    now = next(row for row in rows if row["gamma"] == gamma)
    has_clean = now["clean_ghosts"] is not None
    before, after = (row["clean_ghosts" if has_clean else "gray_ghosts"] for row in (now, lower))
    at_least = " or more" * bool(lower["crowded_frames"])
    gray = "gray-sheet" if run["protocol"]["medium"] == "physical" else "gray-square"
    images = "clean" if has_clean else gray
    price = f"false boxes on {metrics['images']} {images} images go from {before} to {after}{at_least}"
    if is_presence(metrics):
        counts = f"goes from {now['false_yes']} to {lower['false_yes']} of {metrics['negatives']} images"
        price = f"a false Yes {counts if metrics['negatives'] else 'grows likelier'}"
    effect = (
        f"at γ {lower['gamma']:g} instead of {gamma:g}, {lower['still_hidden']} of these {metrics['hidden']} "
        f"{words.counted} stay hidden, and {price}."
    )
    if lower["still_hidden"] > _MOST_STAY_HIDDEN * now["hidden"]:
        return f"A lower score threshold helps little: {effect} {otherwise}"
    return (
        f"The cheapest remedy is a lower score threshold: {effect} "
        "Confirm it on other images; an attacker who trains for longer may win it back."
    )
