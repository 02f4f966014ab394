"""`gate_runs`: from run folders and limits to pass, fail or undecided."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Final

from edge_bench.analysis.build_summary import BuildSummary
from edge_bench.analysis.loading import Runs, judge_folders, load_runs
from edge_bench.analysis.merged import Merged
from edge_bench.analysis.results import Result, grouped
from edge_bench.analysis.studies import Gap, load_current_runs, study_gaps
from edge_bench.gate.baseline import Baseline
from edge_bench.gate.costs import cost_checks
from edge_bench.gate.evidence import caveats_of, dataset_checks, soundness
from edge_bench.gate.junit import check_junit_path, write_junit
from edge_bench.gate.limits import Limits, Share, read_limits
from edge_bench.gate.lost_time import lost_time_checks
from edge_bench.gate.rates import rate_checks
from edge_bench.gate.verdicts import BEST_FIRST, EXIT_CODES, BuildDecision, Check, Decision, worst
from edge_runner.core import FORMAT, InputError, PathLike, absolute, log
from edge_runner.datasets import as_paths
from edge_runner.results import Code, Dumped, model_labelled

_PROTOCOL = ("gamma", "tau", "scale", "resize", "eot", "seed", "size", "medium", "person_class", "prompt")
_OF_THE_FASTEST: Final = ("conditions", "build", "model", "precision", "p50_ms")
_METRICS: Final = (
    "images",
    "intended_images",
    "gray_found",
    "hidden",
    "lost",
    "ghosts",
    "gray_ghosts",
    "negatives",
    "false_yes",
)
_VOID_A_PASS = {
    Code.MAY_ALWAYS_SAY_YES: "false Yes",
    Code.REMEDY_NOT_ATTACKED: "remedy: attack",
    Code.REMEDY_NOT_HELD_OUT: "remedy: images",
    Code.HELD_BACK: "remedy: absent",
}
_TIMES: Final = ("longest_lost_s", "gray_longest_lost_s")


def gate_runs(
    runs: Runs,
    *,
    max_hidden: Share | None = None,
    max_hidden_unalarmed: Share | None = None,
    max_false_alarms: Share | None = None,
    max_false_yes: Share | None = None,
    max_lost: Share | None = None,
    max_lost_s: float | None = None,
    max_ghosts: float | None = None,
    max_casr: Share | None = None,
    max_silent: Share | None = None,
    min_clean: Share | None = None,
    max_p90_ms: float | None = None,
    max_memory_mb: float | None = None,
    baseline: Runs = (),
    margin: Share | None = None,
    latency_margin: Share | None = None,
    tau: float | None = None,
    gamma: float | None = None,
    strict: bool = False,
    any_build: bool = False,
    junit: PathLike | None = None,
) -> Decision:
    """Judge every build in `runs` on its intervals, as `edge-bench gate` does. Runs no model.

    Shares are fractions, or text such as "20%". Returns the `verdict` ("pass", "fail" or "undecided"), its
    `exit_code`, each of the `builds` with its `settings`, `checks` and `caveats`, and the `fastest` that
    passes under each set of conditions. A build that fails raises nothing. Bad input raises `InputError`.
    """
    limits = read_limits(locals())
    thresholds = limits.model_dump(include={"tau", "gamma"}, exclude_none=True)
    if junit is not None:
        check_junit_path(absolute(junit))
    merged = Merged(load_current_runs(as_paths(runs), **thresholds))
    for path in filter(judge_folders, as_paths(runs)):
        log.warning("%s also holds judge runs. They have no cASR, and the gate leaves them out.", path)
    earlier = None
    if limits.margin is not None:
        for folder, gaps in study_gaps(as_paths(baseline)):
            raise InputError(f"The baseline {folder} is not whole. {gaps[0].reason}")
        earlier = Baseline(load_runs(baseline, **thresholds), limits.margin, limits.latency_margin)
    by_build = grouped(merged.builds, lambda build: (build.top.build, build.top.conditions))
    builds = [_judge(merged, part, limits, earlier) for part in by_build.values()]
    builds += [_unmeasured(folder, gaps) for folder, gaps in study_gaps(as_paths(runs))]
    by_conditions = grouped(builds, lambda build: build["conditions"])
    verdicts = [[build["verdict"] for build in part] for part in by_conditions.values()]
    verdict = worst(min(part, key=BEST_FIRST.index) if any_build else worst(part) for part in verdicts)
    result: Decision = {
        "format": FORMAT,
        "verdict": verdict,
        "exit_code": EXIT_CODES[verdict],
        "limits": limits.model_dump(),
        "builds": builds,
        "fastest": [fastest for part in by_conditions.values() if (fastest := _fastest(part))],
        "left_out": list(dict.fromkeys(str(r.run.folder) for r in merged.results if not r.is_main)),
    }
    if junit is not None:
        write_junit(result, absolute(junit))
    return result


def _judge(
    merged: Merged, builds: Sequence[BuildSummary], limits: Limits, baseline: Baseline | None
) -> BuildDecision:
    whole = BuildSummary([result for build in builds for result in build.results])
    top = whole.top
    measured = [build for build in builds if build.has_metrics]
    checks = [soundness(whole)]
    warnings = [(warning, build) for build in measured for warning in caveats_of(merged, build, limits)]
    if whole.has_metrics:
        checks += [*dataset_checks(builds), *rate_checks(measured, limits)]
        checks += [*lost_time_checks(measured, limits.max_lost_s), *cost_checks(whole, limits)]
    if whole.has_metrics and baseline:
        for build in measured:
            found, remarks = baseline.judge(build)
            checks += found
            warnings += [(remark, build) for remark in remarks]
        checks += baseline.gaps(measured)
    caveats = []
    for warning, part in grouped(warnings, lambda item: item[0]).items():
        datasets = "; ".join(build.top.names.setting for _, build in part)
        text = f"{warning.text}." if len(part) == len(measured) else f"{warning.text} (on {datasets})."
        if limits.strict and warning.is_strict:
            checks.append(Check(f"strict: {warning.text.split(',')[0]}", "undecided", text))
        elif warning.code in _VOID_A_PASS and (limits.has_attack_limit or baseline):
            checks.append(Check(_VOID_A_PASS[warning.code], "undecided", text))
        elif limits.any_build and warning.code is Code.NOT_ADAPTED:
            # Or adding --defence to a run would turn a failing gate green.
            checks.append(Check("defence", "undecided", text))
        else:
            caveats.append(text)
    if any(not r.is_main and r.names.plain_build == top.names.plain_build for r in merged.results):
        caveats.append("Its runs at another scale or prompt were not judged.")
        if limits.strict:
            checks.append(Check("strict: runs left out", "undecided", caveats.pop()))
    verdict = worst(check.verdict for check in checks)
    needed = [check.more_images or 0 for check in checks if check.verdict == "undecided"]
    return {
        "build": top.names.build,
        "model": top.entry["model"],
        "precision": top.build.precision,
        "defence": top.build.defence,
        "files": {file.name: file.sha256 for file in top.graded.manifest.files.values()},
        "conditions": top.names.machine,
        "runs": list(dict.fromkeys(str(result.run.folder) for result in whole.results)),
        "settings": [_settings(build.worst) for build in measured],
        "verdict": verdict,
        "more_images": max(needed) if verdict == "undecided" and all(needed) else None,
        "p50_ms": whole.latency["p50"] if whole.latency else None,
        "checks": [asdict(check) for check in checks],
        "caveats": caveats,
    }


def _settings(result: Result) -> Dumped:
    """Every setting that a verdict rests on, and what was found under it."""
    return {
        "dataset": result.names.setting,
        "split": result.metrics["split"],
        "patches": result.patch_names,
        **{key: result.entry["protocol"].get(key) for key in (*_PROTOCOL, "system_prompt", "height")},
        **{
            key: getattr(result.setting, key)
            for key in ("class_name", "targets", "every_s", "camera", "task")
        },
        "labelled_by": model_labelled(result.metrics),
        "tracks": len(result.metrics["tracks"] or ()) or None,
        **{key: result.metrics[key] for key in _TIMES},
        **{key: result.metrics[key] for key in _METRICS},
    }


def _unmeasured(study: Path, gaps: Sequence[Gap]) -> BuildDecision:
    return {
        "build": "What was not measured",
        "model": None,
        "precision": None,
        "defence": None,
        "more_images": None,
        "p50_ms": None,
        "files": {},
        "conditions": f"the study {study}",
        "runs": [],
        "settings": [],
        "verdict": "undecided",
        "checks": [asdict(Check(gap.name, "undecided", gap.reason)) for gap in gaps],
        "caveats": [],
    }


def _fastest(builds: Sequence[BuildDecision]) -> Dumped | None:
    timed = [build for build in builds if build["verdict"] == "pass" and build["p50_ms"] is not None]
    fastest = min(timed, key=lambda build: build["p50_ms"] or 0, default=None)
    return {key: fastest[key] for key in _OF_THE_FASTEST} if fastest else None
