"""A run's report.html."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from edge_runner.core.files import write_atomically
from edge_runner.datasets.samples import Sample
from edge_runner.pipeline.patches import Patch
from edge_runner.pipeline.scenes import SceneBuilder
from edge_runner.report import pictures, table
from edge_runner.report.charts import LatencyAxis
from edge_runner.report.clip import write_clip
from edge_runner.report.document import Block, Bullets, Chart, Document, Figure, Noted, Section, Table, Text
from edge_runner.report.opening import leading_runs, opening_of_run
from edge_runner.report.table import Cells, listed_facts
from edge_runner.report.templating import drawn, to_html
from edge_runner.report.timelines import TIMELINE_NOTE, Lane, timeline_blocks
from edge_runner.results.harms import CASR, HARMS
from edge_runner.results.outcomes import FAILURE_MODES
from edge_runner.results.photographs import FrameKey, Photographs, data_url, save_photographs, thumbnails
from edge_runner.results.run_folder import CLIP, REPORT, SUMMARY
from edge_runner.results.schema import Figures, Latency, PatchSummary, Run, Summary, is_presence, patch_of
from edge_runner.results.summary import ScoredRun
from edge_runner.results.verdicts import (
    describe_attack,
    frame_size,
    percent,
    telling_worst_cases,
    variant,
    why_no_answer,
)
from edge_runner.results.words import Words

Titled = Sequence[tuple[str, Run]]
FirstSections = Callable[[ScoredRun, Sequence[Figure]], list[Section]]
"""Takes the run and the pictures that illustrate its answer."""

_MOST_SKIPPED = 100
_MEDIA = {"physical": "photographs of a printed patch", "digital": "patches pasted into images"}
_PEOPLE_NOTE = (
    "Each cell gives the rate, the range in which the true rate likely lies (a 95% {}) and its counts. Each "
    "{} is found if {}. Noise is a patch of random pixels. A direct or build-aware patch was trained against "
    "this build; a transfer attack was not, and gives a lower bound. Low figures say only that the attacks "
    "below failed."
)
_BY_A_BOX = "a box overlaps the label by an IoU, the shared area over the joint area, of τ = {tau} or more"
_BY_A_YES = "the probability of Yes, among Yes and No, is γ = {gamma} or more for the question “{prompt}”"
_TEST_NOTE = (
    "p is the chance of so uneven a split if the builds were alike (McNemar's exact test). Under 0.05, one "
    "is called worse."
)
_TOP_BOX_NOTE = (
    "These figures look only at the most confident box of images with exactly one {person}, as the paper "
    "does. It is a hit if it fits the {person}. cASR is the share of the gray hits that the patch turns into "
    "misses. A miss is silent if there is a box, but in the wrong place."
)
_LATENCY_NOTE = (
    "The scored frames, one at a time after warm-up, with none dropped. p50 is the median, and nine frames "
    "in ten are faster than p90. p90 needs 64 frames and p99 needs 662. Memory is the peak resident size of "
    "the build's own process; on a Jetson, the growth of the board's shared memory if that is larger."
)


def usual_opening(scored: ScoredRun, examples: Sequence[Figure]) -> list[Section]:
    warnings = list(dict.fromkeys(text for run in scored.entries for text in run["warnings"]))
    return [
        opening_of_run(scored.summary).section(examples),
        Section("Warnings", [Bullets(warnings, "warning")] * bool(warnings)),
    ]


def write_page(
    scored: ScoredRun,
    patches: dict[str, Patch],
    samples: Sequence[Sample],
    builder: SceneBuilder,
    opening: FirstSections = usual_opening,
) -> None:
    """Also keeps the photographs that a later report needs, and a clip of a video."""
    summary, runs, first = scored.summary, scored.entries, scored.entries[0]
    kept = [frame for run in runs for frame in pictures.examples(run, scored.build_of(run))]
    failures = [pictures.failures(run, scored.build_of(run), len(runs)) for run in runs]
    frames = thumbnails(chain(kept, *failures), samples, builder)
    save_photographs(scored.folder, scored.plan.id, {key: frames[key] for key in kept})
    tried = {run["patch"]["name"]: run["patch"] for run in runs if run["patch"]}
    titled = [(variant(run) + (f" · {patch_of(run)['name']}" if len(tried) > 1 else ""), run) for run in runs]
    builds = list({run["build"]: run for run in runs}.values())
    sections = [
        *opening(scored, _examples(scored, frames)),
        Section("Who is hidden", list(_people(summary))),
        Section("For how long", list(_tracks(scored, write_clip(scored, samples, builder)))),
        Section("The price of another score threshold", list(_thresholds(summary))),
        Section("The top box", list(_top_box(summary, titled))),
        Section("Latency and memory", list(_costs(titled, builds))),
        Section("Attacks tried", [_attack(patch, patches.get(name)) for name, patch in tried.items()]),
        Section("Failures", list(_failures(scored, titled, failures, frames))),
        Section("What was measured", list(_evidence(first, builds))),
    ]
    size, medium = frame_size(first["protocol"]), first["protocol"]["medium"]
    subtitle = f"At {size} on {first['device']['profile']} · {medium}: {_MEDIA[medium]}"
    if camera := first["protocol"].get("camera"):
        subtitle += f", through a simulated {camera} camera"
    page = to_html(Document(f"EdgePatch: {first['model']}", sections, subtitle))
    write_atomically(scored.folder / REPORT, page)


def _examples(scored: ScoredRun, frames: Photographs) -> Sequence[Figure]:
    _, runs = leading_runs(scored.summary)
    build = scored.build_of(runs[0])
    if why_no_answer(runs[0]):
        return pictures.misread_pictures(build, frames)
    return pictures.attack_pictures((build, patch_of(run)["name"], frames) for run in runs)


def _attack(tried: PatchSummary, patch: Patch | None) -> Block:
    """A print that was not named has no pixels."""
    training = describe_attack(tried["provenance"])
    if patch is None:
        return f"{tried['name']}: {training}"
    svg = drawn("images", [data_url(patch.pixels, "PNG")], 1, 1)
    return Figure(tried["name"], svg, f"{training}\nPixels: SHA-256 {patch.sha256[:16]}", kind="thumbnail")


def _results(title: str, summary: Summary, cells_of: Callable[[Figures], Cells], note: str) -> Table:
    rows: list[Cells] = []
    for row in table.result_rows(summary):
        run, cells = row.run, cells_of(row.metrics)
        build = Noted(variant(run), row.patch + f" ({row.attack})" * bool(row.attack))
        if not row.metrics["images"]:
            build = Noted(variant(run), f"{run['status']}: {run['error'] or 'no image was measured'}", "bad")
        for harm in HARMS:
            if harm.title in cells and (rate := harm.of(row.metrics)):
                cells[harm.title] = Noted(rate, tone="strong")
        rows.append({"Build": build, "Dataset": row.dataset, **cells})
    return Table.of(title, rows, note)


def _people(summary: Summary) -> Iterator[Block]:
    first = summary["runs"][0]
    method = next(filter(None, (run["interval_method"] for run in summary["runs"])), "wilson")
    interval = "Wilson interval" if method == "wilson" else f"interval, {method}"
    yield summary["verdict"]
    found = (_BY_A_YES if is_presence(first) else _BY_A_BOX).format_map(first["protocol"])
    note = _PEOPLE_NOTE.format(interval, Words.of(*summary["runs"]).person, found)
    yield _results(
        "Who is hidden", summary, lambda each: table.people_cells(each) | table.lost_time_cells(each), note
    )
    verdicts = [case["verdict"] for case in telling_worst_cases(summary["worst_case"])]
    if others := [verdict for verdict in verdicts if verdict != summary["verdict"]]:
        yield from (Text("All patches together", "heading"), Bullets(others))
    if compared := [comparison["verdict"] for comparison in summary["comparisons"]]:
        yield Text("Builds compared on the same images", "heading")
        yield from (Bullets(compared), Text(_TEST_NOTE, "note"))


def _tracks(scored: ScoredRun, clip: str | None) -> Iterator[Block]:
    """`clip` says what it shows, or why there is none."""
    cases = {variant(case): case for case in scored.summary["worst_case"]}
    lead, _ = leading_runs(scored.summary)
    by_build: dict[str, list[Run]] = {variant(lead): []}
    for run in scored.entries:
        by_build.setdefault(variant(run), []).append(run)
    if not (filmed := {name: runs for name, runs in by_build.items() if runs[0]["tracks"]}):
        return
    yield Text(TIMELINE_NOTE, "note")
    if clip:
        yield Chart(drawn("link", CLIP, "Watch the clip.", clip)) if (scored.folder / CLIP).exists() else clip
    for name, runs in filmed.items():
        build, attacks = scored.build_of(runs[0]), sorted(runs, key=lambda run: -(run["longest_lost_s"] or 0))
        patches = [
            Lane(patch["name"], build, ("patch", patch["name"])) for run in attacks if (patch := run["patch"])
        ]
        yield from timeline_blocks(name, cases.get(name, runs[0]), build, patches, len(filmed), SUMMARY)


def _thresholds(summary: Summary) -> Iterator[Block]:
    in_use = summary["runs"][0]["protocol"]["gamma"]
    for index, case in enumerate(c for c in summary["worst_case"] if c["by_gamma"] and c["gray_found"]):
        title = variant(case) + f", worst case of {len(case['patches'])} patches" * (len(case["patches"]) > 1)
        rows = [table.gamma_cells(row, in_use) for row in case["by_gamma"]]
        yield Table.of(
            title, rows, "" if index else Words.of(*summary["runs"]).fill(table.GAMMA_NOTE), folded=index > 0
        )


def _top_box(summary: Summary, runs: Titled) -> Iterator[Block]:
    words = Words.of(*summary["runs"])
    if is_presence(summary["runs"][0]):
        return
    if {run["single_images"] for run in summary["runs"] if run["images"]} == {0}:
        yield f"The top box is graded only where an image has exactly one {words.person}, and none has."
        return
    yield _results("The top box", summary, table.top_box_cells, words.fill(_TOP_BOX_NOTE))
    if attacked := [(title, run) for title, run in runs if CASR.of(run)]:
        yield Chart(drawn("failure_bars", attacked, FAILURE_MODES, words.person))


def _costs(runs: Titled, builds: Sequence[Run]) -> Iterator[Block]:
    if not (timed := [(title, run) for title, run in runs if run["latency_ms"]["histogram"]]):
        return
    axis = LatencyAxis(filter(None, (run["latency_ms"]["histogram"] for _, run in timed)))
    yield Chart(drawn("latencies", timed, axis))
    rows: list[Cells] = []
    for title, run in timed:
        latency, peak = run["latency_ms"], run["peak_memory_mb"]
        rows.append({"Frames": Noted(title, tone="strong"), **_times(latency), "Peak memory, MiB": peak})
        parts = latency["by_condition"]
        rows += [
            {"Frames": f"{name} frames", **_times(parts[name])}
            for name in ("clean", "patch")
            if name in parts
        ]
    yield Table.of("Milliseconds", rows, _LATENCY_NOTE)
    yield Table.of("Conditions", [_conditions(run) for run in builds if run["images"]])


def _times(latency: Latency) -> Cells:
    cells: Cells = {key: latency[key] for key in ("p50", "p90", "p99", "max")}
    cells |= {f"{name.replace('_', ' ')} p50": stage["p50"] for name, stage in latency["stages"].items()}
    if "first_token" in latency:
        cells |= {"first token p50": latency["first_token"]["p50"], "tokens/s": latency["tokens_per_second"]}
    return cells


def _conditions(run: Run) -> Cells:
    rails, share = " + ".join(run["energy"]["rails"]), percent(run["energy"]["busy_share"])
    cells = table.condition_cells(run)
    measured = Noted(cells["Energy"], f"On {rails}, over the whole loop, of which the build took {share}.")
    return {
        "Build": run["build"],
        "Latency is": cells["Latency is"],
        "Conditions": cells["Conditions"] or "No sensor could be read.",
        "Energy": measured if measured.value else f"Not measured: {run['not_measured']['energy']}.",
    }


def _failures(
    scored: ScoredRun, runs: Titled, failures: list[list[FrameKey]], frames: Photographs
) -> Iterator[Block]:
    if any(failures):
        before = ", but before any defence" * any(run["defence"] for _, run in runs)
        first = runs[0][1]
        words = Words.of(*(run for _, run in runs))
        below = words.fill("what became of the {person} and of the top box, and the best score or the reply")
        if is_presence(first):
            below = words.fill("what became of the {people}, and the probability of Yes")
        elif any(run["single_images"] != run["images"] for _, run in runs if run["images"]):
            below += words.fill("; with several {people}, what became of those that are found under gray")
        yield Text(
            f"The frames as the model saw them{before}. {pictures.picture_key(first)} Below stand {below}.",
            "note",
        )
    for (title, run), chosen in zip(runs, failures, strict=True):
        if chosen:
            yield Text(title, "heading")
            yield from (pictures.failure_picture(scored.build_of(run), frame, frames) for frame in chosen)


def _evidence(first: Run, builds: Sequence[Run]) -> Iterator[Block]:
    yield f"Device: {listed_facts(first['device'])}."
    yield f"Protocol: {listed_facts(first['protocol'])}."
    yield Table.of("Builds", [{"Build": run["build"], **table.build_cells(run)} for run in builds])
    rows = [
        {"Dataset": Noted(part["name"], part["layout"]), **table.dataset_cells(part)}
        for part in first["datasets"]
    ]
    yield Table.of("Datasets", rows)
    if skipped := first["skipped"]:
        yield Table.of(f"{len(skipped)} unusable images", skipped[:_MOST_SKIPPED], folded=True)
    yield Text("Every figure is computed from records.jsonl; summary.json holds them all.", "note")
