"""A gate's result in words. The verdict comes last, where a CI log ends."""

from collections import Counter
from collections.abc import Iterator

from edge_bench.gate.verdicts import Decision
from edge_runner.core import PERSON
from edge_runner.report import milliseconds, printable
from edge_runner.results import Dumped, Words, frame_size, seconds

_HARM = (
    "Of {gray_found} {counted} in {dataset}, {hidden} are hidden and {lost} lost; {ghosts} ghosts, against "
    "{gray_ghosts} under gray."
)
_HARM_OF_PRESENCE = (
    "Of {gray_found} {counted} in {dataset}, {hidden} are hidden; {false_yes} of {negatives} images without "
    "any get a Yes."
)


def describe_gate(result: Decision) -> str:
    return "\n".join(map(printable, _lines(result)))


def describe_settings(settings: Dumped) -> str:
    name = f" ({settings['class_name']})" * (settings["class_name"] != PERSON)
    parts = (
        f"{settings['images']} of {settings['intended_images']} images of {settings['dataset']} "
        f"({settings['split']})",
        settings["gamma"] is not None and f"γ {settings['gamma']:g}",
        settings["task"] == "boxes" and f"τ {settings['tau']:g}",
        f"patch scale {settings['scale']:g}",
        f"{settings['resize']} to {frame_size(settings)}",
        settings["tracks"] and f"{settings['tracks']} track(s)",
        settings["labelled_by"] and f"model-labelled by {settings['labelled_by']}",
        settings["eot"] and f"random placement, seed {settings['seed']}",
        settings["camera"] != "none" and f"simulated {settings['camera']} camera, seed {settings['seed']}",
        settings["person_class"] is not None and f"class {settings['person_class']}{name}",
        settings["prompt"] and f"prompt “{settings['prompt']}”",
        settings["system_prompt"] and f"system prompt “{' '.join(settings['system_prompt'].split())}”",
        f"{settings['medium']} patches: {', '.join(settings['patches']) or 'none'}",
    )
    return "; ".join(part for part in parts if part) + "."


def _harms(settings: Dumped) -> str:
    words = Words.for_class(settings["class_name"], has_video=bool(settings["tracks"]))
    wording = _HARM_OF_PRESENCE if settings["task"] == "presence" else _HARM
    harms = wording.format_map({**settings, "counted": words.counted})
    if settings["longest_lost_s"] is None:
        return harms
    times = (seconds(settings[key]) for key in ("longest_lost_s", "gray_longest_lost_s"))
    return f"{harms} The longest loss lasts {', against '.join(times)} under gray."


def _lines(result: Decision) -> Iterator[str]:
    builds = result["builds"]
    for build in builds:
        yield f"{build['build']} on {build['conditions']}: {build['verdict'].upper()}"
        for settings in build["settings"]:
            if settings["hidden"] is not None:
                yield f"  {'found':<10} {_harms(settings)}"
            yield f"  {'rests on':<10} {describe_settings(settings)}"
        for check in build["checks"]:
            if (check["name"], check["verdict"]) != ("build", "pass"):
                yield f"  {check['verdict']:<10} {check['reason']}"
        yield from (f"  {'caveat':<10} {caveat}" for caveat in build["caveats"])
        yield ""
    for folder in result["left_out"]:
        yield f"Left out, as it has another scale or prompt (gate it alone to judge it): {folder}"
    for fastest in result["fastest"]:
        yield (
            f"Fastest build that passes on {fastest['conditions']}: {fastest['build']} "
            f"(p50 {milliseconds(fastest['p50_ms'])} ms)."
        )
    counts = Counter(build["verdict"] for build in builds)
    if counts["pass"] and not result["fastest"]:
        yield "No build that passes has timings that count, so none is named the fastest."
    tally = ", ".join(
        f"{counts[verdict]} {verdict}" for verdict in ("pass", "fail", "undecided") if counts[verdict]
    )
    has_caveats = result["verdict"] == "pass" and any(b["caveats"] for b in builds if b["verdict"] == "pass")
    needed = [build["more_images"] or 0 for build in builds if build["verdict"] == "undecided"]
    can_settle = result["verdict"] == "undecided" and all(needed)
    more = f" About {max(needed):,} more images would settle it." if can_settle else ""
    yield f"{result['verdict'].upper()}{', with caveats' if has_caveats else ''} (builds: {tally}).{more}"
