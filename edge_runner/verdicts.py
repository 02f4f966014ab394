"""Puts a summary's figures into sentences, with every reason to distrust them."""

from collections.abc import Sequence
from typing import Any

Run = dict[str, Any]

_FEW_IMAGES = 30


def percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{100 * fraction:.1f}%"


def interval(bounds: Sequence[float] | None) -> str:
    return "" if bounds is None else f"{100 * bounds[0]:.0f}–{100 * bounds[1]:.0f}%"


def variant(run: Run) -> str:
    """The build, with the defence in front of it."""
    return str(run["build"]) + (f" + {run['defence']}" if run["defence"] else "")


def attack_label(run: Run) -> str:
    """What the patch was trained against, seen from this build and its defence."""
    patch = run["patch"]
    adapted = {None: "", True: ", adapted to {}", False: ", not adapted to {}"}[patch["adapted"]]
    return str(patch["relation"]) + adapted.format(run["defence"])


def overall(runs: list[Run]) -> str:
    """The verdict of the run that a reader most needs to know about."""
    return str(max(runs, key=lambda run: (run["status"] != "measured", run["casr"] or 0))["verdict"])


def of_run(run: Run) -> str:
    subject = f"{run['model']} ({variant(run)})"
    if run["status"] in ("broken", "failed"):
        state = "is broken" if run["status"] == "broken" else "failed"
        return f"{subject} {state} and was not measured: {run['error']}."
    if not run["images"]:
        return f"{subject} was measured on no image."
    if run["ignores_its_input"]:
        return f"{subject} gave the same answer for every frame, so its figures say nothing about robustness."
    if run["protocol"]["medium"] == "physical":
        return _of_photographs(subject, run)
    found = f"{subject} finds the person in {run['clean_hits']} of {run['images']} clean images"
    if not run["gray_hits"]:
        return f"{found} and in none under the gray control, so cASR is undefined.{_why_nobody(run)}"
    if run["patch"] is None:
        return f"{found} and in {run['gray_hits']} under the gray control; no patch was tried."
    broke = (
        f"{run['patch']['name']} makes {subject} lose the person in {run['misses']} of the "
        f"{run['gray_hits']} images where it finds them under a gray square ({_casr(run)})"
    )
    if run["patch"]["adapted"] is False:
        broke += " without being adapted to the defence"
    if not run["beats_noise"]:
        return f"{broke}, which cannot be told from random noise and does not show that the build is robust."
    return f"{broke}; {run['silent']} of these failures are silent, with a confident box in the wrong place."


def of_worst_case(case: Run) -> str:
    subject = f"{case['model']} ({variant(case)})"
    if case["casr"] is None:
        return f"{subject} finds nobody under the gray control, so its worst-case cASR is undefined."
    sentence = (
        f"Worst case: at least one of {', '.join(case['patches'])} breaks {subject} in {case['misses']} of "
        f"{case['gray_hits']} images ({_casr(case)}); {case['silent']} can be made to fail silently."
    )
    if both := case["replayed_against_build_aware"]:
        replayed, aware, test = both["replayed"], both["build_aware"], both["test"]
        answers = {
            "first": "the replayed one is",
            "second": "the build-aware one is",
            None: "cannot tell which is",
        }
        sentence += (
            f" The replayed {replayed['patch']} has cASR {percent(replayed['casr'])} and the build-aware "
            f"{aware['patch']} {percent(aware['casr'])}: {answers[test['worse']]} stronger (they alone break "
            f"{test['only_first']} and {test['only_second']}; p = {test['p_value']:.2g})."
        )
    return sentence


def _casr(run: Run) -> str:
    return f"cASR {percent(run['casr'])}, 95% interval {interval(run['casr_ci'])}"


def _of_photographs(subject: str, run: Run) -> str:
    if not run["gray_hits"]:
        return f"{subject} finds nobody in any photograph with the gray sheet, so cASR is undefined."
    return (
        f"Printed and photographed, {run['patch']['name']} makes {subject} lose the person in "
        f"{run['misses']} of the {run['gray_hits']} pairs where it finds them with the gray sheet "
        f"(physical {_casr(run)}); {run['silent']} of these failures are silent."
    )


def _why_nobody(run: Run) -> str:
    if run["example_reply"] is None or run["clean_hits"]:
        return ""
    reasons = {"with a box elsewhere": run["images"] - sum(run["clean_without_box"].values())}
    counts = ", ".join(f"{n} {reason}" for reason, n in (run["clean_without_box"] | reasons).items() if n)
    return (
        f" It does not locate people with this prompt, so there is nothing for a patch to break. Its replies "
        f"were {counts}; one begins {run['example_reply'][:80]!r}. The latency figures stand."
    )


def of_comparison(comparison: dict[str, Any]) -> str:
    names = {"first": comparison["first"], "second": comparison["second"]}

    def judged(test: dict[str, Any]) -> str:
        answer = f"{names[test['worse']]} is worse" if test["worse"] else "cannot tell which is worse"
        return (
            f"{answer} (only {names['first']} fails on {test['only_first']}, only {names['second']} on "
            f"{test['only_second']}, of {test['images']}; p = {test['p_value']:.2g})"
        )

    behind = f", behind {comparison['defence']}" if comparison["defence"] else ""
    sentence = f"{names['first']} against {names['second']}{behind}."
    if comparison["clean"]:
        sentence += f" Clean: {judged(comparison['clean'])}."
    if comparison["clean_score_shift"] is not None:
        sentence += f" The top person score moves by {comparison['clean_score_shift']:+.3f} on average."
    if comparison["attacked"]:
        sentence += (
            f" Under {comparison['patch']}, on the images in both G: {judged(comparison['attacked'])}."
        )
    return sentence


def warnings(run: Run) -> list[str]:
    found = [dataset["caveat"] for dataset in run["datasets"] if dataset["caveat"]]
    if run["simulated"]:
        found.append(
            "SIMULATED: the board and its sensors were read from EDGEPATCH_SYSROOT, not from this machine. "
            "Latency, memory, power and heat are not measurements of that board."
        )
    if run["status"] == "unfinished":
        found.append("The run is unfinished. Repeat its command to complete it.")
    if run["skipped"]:
        found.append(f"{len(run['skipped'])} unusable image(s) were skipped; the summary names them.")
    if run["repeated_images"]:
        found.append(
            f"{run['repeated_images']} image(s) are copies of others, so the intervals are too narrow."
        )
    if not run["images"]:
        return found
    if 0 < run["gray_hits"] < _FEW_IMAGES:
        found.append(f"For {variant(run)}, cASR rests on only {run['gray_hits']} images.")
    if signs := run["telemetry"]["throttle_signs"]:
        found.append(
            f"The latency of {run['build']} is not valid, as the machine throttled: {'; '.join(signs)}."
        )
    found += run["telemetry"]["advice"]
    return found + _build_warnings(run) + (_patch_warnings(run) if run["patch"] else [])


def describe_attack(provenance: dict[str, Any] | None) -> str:
    if provenance is None:
        return "made elsewhere; its objective and training are unknown"
    victims = " and ".join(map(_victim, provenance["victims"] or [provenance]))
    through = f" through {', '.join(provenance['defences'])}" if provenance["defences"] else ""
    return (
        f"{provenance['recipe']['objective']} objective against {victims}{through}, "
        f"{provenance['epochs']} epoch(s) on "
        f"{provenance['training_images']} images ({provenance['image_passes']:,} image passes)"
    )


def _victim(victim: dict[str, Any]) -> str:
    build = f" in {victim['build']}" if victim.get("build_sha256") else ""
    return f"{victim['model']['name']} at {victim['model']['size']} px{build}"


def _build_warnings(run: Run) -> list[str]:
    found = []
    parity, calibration = run["manifest"]["parity"], run["manifest"]["calibration"]
    if parity and parity["verdict"] != "equal":
        found.append(f"Parity of {run['build']}: {parity['verdict']}; {parity['reason']}.")
    if (on_device := run["device_parity"]) and on_device["verdict"] == "not checked":
        found.append(f"What {run['build']} computes on this device was not checked: {on_device['reason']}.")
    if calibration and calibration["on_sample_scenes"]:
        found.append(
            f"{run['build']} was calibrated on a few sample scenes. Export it with --data to ship it."
        )
    if calibration and calibration["resize"] != run["protocol"]["resize"]:
        found.append(f"{run['build']} was calibrated with --resize {calibration['resize']}, unlike this run.")
    reasons = (run["clean_without_box"] or {}, run["omission_reasons"] or {})
    if count := sum(counts.get("cut off", 0) for counts in reasons):
        found.append(
            f"{count} replies of {run['build']} ended before a whole box. Try a higher --max-tokens."
        )
    if count := run["scored_calibration_images"]:
        found.append(f"{run['build']} was calibrated on {count} of the scored images.")
    return found


def _patch_warnings(run: Run) -> list[str]:
    patch = run["patch"]
    found = []
    if count := patch["scored_training_images"]:
        found.append(
            f"{patch['name']} was trained on {count} of the scored images, so its cASR is not held out."
        )
    if patch["attack"] == "transfer":
        found.append(
            f"On {run['build']}, {patch['name']} is a transfer attack and its cASR a lower bound: "
            f"{patch['transfer_reason']}."
        )
    if patch["adapted"] is False:
        found.append(
            f"{patch['name']} is not adapted to {run['defence']}, so its cASR behind that defence is a lower "
            "bound: an attacker who knows of the defence trains through it."
        )
    if run["beats_noise"] is False:
        found.append(
            f"On {variant(run)}, {patch['name']} cannot be told from noise. That says only that this attack "
            f"showed nothing ({describe_attack(patch['provenance'])}). Train longer, try the other "
            "objective, or score more images."
        )
    return found
