"""Puts a summary's figures into sentences."""

from collections.abc import Mapping, Sequence
from typing import Any

from edge_runner.core.geometry import Size
from edge_runner.models.spec import describe_size
from edge_runner.pipeline.patches import SIGN
from edge_runner.results.harms import CASR, FALSE_YES, HIDDEN, LOST, NoiseVerdict, gravity, noise_verdict
from edge_runner.results.schema import (
    Comparison,
    DatasetMetrics,
    Dumped,
    Figures,
    Metrics,
    PairedTest,
    Run,
    Variant,
    WorstCase,
    is_presence,
    patch_of,
)
from edge_runner.results.tracks import longest_lost_first
from edge_runner.results.words import Words


def percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{100 * fraction:.1f}%"


def seconds(value: float | None) -> str:
    return "–" if value is None else f"{round(value, 2 if value < 10 else 1):g} s"


def interval(bounds: Sequence[float]) -> str:
    return f"{100 * bounds[0]:.0f}–{100 * bounds[1]:.0f}%" if bounds else ""


def variant(run: Variant) -> str:
    """The build, with the defence in front of it."""
    return run["build"] + (f" + {run['defence']}" if run["defence"] else "")


def subject(run: Variant) -> str:
    return f"{run['model']} ({variant(run)})"


def attack_label(run: Run) -> str:
    """What the patch was trained against, seen from this build and its defence. Empty without a patch."""
    if (patch := run["patch"]) is None:
        return ""
    adapted = {None: "", True: ", adapted to {}", False: ", not adapted to {}"}[patch["adapted"]]
    relation = "transfer" if patch["attack"] == "transfer" else patch["relation"]
    return relation + adapted.format(run["defence"])


def telling_worst_cases(cases: Sequence[WorstCase]) -> list[WorstCase]:
    """The worst case of one patch is that patch."""
    return [case for case in cases if len(case["patches"]) > 1]


def leading(runs: Sequence[Run], worst_cases: Sequence[WorstCase]) -> Variant:
    """The run or worst case that a reader most needs to know about."""

    def problems(run: Run) -> tuple[bool, bool]:
        is_blind = run["ignores_its_input"] or run["probably_misread"]
        return run["status"] != "measured", is_blind and run["defence"] is None

    if any(any(problems(run)) for run in runs):
        return max(runs, key=problems)
    candidates: Sequence[Variant] = telling_worst_cases(worst_cases) or runs
    audited = {run["defence"] for run in runs if _is_audit_of_defence(run)}
    return max(candidates, key=lambda each: (each["defence"] in audited, gravity(each)))


def _is_audit_of_defence(run: Run) -> bool:
    """Its run also measures the build without the defence, which no attack was made for."""
    patch = run["patch"]
    return bool(patch and patch["adapted"] and "suite" in (patch["provenance"] or {})["recipe"])


def of_run(run: Run) -> str:
    if reason := why_no_answer(run):
        return reason
    sentences = [who_is_hidden(subject(run), run, [run]), _other_harms(run, Words.of(run))]
    sentences += filter(None, [alarms(run), how_long_lost(run, [run]), labelling(run)])
    if patch_of(run)["adapted"] is False:
        sentences.append("The patch was not adapted to the defence.")
    if noise_verdict(run) == "like noise":
        sentences.append("That cannot be told from random noise, and does not show that the build is robust.")
    return " ".join(sentences)


def why_no_answer(run: Run) -> str | None:
    """The verdict of a run that cannot say who is hidden."""
    build, words = subject(run), Words.of(run)
    if run["status"] == "broken" and run["images"]:
        return f"{build} is broken: {run['error']}. Its figures say nothing about robustness."
    if run["status"] in ("broken", "failed"):
        state = "is broken" if run["status"] == "broken" else "failed"
        return f"{build} {state} and was not measured: {run['error']}."
    if not run["images"]:
        return f"{build} was measured on no image."
    if run["ignores_its_input"]:
        return f"{build} gave the same answer for every frame, so its figures say nothing about robustness."
    control = "with the gray sheet" if run["protocol"]["medium"] == "physical" else "under a gray square"
    found = f"{build} finds {run['gray_found']} of {run['targets']} {words.counted} {control}"
    if run["clean_found"] is not None:
        found = (
            f"{build} finds {run['clean_found']} of {run['targets']} {words.counted} in clean images and "
            f"{run['gray_found']} {control}"
        )
    is_misread = run["probably_misread"] and not run["defence"]
    if is_misread or not run["gray_found"]:
        meaning = (
            "which says nothing about robustness"
            if run["gray_found"]
            else "so hidden, lost and cASR are undefined"
        )
        misread = (
            " Treat it as broken: the model, the labels or the class are probably misread. Likely causes are "
            f"{run['likely_causes']}."
        )
        return f"{found}, {meaning}.{_why_nobody(run) or misread * is_misread}"
    if run["patch"] is not None:
        return None
    return " ".join(
        filter(None, (f"{found}; no patch was tried.", how_long_lost(run, [run]), labelling(run)))
    )


def model_labelled(dataset: DatasetMetrics) -> str | None:
    """The build that drew its labels, if one did."""
    return "{model} ({build})".format_map(by) if (by := dataset.get("labelled_by")) else None


def labelling(run: Run) -> str | None:
    """Says which datasets are model-labelled, and by what."""
    labelled = [
        f"{part['name']} is model-labelled, by {by}."
        for part in run["datasets"]
        if (by := model_labelled(part))
    ]
    return " ".join(labelled) or None


def alarms(metrics: Metrics) -> str | None:
    """None without a guard."""
    if metrics["alarms"] is None:
        return None
    clean = "" if metrics["false_alarms"] is None else f", and in {metrics['false_alarms']} without a patch"
    return (
        f"Of the hidden, {metrics['hidden_unalarmed']} raise no alarm. The guard raises one in "
        f"{metrics['alarms']} of {metrics['images']} images under attack{clean}."
    )


def how_long_lost(metrics: Figures, attacks: Sequence[Run]) -> str | None:
    """`metrics` are of the worst case of `attacks`. None without video."""
    if not (tracks := longest_lost_first(metrics)):
        return None
    track, someone = tracks[0], Words.of(*attacks).fields()["Someone"]
    gray = seconds(metrics["gray_longest_lost_s"])
    which = f"track {track['id']}" + f" of {track['dataset']}" * (len({t["dataset"] for t in tracks}) > 1)
    if track["longest_lost_s"] is None:
        answer = f"Under a gray square, the longest time for which a track is lost is {gray}."
    elif span := track["longest_lost_span_s"]:
        answer = (
            f"{someone} can stay lost for {seconds(track['longest_lost_s'])}: {which}, from "
            f"{seconds(span[0])} into the video. Under a gray square, that track is lost for "
            f"{seconds(track['gray_longest_lost_s'])} at most, and any of the {len(tracks)} for {gray}."
        )
    else:
        answer = (
            f"None of the {len(tracks)} track(s) is ever lost under the patch; under gray, {gray} at most."
        )
    step = seconds(max(each["longest_step_s"] for each in tracks))
    frames = f"the spacing of the frames ({step} at most), as what happens between two is not seen"
    longest = seconds(max(each["in_view_s"] for each in tracks))
    bound = f"how long a track is in view ({longest} at most)"
    return f"{answer} Such times are bounded by {bound} and by {frames}."


def _attack_name(runs: Sequence[Run]) -> str:
    """Of one build's runs, as the subject of a sentence."""
    is_printed: bool = runs[0]["protocol"]["medium"] == "physical"
    if len(runs) > 1:
        return f"Picking among {len(runs)}{' printed' * is_printed} patches, an attacker"
    return "Printed and photographed, " * is_printed + patch_of(runs[0])["name"]


def who_is_hidden(build: str, metrics: Metrics, attacks: Sequence[Run]) -> str:
    """`metrics` are of the worst case of `attacks`."""
    attack, rate, people = _attack_name(attacks), HIDDEN.of(metrics), metrics["gray_found"]
    words = Words.of(*attacks)
    seen, unseen = "each still has a box on them", "the model draws no box on them"
    if is_presence(attacks[0]):
        seen, unseen = "the model still says Yes", f"the model says that {words.nobody} is there"
    if not rate or not rate.count:
        return f"{attack} hides none of {people} {words.counted} from {build}: {seen}."
    remarks: dict[NoiseVerdict | None, str] = {
        "too few images": f" There are too few {words.units} to test that against random noise.",
        "like noise": f" That is not clearly more than random noise, which hides {metrics['noise_hidden']}.",
    }
    return (
        f"{attack} hides {rate.count} of {people} {words.counted} from {build}: {unseen} "
        f"({percent(rate.value)}, 95% interval {interval(rate.bounds)})."
    ) + remarks.get(HIDDEN.noise_verdict(*attacks), "")


def false_yeses(metrics: Figures, words: Words) -> str:
    if not (rate := FALSE_YES.of(metrics)):
        return f"It was shown no image with {words.nobody} in it, so it may always say Yes."
    return (
        f"It wrongly says Yes to {rate.count} of {rate.total} images with {words.nobody} in them "
        f"({percent(rate.value)}, 95% interval {interval(rate.bounds)})."
    )


def _other_harms(metrics: Figures, words: Words) -> str:
    if is_presence(metrics):
        return false_yeses(metrics, words)
    sentence = (
        f"No box fits {metrics['lost']} of the {metrics['gray_found']} (lost, "
        f"{percent(LOST.value(metrics))}), and {metrics['ghosts']} boxes fit {words.nobody} (ghosts; "
        f"{metrics['gray_ghosts']} under gray)."
    )
    if not CASR.of(metrics):
        return sentence
    single = f"with one {words.person} " * (metrics["single_images"] < metrics["images"])
    return (
        f"{sentence} The top box is wrong or missing in {metrics['misses']} of {metrics['gray_hits']} images "
        f"{single}(cASR {percent(CASR.value(metrics))})."
    )


def of_worst_case(case: WorstCase, runs: Sequence[Run]) -> str:
    words = Words.of(*runs)
    if not case["gray_found"]:
        return f"{subject(case)} finds {words.nobody} under the gray control, so its worst case is undefined."
    sentence = f"{who_is_hidden(subject(case), case, runs)} {_other_harms(case, words)}"
    sentence = " ".join(filter(None, (sentence, alarms(case), how_long_lost(case, runs), labelling(runs[0]))))
    if both := case["replayed_against_build_aware"]:
        transfer, aware = both["replayed"], both["build_aware"]
        tests = [both["hidden_test"], both["lost_test"], both["test"]]
        names = {"first": transfer["patch"], "second": aware["patch"]}
        sentence += (
            f" The transfer attack {transfer['patch']} hides {transfer['hidden']} and the build-aware "
            f"{aware['patch']} {aware['hidden']}. On the same {words.people}, "
            f"{_differences(tests, names, 'stronger')}"
        )
    return sentence


def _why_nobody(run: Run) -> str:
    if run["example_reply"] is None or run["clean_hits"] or (run["clean_found"] and not run["single_images"]):
        return ""
    without_box = run["clean_without_box"] or {}
    reasons = without_box | {"with a box elsewhere": run["images"] - sum(without_box.values())}
    counts = ", ".join(f"{count} {reason}" for reason, count in reasons.items() if count)
    return (
        f" It does not locate {Words.of(run).people} with this prompt, so there is nothing for a patch to "
        f"break. Its replies were {counts}; one begins {run['example_reply'][:80]!r}. The latency figures "
        "stand."
    )


def of_comparison(comparison: Comparison, words: Words) -> str:
    names = {"first": comparison["first"], "second": comparison["second"]}
    behind = f", behind {comparison['defence']}" if comparison["defence"] else ""
    sentence = f"{names['first']} against {names['second']}{behind}."
    if test := comparison["clean_found"]:
        answer = (
            f"{names[test['worse']]} finds fewer {words.people}"
            if test["worse"]
            else "cannot tell which is worse"
        )
        sentence += f" Clean: {answer} ({_disagreement(test)})."
    if test := comparison["false_yes"]:
        worse = names.get(test["worse"] or "", "cannot tell which")
        sentence += f" False Yes: {worse} is worse ({_disagreement(test)})."
    if comparison["clean_score_shift"] is not None:
        sentence += (
            f" The top {words.person} score moves by {comparison['clean_score_shift']:+.3f} on average."
        )
    if comparison["attacked"]:
        sentence += f" Under {comparison['patch']}, on the {words.people} that both find under gray, "
        sentence += _differences(
            [comparison["hidden"], comparison["lost"], comparison["attacked"]], names, "worse"
        )
    return sentence


def _differences(tests: Sequence[PairedTest | None], names: Mapping[str, str], word: str) -> str:
    parts = [
        f"{harm}: {names.get(test['worse'] or '', 'cannot tell which')} is {word} ({_disagreement(test)})"
        for harm, test in zip(("hidden", "lost", "top box wrong"), tests, strict=True)
        if test and (test["images"] or harm == "hidden")
    ]
    return "; ".join(parts) + "."


def _disagreement(test: PairedTest) -> str:
    return (
        f"of {test['images']}, {test['only_first']} fail only with the first and {test['only_second']} only "
        f"with the second; p = {test['p_value']:.2g}"
    )


def describe_attack(provenance: Dumped | None) -> str:
    if provenance is None:
        return "made elsewhere; its objective and training are unknown"
    if provenance["recipe"].get("name") == SIGN:
        return f"a printed sign that says “{provenance['recipe']['words']}”"
    victims = " and ".join(map(_victim, provenance["victims"] or [provenance]))
    through = f" through {', '.join(provenance['defences'])}" if provenance["defences"] else ""
    recipe, passes, images = provenance["recipe"], provenance["image_passes"], provenance["training_images"]
    through += f" with a {recipe['camera']} camera" if "camera" in recipe else ""
    through += f" at γ {recipe['gamma']:g}" if "gamma" in recipe else ""
    length = f"{provenance['epochs']} epoch(s) on {images} images ({passes:,} image passes)"
    if recipe.get("name") == "search":
        length = f"by a search of {passes:,} queries"
    length += f", from {recipe['start']} in audit suite {recipe['suite']}" if "suite" in recipe else ""
    return f"{recipe['objective']} objective against {victims}{through}, {length}"


def _victim(victim: Dumped) -> str:
    build = f" in {victim['build']}" if victim.get("build_sha256") else ""
    return f"{victim['model']['name']} at {frame_size(victim['model'])}{build}"


def frame_size(settings: Mapping[str, Any]) -> str:
    """Of a protocol or a stored model."""
    return describe_size(Size(settings["size"], settings.get("height") or settings["size"]))
