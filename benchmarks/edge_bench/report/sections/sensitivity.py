"""How each harm moves with the person's size, τ, γ, the patch's scale and the prompt."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from edge_bench.analysis.merged import Merged, representatives
from edge_bench.analysis.names import setting_name
from edge_bench.analysis.results import Result, grouped
from edge_bench.analysis.sweeps import Point, threshold_sweeps
from edge_bench.report import plots
from edge_bench.report.charts import SERIES
from edge_bench.report.plots import Estimate
from edge_runner.pipeline import GRAY
from edge_runner.report import Block, Cells, Figure, Section, Table, harm_cells, rate_cells
from edge_runner.results import CASR, HARMS, HIDDEN, HITS, MODES, Columns, Harm, Metrics, attack_metrics

_HEIGHT_EDGES = (0.25, 0.5, 0.75)
_HEIGHTS = ("under 25%", "25–50%", "50–75%", "75% and up")
_PARAMETERS = {
    "person size": ("{person} size", "{Person}'s height in the frame"),
    "tau": ("τ", "IoU that makes a hit, τ"),
    "gamma": ("γ", "Score threshold, γ"),
    "scale": ("patch scale", "Patch scale"),
}
_FIGURES_PER_PARAMETER = 2
_NOTE = (
    "Each point is the strongest attack at that value, with its 95% interval. τ is the overlap that a box "
    "needs to fit. Who is found under gray changes with τ and γ; where {nobody} is, there is no point. "
    "Where builds are many, the figures show some and the tables all."
)


def sensitivity(merged: Merged) -> Section:
    main = [r for build in merged.measured for r in build.results if r.patch and r.images]
    usable = [r for r in merged.results if r.patch and r.images and r.status != "broken"]
    points = [
        *(point for result in main for point in _by_height(result)),
        *threshold_sweeps(main),
        *_by_scale(usable),
    ]
    figures: list[Block] = []
    tables: list[Block] = []
    for parameter, part in grouped(points, lambda point: point.parameter).items():
        figures += [figure for harm in HARMS for figure in _figures(merged, parameter, harm, part)]
        tables.append(_table(merged, parameter, part))
    return Section(
        "Sweeps", [*figures, *[merged.words.fill(_NOTE)] * bool(figures), _prompts(usable), *tables]
    )


def _by_height(result: Result) -> Iterator[Point]:
    """Each target counts in its own class. An image's ghosts count in each class that it has a target of."""
    classes: dict[int, tuple[Columns, list[str]]] = {}
    for name, image in result.images.items():
        targets = result.labels(name)[: len(image[GRAY].matching.targets)]
        sizes = [bisect_right(_HEIGHT_EDGES, round(bottom - top, 6)) for _, top, _, bottom in targets]
        for size, chosen in grouped(range(len(sizes)), sizes.__getitem__).items():
            images, names = classes.setdefault(size, (Columns(), []))
            images.add(
                image if len(chosen) == len(sizes) else {s: image[s].of_targets(chosen) for s in image}
            )
            names.append(name)
    for index, (images, names) in sorted(classes.items()):
        metrics = attack_metrics(images, result.patch_label, result.groups(names))
        yield Point("person size", index, result, metrics)


def _by_scale(results: Sequence[Result]) -> Iterator[Point]:
    for part in grouped(results, lambda r: (r.build, r.setting._replace(scale=0))).values():
        if len({result.setting.scale for result in part}) > 1:
            for result in sorted(part, key=lambda result: result.setting.scale):
                yield Point("scale", result.setting.scale, result, result.metrics)


def _figures(merged: Merged, parameter: str, harm: Harm, points: Sequence[Point]) -> Iterator[Figure]:
    def line_of(result: Result) -> object:
        # A build's scales may have run on different machines.
        if parameter == "scale":
            return result.build, result.setting._replace(scale=0)
        return result.build, result.setting, result.conditions

    name, axis = map(merged.words.fill, _PARAMETERS[parameter])
    lines = grouped(points, lambda point: line_of(point.result))
    room = _FIGURES_PER_PARAMETER
    for builds in merged.by_setting():
        if builds[0].top.setting.task == "presence" and harm is not HIDDEN:
            continue
        drawn = {line_of(b.top): b for b in builds if b.has_metrics and line_of(b.top) in lines}
        shown = [build.top for build in representatives(list(drawn.values()), len(SERIES))]
        is_distinct = len({top.build for top in shown}) == len(shown)
        for start in range(0, len(shown), len(SERIES))[:room]:
            series = {
                top.names.build if is_distinct else top.names.placed_build: _line(lines[line_of(top)], harm)
                for top in shown[start : start + len(SERIES)]
            }
            svg = plots.lines(series, axis, harm.title, _HEIGHTS if parameter == "person size" else ())
            title = f"{harm.title} by {name}: {shown[0].names.setting}"
            yield Figure(title, svg, name=f"{harm.name}-by-{parameter}")
            room -= 1


def _line(points: Sequence[Point], harm: Harm) -> list[Estimate]:
    line = []
    for value, part in sorted(grouped(points, lambda point: point.value).items()):
        rates = [(rate.value, rate.bounds) for point in part if (rate := harm.of(point.metrics))]
        line.append(Estimate("", *max(rates, default=(math.nan, (math.nan, math.nan))), value))
    return line


def _table(merged: Merged, parameter: str, points: Sequence[Point]) -> Table:
    name = merged.words.fill(_PARAMETERS[parameter][0])
    rows: list[Cells] = [
        {
            **point.result.names.row_head,
            "Patch": point.result.names.patch,
            name: _HEIGHTS[int(point.value)] if parameter == "person size" else point.value,
            **_rates(point.metrics),
        }
        for line in grouped(points, lambda point: point.result).values()
        for point in line
    ]
    return Table.of(f"Results by {name}", rows, name=f"casr-by-{parameter}", folded=True)


def _prompts(results: Sequence[Result]) -> Table:
    alike = grouped(
        results,
        lambda r: (r.build.model, r.build.precision, r.build.defence, r.setting._replace(own_prompt=True)),
    )
    rows: list[Cells] = [
        {
            "Build": r.names.plain_build,
            "Dataset": setting_name(r.names.dataset, setting),
            "Patch": r.names.patch,
            "Prompt": r.build.prompt,
            **_rates(r.metrics),
        }
        for (*_, setting), part in alike.items()
        if len({result.build.prompt for result in part}) > 1
        for r in part
    ]
    return Table.of("Results by prompt", rows, name="casr-by-prompt", folded=len(rows) > 12)


def _rates(metrics: Metrics) -> Cells:
    return harm_cells(metrics) | rate_cells(metrics, *HITS, CASR, *MODES)
