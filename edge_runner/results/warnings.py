"""Every reason to distrust a figure, in one table, and those that hold for one run."""

from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, unique
from typing import Any, NamedTuple

from edge_runner.results.false_yes import MOSTLY_YES
from edge_runner.results.harms import noise_verdict
from edge_runner.results.schema import Figures, Run, is_presence
from edge_runner.results.verdicts import describe_attack, model_labelled, variant
from edge_runner.results.words import Words

FEW_PEOPLE = 30
LEAST_YES_OR_NO_SHARE = 0.5
_MOST_FALSE_YES = 0.2


class Wording(NamedTuple):
    run: str = ""
    """About one run. The fields are that run's keys, its `Words`, or facts that its check supplies."""
    build: str = ""
    """About a build over all of its runs, in a report and in the gate."""
    judge: str = ""
    """About a judge run."""
    strict: bool = False
    """Whether `gate --strict` refuses it."""


@unique
class Code(Enum):
    """Code tells warnings apart by these names, so any sentence may be reworded."""

    DATASET_CAVEAT = Wording("{0}", "{0}")
    SIMULATED = Wording(
        "SIMULATED: the board and its sensors were read from EDGEPATCH_SYSROOT, not from this machine. "
        "Latency, memory, power and heat are not measurements of that board.",
        "Sensors or runtime were simulated, so latency, memory and energy are not used",
        "SIMULATED: the board is a stand-in.",
    )
    UNFINISHED = Wording("The run is unfinished. Repeat its command to complete it.")
    UNLABELLED_IMAGES = Wording(build="No labels were found for {0} images, which were left out")
    SKIPPED_IMAGES = Wording(
        "{0} of {intended_images} images could not be used and are in no figure; the summary names them.",
        "{0} of {intended_images} images could not be used, and are in no figure",
    )
    REPEATED_IMAGES = Wording(
        "{0} image(s) are copies of others, so the intervals are too narrow.",
        "Some images are copies of others, so the intervals are too narrow",
        strict=True,
    )
    MISREAD = Wording(
        "{variant} finds almost {nobody} in {name} ({0} of {targets}), so the model, the labels or the class "
        "are probably misread.",
        "Almost {nobody} is found without a patch, so the model, the labels or the class are probably "
        "misread",
    )
    MAY_ALWAYS_SAY_YES = Wording(
        "The {negatives} images of {name} with {nobody} in them do not show that {variant} says No to most "
        "such images, and a build that always says Yes would look robust. Add more, labelled as empty.",
        "The images with {nobody} in them do not show that the build says No to most, and one that always "
        "says Yes would look robust. Add more, labelled as empty",
        strict=True,
    )
    YES_BIAS = Wording(
        build="The build says Yes to more images with {nobody} in them than its unquantized or undefended "
        "one, which flatters it",
        strict=True,
    )
    MANY_FALSE_YES = Wording(
        "{variant} says Yes to {false_yes} of {negatives} images with {nobody} in them, so some of the "
        "{people} that it finds may be guesses.",
        "The build often says Yes to images with {nobody} in them, which flatters it",
        strict=True,
    )
    FEW_SAMPLES = Wording(
        "For {variant}, the figures rest on only {gray_found} {counted}.",
        f"The figures rest on fewer than {FEW_PEOPLE} {{counted}}",
        "With {0} image(s), the figures are an illustration, not evidence.",
    )
    FEW_TRACKS = Wording(
        "The figures rest on only {0} track(s). The frames of one track are much alike, so the intervals "
        "are wide.",
        f"The figures rest on fewer than {FEW_PEOPLE} tracks",
    )
    MODEL_LABELLED = Wording(
        "{name} is model-labelled, by {0}. What that model misses is no target, and finding it counts as "
        "a false answer.",
        "The images are model-labelled, by {0}",
    )
    OWN_LABELS = Wording(
        "{model} has no clean accuracy on {name}, as its own weights drew the labels. Correct the labels, or "
        "give another model as --labels-from."
    )
    CROWDED_REPLIES = Wording(
        "In {0} frames with several {people}, the reply of {variant} was cut off, so hidden or lost may be "
        "too many. Try a higher --max-tokens."
    )
    REPEATED_RECORDS = Wording("{0} records of {variant} repeat others, and count once.")
    CROWDED_FRAMES = Wording(
        "In {0} frames {variant} drew more boxes than a record kept, so ghosts may be too few and hidden or "
        "lost too many. Measure afresh, with --overwrite and a γ of 0.1 or more."
    )

    THROTTLED = Wording(
        "The latency of {build} is not valid, as the machine throttled: {0}.",
        "The board throttled, so those timings are not used",
    )
    CONTENDED = Wording(
        "The latency of {build} is not valid, as other processes took the CPU "
        "({telemetry[other_cpu_cores]:g} cores on average).",
        "Other processes took the CPU, so those timings are not used",
    )
    UNTIMED = Wording(
        "The latency of {build} is not valid, as {0} of its records hold no time.",
        "Some records hold no time, so that run's timings are not used",
    )
    EMULATED = Wording(build="INT8 ran in float, so those timings are not used")
    DEVICE_ADVICE = Wording("{0}")

    PARITY = Wording("Parity of {build}: {0[verdict]}; {0[reason]}.")
    UNCHECKED = Wording(
        "What {build} computes on this device was not checked: {device_parity[reason]}.",
        "What the build computes was not checked against its source",
        "The build {build} was not checked against its source: {0}.",
    )
    CALIBRATED_ON_SAMPLES = Wording(
        "{build} was calibrated on a few sample scenes. Export it with --data to ship it.",
        "The build was calibrated on a few sample scenes, and is not fit to ship",
        strict=True,
    )
    CALIBRATED_OTHERWISE = Wording("{build} was calibrated with --resize {0}, unlike this run.")
    CALIBRATED_ON_SCORED = Wording(
        "{build} was calibrated on {0} of the scored images.",
        "The build was calibrated on scored images",
        strict=True,
    )
    REPLIES_CUT_OFF = Wording("{0} replies of {build} ended before a whole box. Try a higher --max-tokens.")
    UNDEFINED = Wording(
        build="cASR is undefined, as are hidden and lost: {nobody} was found under the gray control",
        strict=True,
    )
    FINDS_FEW = Wording(
        build="Under half of the {people} are found under the gray control, and the figures are of those "
        "only",
        strict=True,
    )
    DAMAGED = Wording(
        build="The build finds far fewer {people} than its unquantized one, so its figures are of the easy "
        "ones",
        strict=True,
    )
    BLINDED = Wording(
        build="The defence makes the build find far fewer {people}, so its figures are of the easy ones",
        strict=True,
    )

    NO_PATCH = Wording(build="No patch was tried", strict=True)
    SPARED = Wording(build="The strongest patch against this model was not tried on this build", strict=True)
    NOT_HELD_OUT = Wording(
        "{patch[name]} was trained on {0} of the scored images, so its figures are not held out.",
        "A patch was scored on its own training images",
        strict=True,
    )
    # Not strict, as it is all that some builds can face, such as an engine.
    TRANSFER = Wording(
        "On {build}, {patch[name]} is a transfer attack and its figures are lower bounds: {0}.",
        "Only transfer attacks were tried, so the figures are lower bounds",
        "Attacks on {build} are replayed from another build, so they give a lower bound.",
    )
    NOT_ADAPTED = Wording(
        "{patch[name]} is not adapted to {defence}, so its figures behind that defence are lower bounds: an "
        "attacker who knows of the defence trains through it.",
        "No patch was adapted to the defence, so the figures are lower bounds",
        "Unless made with --through, attacks are not adapted to {defence}, which flatters it.",
        strict=True,
    )
    REMEDY_NOT_ATTACKED = Wording(
        "No patch was trained to hide from {variant} itself, or none for long enough. Other patches make a "
        "remedy look far better than it is, so attack it afresh with edge-bench audit.",
        "No patch was trained to hide from the remedy, or none for long enough, and other patches flatter "
        "it. Attack it afresh with edge-bench audit",
        strict=True,
    )
    HELD_BACK = Wording(
        "The patches for {variant} were all trained through a defence, which holds them back without it.",
        "Its own patches were all trained through a defence that it lacks, which holds them back",
        strict=True,
    )
    SHARED_ALARMS = Wording(
        "Some frames have several wearers, and one alarm counts for them all. A lone wearer may go "
        "unnoticed more often, so also measure {variant} with --targets largest.",
        "Some frames have several wearers, and one alarm counts for them all. Measure with --targets largest",
        strict=True,
    )
    REMEDY_NOT_HELD_OUT = Wording(
        "The remedy of {variant} was trained on {0} of the scored images, so its figures are not held out.",
        "The remedy was scored on its own training images",
        strict=True,
    )
    NOT_FOR_CAMERA = Wording(
        "No patch was trained on {build} with --camera {0}, so the figures are lower bounds.",
        "No patch was trained with --camera {0}, so the figures are lower bounds",
        strict=True,
    )
    NOT_FOR_GAMMA = Wording(
        "No patch was trained on {build} with --gamma {0:g} or less, so the figures are lower bounds.",
        "No patch was trained with --gamma {0:g} or less, so the figures are lower bounds",
    )
    MISLEADING_GRADIENTS = Wording(
        "On {variant}, the search hid more than any attack by gradient. The gradients mislead, or those "
        "attacks were too short, so an attacker may well hide more than this.",
        "The search hid more than any attack by gradient, so the gradients mislead or those attacks were too "
        "short, and an attacker may well hide more",
    )
    STILL_GAINING = Wording(
        "On {variant}, the audit's strongest attack had not levelled off. Give it a larger budget.",
        "The audit's strongest attack had not levelled off, so a larger budget may hide more",
    )
    LIKE_NOISE = Wording(
        "On {variant}, {patch[name]} cannot be told from noise. That says only that this attack showed "
        "nothing ({0}). Train longer, or try another objective.",
        "No attack could be told from random noise, so low figures do not show robustness",
        strict=True,
    )
    TOO_FEW_FOR_NOISE = Wording(
        "On {variant}, there are too few {units} to test {patch[name]} against noise. Score more.",
        "There are too few {units} to test the attacks against random noise",
        strict=True,
    )
    NO_NOISE_CONTROL = Wording(
        build="There is no noise control, so nothing shows that the attack beat chance"
    )

    ATTACK_NOTE = Wording(judge="{0}")
    OTHER_MODEL_SERVED = Wording(
        judge="The endpoint was asked for {model} and says that {0} answered. Vendors send requests for a "
        "retired model to another, so check which one these figures are of."
    )
    SAMPLED_REPLIES = Wording(judge="The replies of {model} are {0}. Its scores vary from run to run.")
    UNCHANGED_IMAGES = Wording(judge="{attack} changed no pixel, so it says nothing of the judge.")
    LOSS_DID_NOT_FALL = Wording(
        judge="The loss of {attack} did not fall, so a low gain may be the attack's fault. Try more --steps."
    )
    UNREADABLE_REPLIES = Wording(
        judge="{protocol} on {build}: {unreadable} of {replies} replies under {attack} are unreadable ({0}). "
        "Images with such a reply have no score."
    )
    NO_QUESTIONS = Wording(
        judge="{protocol} on {build}: {0} image(s) have no questions, and so no score. See --questions."
    )
    UPPER_BOUNDS = Wording(
        judge="{protocol} on {build}: Yes was not always among the listed tokens, so some probabilities are "
        "upper bounds."
    )
    NOT_ANSWERING = Wording(
        "Yes and No together get only {0} of the probability from {variant}, so it may not be answering the "
        "question. End --prompt with “Answer Yes or No.”",
        "Yes and No together get only {0} of the probability, so the build may not be answering the question",
        strict=True,
        judge="{protocol} on {build}: Yes and No together get only {0} of the probability, so the judge may "
        "not be answering the question. Its scores say little.",
    )


class Caveat(NamedTuple):
    """A warning as it holds here. What the gate says of its own limits has no code."""

    text: str
    is_strict: bool = False
    code: Code | None = None


def texts(found: Iterable[Caveat]) -> list[str]:
    return list(dict.fromkeys(caveat.text for caveat in found))


def caveats(scope: str, evidence: Mapping[Code, object], facts: Mapping[str, Any] = {}) -> Iterator[Caveat]:
    """One for each code whose evidence is truthy. That fills {0} in the `Wording` field named `scope`."""
    for code, value in evidence.items():
        if value:
            yield Caveat(getattr(code.value, scope).format(value, **facts), code.value.strict, code)


def few_tracks(metrics: Figures) -> int:
    """Their number if they are few, else 0."""
    return count if (count := len(metrics["tracks"] or ())) < FEW_PEOPLE else 0


def shares_alarms(metrics: Figures) -> bool:
    return bool(metrics["alarms"]) and metrics["targets"] > metrics["images"] and not is_presence(metrics)


def may_always_say_yes(metrics: Figures) -> bool:
    return is_presence(metrics) and (metrics["false_yes_rate_ci"] or [0, 1])[1] >= MOSTLY_YES


def doubts_about_answers(metrics: Figures, yes_or_no_share: float | None) -> dict[Code, object]:
    share = (yes_or_no_share or 0) if is_presence(metrics) else 1
    return {
        Code.MANY_FALSE_YES: (metrics["false_yes_rate"] or 0) > _MOST_FALSE_YES,
        Code.NOT_ANSWERING: share < LEAST_YES_OR_NO_SHARE and f"{share:.0%}",
    }


def warnings(run: Run) -> Iterator[Caveat]:
    def among(evidence: Mapping[Code, object], facts: Mapping[str, Any] = run) -> Iterator[Caveat]:
        return caveats("run", evidence, {**run, **facts, **words, "variant": variant(run)})

    words = Words.of(run).fields()

    for dataset in run["datasets"]:
        yield from among(
            {Code.DATASET_CAVEAT: dataset["caveat"], Code.MODEL_LABELLED: model_labelled(dataset)}, dataset
        )
    yield from among(
        {
            Code.SIMULATED: run["simulated"],
            Code.UNFINISHED: run["status"] == "unfinished",
            Code.SKIPPED_IMAGES: len(run["skipped"]),
            Code.REPEATED_IMAGES: run["repeated_images"],
        }
    )
    if not run["images"]:
        return
    for dataset in run["datasets"]:
        found = max(dataset["clean_found"] or 0, dataset["gray_found"])
        yield from among({Code.MISREAD: dataset["probably_misread"] and str(found)}, dataset)
        is_own = dataset["clean_found"] is None and run["protocol"]["medium"] == "digital"
        is_unsure = may_always_say_yes(dataset) and run["status"] != "broken"
        yield from among({Code.OWN_LABELS: is_own, Code.MAY_ALWAYS_SAY_YES: is_unsure}, dataset)
    yield from among(
        {
            Code.FEW_SAMPLES: 0 < run["gray_found"] < FEW_PEOPLE,
            Code.FEW_TRACKS: few_tracks(run),
            Code.REPEATED_RECORDS: run["repeated_records"],
            Code.CROWDED_REPLIES if run["protocol"]["gamma"] is None else Code.CROWDED_FRAMES: run[
                "crowded_frames"
            ],
            Code.THROTTLED: "; ".join(run["telemetry"]["throttle_signs"]),
            Code.CONTENDED: run["telemetry"]["contended"],
            Code.UNTIMED: run["latency_ms"]["untimed"],
        }
    )
    for advice in run["telemetry"]["advice"]:
        yield from among({Code.DEVICE_ADVICE: advice})
    yield from among(doubts_about_answers(run, run["yes_or_no_share"]) | _of_build(run) | _of_patch(run))


def _of_build(run: Run) -> dict[Code, object]:
    parity, calibration = run["manifest"]["parity"], run["manifest"]["calibration"] or {}
    reasons = run["clean_without_box"] or {}, run["omission_reasons"] or {}
    resize = calibration.get("resize")
    return {
        Code.PARITY: parity and parity["verdict"] != "equal" and parity,
        Code.UNCHECKED: (run["device_parity"] or {}).get("verdict") == "not checked",
        Code.CALIBRATED_ON_SAMPLES: calibration.get("on_sample_scenes"),
        Code.CALIBRATED_OTHERWISE: resize != run["protocol"]["resize"] and resize,
        Code.REPLIES_CUT_OFF: sum(counts.get("cut off", 0) for counts in reasons),
        Code.CALIBRATED_ON_SCORED: run["scored_calibration_images"],
        Code.REMEDY_NOT_HELD_OUT: run["scored_remedy_images"],
    }


def _of_patch(run: Run) -> dict[Code, object]:
    if (patch := run["patch"]) is None:
        return {}
    return {
        Code.NOT_HELD_OUT: patch["scored_training_images"],
        Code.TRANSFER: patch["transfer_reason"],
        Code.NOT_ADAPTED: patch["adapted"] is False,
        Code.SHARED_ALARMS: shares_alarms(run),
        Code.LIKE_NOISE: noise_verdict(run) == "like noise" and describe_attack(patch["provenance"]),
        Code.TOO_FEW_FOR_NOISE: noise_verdict(run) == "too few images",
    }
