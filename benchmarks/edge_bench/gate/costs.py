"""Checks latency and memory against their limits."""

from collections.abc import Iterator, Sequence

import numpy as np

from edge_bench.gate.limits import Limits
from edge_bench.gate.verdicts import Check, Verdict, at_most, deciding, settling
from edge_bench.report.intervals import quantile_interval, quantile_ranks
from edge_bench.report.names import Names
from edge_bench.report.results import Result, grouped
from edge_bench.report.standing import Standing, is_simulated
from edge_runner.latency import MIN_SAMPLES
from edge_runner.report.table import milliseconds
from edge_runner.scenes import CLEAN, GRAY, NOISE

_QUANTILE = 0.9
_SIMULATED = "Not measured: the sensors or the runtime were simulated. Measure on the real board."
_THROTTLED = "The board throttled, so its timings do not count. Cool it, and measure again."


def cost_checks(build: Standing, limits: Limits, names: Names) -> Iterator[Check]:
    is_real = not any(map(is_simulated, build.results))
    if (limit := limits.max_p90_ms) is not None:
        # A run's datasets share their timings.
        once_each = {(r.run.records_sha256, r.entry["build"], r.patch_label): r for r in build.timed}.values()
        checks = [_latency(part, limit, names) for part in grouped(once_each, lambda r: r.patch).values()]
        # Runs add up to enough frames, but a quick one must not hide one that is plainly too slow.
        checks += [check for r in once_each if (check := _latency([r], limit, names)).verdict == "fail"]
        if not checks or {r.patch for r in build.results if r.entry["images"]} - {r.patch for r in once_each}:
            checks.append(
                Check("max-p90-ms", "undecided", _THROTTLED if is_real else _SIMULATED, limit=limit)
            )
        yield deciding(checks)
    if (limit := limits.max_memory_mb) is not None:
        if (peak := build.memory_mb) is None:
            reason = "Not measured: the run ended before memory was read." if is_real else _SIMULATED
            yield Check("max-memory-mb", "undecided", reason, limit=limit)
        else:
            device = build.top.entry["device"]
            has_own_gpu = device.get("profile") != "cpu" and not device.get("board")
            scope = ", without the GPU's own" if has_own_gpu else ""
            scope += ", without the defence's" * bool(build.top.build.defence)
            reason = f"Peak memory {peak:,.1f} MiB{scope}; at most {limit:,g} MiB is asked."
            yield Check("max-memory-mb", at_most(peak, peak, limit), reason, value=peak, limit=limit)


def _frames(result: Result) -> list[float]:
    """The times behind the summary's latency: of the controls and of one patch."""
    timings = result.graded.timings
    treatments = [each for each in (CLEAN, GRAY, NOISE, ("patch", result.patch_label)) if each in timings]
    return [total for each in treatments for total in timings[each].totals]


def _latency(results: Sequence[Result], limit: float, names: Names) -> Check:
    frames = [total for result in results for total in _frames(result)]
    share_within = sum(total <= limit for total in frames) / len(frames)

    def verdict_at(growth: float) -> Verdict:
        samples = round(len(frames) * growth)
        verdict = at_most(*quantile_ranks(samples, _QUANTILE), round(share_within * samples))
        return "undecided" if verdict == "pass" and samples < MIN_SAMPLES["p90"] else verdict

    p90 = round(float(np.quantile(frames, _QUANTILE)), 3) if len(frames) >= MIN_SAMPLES["p90"] else None
    low, high = quantile_interval(frames, _QUANTILE)
    verdict, more = verdict_at(1), None
    patch = names.patch(results[0]) if results[0].patch else None
    found = f"p90 needs {MIN_SAMPLES['p90']} frames and has {len(frames)}"
    if p90 is not None:
        bounds = f"{milliseconds(low)} to {milliseconds(high)}"
        found = f"p90 {milliseconds(p90)} ms ({bounds}, {len(frames):,} frames)"
    elif verdict == "fail":
        found = f"p90 is at least {milliseconds(low)} ms ({len(frames)} frames)"
    reason = f"{found}; at most {limit:g} ms is asked"
    if verdict == "undecided":
        more, advice = settling(sum(result.entry["images"] for result in results), verdict_at)
        reason += f"; {advice}"
    return Check("max-p90-ms", verdict, f"{reason}.", None, patch, p90, [low, high], limit, more)
