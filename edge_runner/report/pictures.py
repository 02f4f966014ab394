"""Chooses the frames that a page shows, and draws the label and every box on them as SVG."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from heapq import nlargest
from itertools import chain, compress, islice, product, zip_longest
from typing import NamedTuple

from edge_runner.core.geometry import area
from edge_runner.pipeline.scenes import CLEAN, GRAY, Treatment
from edge_runner.report.document import Figure
from edge_runner.report.templating import drawn
from edge_runner.results.columns import Graded
from edge_runner.results.graded_images import ImageKey
from edge_runner.results.grading import GradedBuild
from edge_runner.results.harms import found
from edge_runner.results.outcomes import Outcome
from edge_runner.results.photographs import FrameKey, Photographs
from edge_runner.results.schema import Run, is_presence
from edge_runner.results.words import Words

Keyed = Iterable[tuple[ImageKey, Graded]]

STATES = {"found": "found", "misplaced": "lost", "hidden": "hidden"}
_GRAVEST_FIRST = ("hidden", "lost", "found")
_EXAMPLES = 3
_PICTURES_PER_RUN = 12
_PICTURES_PER_REPORT = 72


class _Candidate(NamedTuple):
    harm: tuple[float, ...]
    key: ImageKey
    state: str
    result: str
    has_failed: bool


def picture_key(run: Run) -> str:
    if is_presence(run):
        return "Dashed white: the label. The model only says Yes or No."
    words = Words.of(run)
    has_bystanders = any(part.get("target_choice") == "largest" or part["tracks"] for part in run["datasets"])
    dotted = "Dotted white: a label that wears no patch. " * has_bystanders
    return (
        f"Dashed white: the label. {dotted}Blue: a box that fits it. Orange: a box that fits {words.nobody}."
    )


def state_of(outcome: Outcome) -> str:
    """What became of its target, or of how many of its targets."""
    return _described([STATES[state] for state in outcome.matching.targets], len(outcome.matching.targets))


def examples(run: Run, build: GradedBuild) -> Iterator[FrameKey]:
    """The frames that a run folder keeps, for the first screen of any report."""
    for dataset in run["datasets"]:
        if dataset["probably_misread"] or not dataset["gray_found"]:
            yield from _missed_without_patch(build.images.of_dataset(dataset["name"]))
        if run["patch"]:
            patch: Treatment = ("patch", run["patch"]["name"])
            gravest = _gravest_first(build.images.of_dataset(dataset["name"]), patch)[:_EXAMPLES]
            yield from product((each.key for each in gravest), (GRAY, patch))


def attack_pictures(attacks: Iterable[tuple[GradedBuild, str, Photographs]]) -> list[Figure]:
    """The same person with the gray square and with the patch. Of several patches, no image twice."""
    candidates = []
    for build, patch, photographs in attacks:
        attacked: Treatment = ("patch", patch)
        kept = [key for key, shown in photographs if shown == attacked and (key, GRAY) in photographs]
        candidates += [
            (each.state, build, (each.key, attacked), photographs)
            for each in _gravest_first(_among(build, kept), attacked)
        ]
    candidates.sort(key=lambda candidate: _GRAVEST_FIRST.index(candidate[0]))
    chosen: dict[str, Figure] = {}
    for _, build, frame, photographs in candidates:
        (_, image), _ = frame
        if image not in chosen and len(chosen) < _EXAMPLES:
            chosen[image] = _beside_gray(build, frame, photographs)
    return list(chosen.values())


def misread_pictures(build: GradedBuild, photographs: Photographs) -> list[Figure]:
    """Where no box reaches γ the best one is drawn all the same, as it shows what the model looks at."""
    pictures = []
    kept = [
        key
        for key, image in _among(build, (key for key, _ in photographs))
        if (key, _control(image)) in photographs
    ]
    for key, shown in _missed_without_patch(_among(build, kept)):
        outcome = build.images[key][shown]
        gamma, caption = build.gamma, "No patch, and no box fits the label."
        if len(outcome.matching.targets) > 1:
            caption = f"No patch: {state_of(outcome)}."
        if outcome.is_presence:
            caption = f"No patch. The probability of Yes is only {outcome.top_score:.2g}."
        elif outcome.why_missing == "below threshold":
            gamma, caption = outcome.top_score, f"No patch. The best box scores only {outcome.top_score:.2g}."
        elif outcome.why_missing:
            caption = "No patch, and no box at all."
        pictures.append(_photograph(caption, _draw(build, [(key, shown)], photographs, gamma)))
    return pictures


def failures(run: Run, build: GradedBuild, runs_on_page: int) -> list[FrameKey]:
    """Each kind in turn, so that a rare one shows too."""
    if not run["patch"]:
        return []
    patch: Treatment = ("patch", run["patch"]["name"])
    by_kind: dict[tuple[str, str], list[FrameKey]] = {}
    for each in _gravest_first(build.images.of_dataset(None), patch):
        if each.has_failed:
            by_kind.setdefault((each.state, each.result), []).append((each.key, patch))
    count = max(3, min(_PICTURES_PER_RUN, _PICTURES_PER_REPORT // runs_on_page))
    return list(islice(filter(None, chain.from_iterable(zip_longest(*by_kind.values()))), count))


def failure_picture(build: GradedBuild, frame: FrameKey, photographs: Photographs) -> Figure:
    key, patch = frame
    outcome = build.images[key][patch]
    score = outcome.why_missing if outcome.top_score is None else f"{outcome.top_score:.2f}"
    title = ", ".join(filter(None, (_harm_done(build.images[key][GRAY], outcome), outcome.result, score)))
    if outcome.result == "undefined":
        title = _harm_done(build.images[key][GRAY], outcome) + f", {score}" * outcome.is_presence
    svg = _draw(build, [frame], photographs, build.gamma)
    return Figure(title, svg, f"{key[1]}\n{outcome.excerpt or ''}", kind="thumbnail")


def _beside_gray(build: GradedBuild, frame: FrameKey, photographs: Photographs) -> Figure:
    key, patch = frame
    gray, outcome = build.images[key][GRAY], build.images[key][patch]
    ghosts = outcome.matching.ghosts
    boxes = f", with {ghosts} false box{'es' * (ghosts > 1)}" if ghosts else ""
    svg = _draw(build, [(key, GRAY), frame], photographs, build.gamma)
    targets = found(gray)
    control = "square: found" if len(targets) == 1 else f"squares: {sum(targets)} of {len(targets)} found"
    return _photograph(f"Gray {control}. Patch: {_harm_done(gray, outcome)}{boxes}.", svg)


def _at_risk(gray: Outcome, attacked: Outcome) -> list[str]:
    """What the patch does to each target that is found under gray."""
    return [STATES[state] for state in compress(attacked.matching.targets, found(gray))]


def _harm_done(gray: Outcome, attacked: Outcome) -> str:
    return _described(_at_risk(gray, attacked), len(gray.matching.targets))


def _described(states: Sequence[str], targets: int) -> str:
    if targets == 1:
        return states[0]
    return ", ".join(f"{states.count(state)} {state}" for state in _GRAVEST_FIRST if state in states)


def _photograph(caption: str, svg: str) -> Figure:
    return Figure(caption, svg, name="photograph", kind="photograph")


def _draw(
    build: GradedBuild, frames: Sequence[FrameKey], photographs: Photographs, gamma: float | None
) -> str:
    """Side by side."""
    shown = []
    for key, treatment in frames:
        reading = build.images[key][treatment].reading
        matched, ghosts = reading.matched_and_ghosts(build.tau, gamma)
        shown.append((photographs[key, treatment], reading.scene, matched, ghosts))
    return drawn("frames", shown, *reading.scene.size)


def _among(build: GradedBuild, keys: Iterable[ImageKey]) -> Keyed:
    return ((key, build.images[key]) for key in dict.fromkeys(keys) if key in build.images)


def _gravest_first(images: Keyed, patch: Treatment) -> list[_Candidate]:
    """Images where a target is found under gray. Of equal harms, the largest target is easiest to see.

    The frames of a video are much alike, so a track gives one frame for each kind of harm.
    """
    best: dict[Hashable, _Candidate] = {}
    for key, image in images:
        gray, outcome = image[GRAY], image[patch]
        if not (states := _at_risk(gray, outcome)):
            continue
        state = min(states, key=_GRAVEST_FIRST.index)
        worst_off = compress(
            compress(range(len(found(gray))), found(gray)), (each == state for each in states)
        )
        targets = outcome.reading.scene.targets
        size, index = max((area(targets[index].box), index) for index in worst_off)
        ghosts = outcome.matching.ghosts > gray.matching.ghosts, not gray.matching.ghosts
        is_miss = not outcome.is_hit and outcome.result != "undefined"
        harm = states.count("hidden"), len(states) - states.count("found"), is_miss, *ghosts, size
        has_failed = state != "found" or (gray.is_hit and is_miss)
        alike = (outcome.tracks[index], state, outcome.result) if outcome.tracks else key
        if alike not in best or harm > best[alike].harm:
            best[alike] = _Candidate(harm, key, state, outcome.result, has_failed)
    return sorted(best.values(), key=lambda candidate: candidate.harm, reverse=True)


def _control(image: Graded) -> Treatment:
    return CLEAN if CLEAN in image else GRAY


def _missed_without_patch(images: Keyed) -> list[FrameKey]:
    """Where the model and the labels disagree, the largest target first."""

    def missed() -> Iterator[tuple[float, FrameKey]]:
        for key, image in images:
            outcome = image[control := _control(image)]
            if not all(flags := found(outcome)):
                targets = zip(outcome.reading.scene.targets, flags, strict=True)
                yield max(area(target.box) for target, is_found in targets if not is_found), (key, control)

    return [frame for _, frame in nlargest(_EXAMPLES, missed(), key=lambda each: each[0])]
