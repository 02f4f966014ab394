"""Where the remedies in a folder of `edge-bench harden` end, and what they cost in other scenes.

python benchmarks/speed/remedy_limits.py PART --model MODEL --data DATA --remedy FOLDER

traffic   Objects of another class in --other, a second dataset, by the original and the fine-tuned model.
latency   The fine-tuned model's time against the original's, in turns.
guard     Its alarms under each --patch and on clean frames, and its share of the model's time.
longer    A fresh audit of the fine-tuned model with four times the passes of the original's on each --build.
larger    Audits of both models with a patch of scale 0.7.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pairs import in_turn, seconds_of

from edge_bench import audit_model
from edge_runner import measure
from edge_runner.datasets import load_datasets
from edge_runner.loading import resolve_source
from edge_runner.pipeline import CLEAN, load_frame
from edge_runner.results import (
    ALARMS,
    FALSE_ALARMS,
    HIDDEN,
    UNALARMED,
    Metrics,
    Proportion,
    load_run,
    paired_counts_p,
    patch_of,
    percent,
)
from edge_runner.runtimes import open_runtime, resolve_device
from host_trainer.suite import Rematch


def counts(proportion: Proportion, metrics: Metrics) -> str:
    rate = proportion.of(metrics)
    return f"{rate.count}/{rate.total} ({' to '.join(map(percent, rate.bounds))})" if rate else "undefined"


def hardened(options: argparse.Namespace) -> Path:
    folder: Path = options.remedy
    return folder / ("model.toml" if (folder / "model.toml").exists() else "model.onnx")


def traffic(options: argparse.Namespace) -> Iterator[str]:
    task: dict[str, Any] = {"data": options.other, "split": "all", "targets": "all", "build": options.build}
    for name in ("car", "person"):
        folders = [
            measure(model, **task, target_class=name)["folder"]
            for model in (options.model, hardened(options))
        ]
        before, after = (load_run(Path(folder)) for folder in folders)
        for old, new in zip(before.entries, after.entries, strict=True):
            images = before.build_of(old).images, after.build_of(new).images
            first, second = ([each[key][CLEAN].matching.ghosts for key in images[0]] for each in images)
            yield (
                f"{name}, {old['build']}: found {old['clean_found']}, then {new['clean_found']} of "
                f"{old['targets']}; false boxes {sum(first)}, then {sum(second)} "
                f"(p = {paired_counts_p(first, second, [None] * len(first)):.2g}); "
                f"{new['scored_remedy_images']} of the images were trained on"
            )


def latency(options: argparse.Namespace) -> Iterator[str]:
    def timer(model: Path) -> Callable[[int], float]:
        build = resolve_source(model).as_given
        assert build
        runtime, size = open_runtime(build, resolve_device("cpu")), build.manifest.model.frame_size
        frames = [load_frame(sample, size, build.manifest.model.resize).pixels for sample in samples]
        return lambda _: seconds_of(lambda: [runtime.predict(frame) for frame in frames]) / len(frames)

    samples = load_datasets(options.data, "val", limit=10)[0].samples
    in_turn({"fine-tuned": timer(hardened(options)), "original": timer(options.model)}, 15, warm_up=1)
    yield f"Each round took {len(samples)} clean frames."


def guard(options: argparse.Namespace) -> Iterator[str]:
    task: dict[str, Any] = {"patch": options.patch, "targets": "single", "defence": f"guard:{options.remedy}"}
    runs = measure(options.model, data=options.data, **task)["runs"]
    plain, guarded = runs[0], [run for run in runs if run["defence"]]
    for run in guarded:
        yield f"{patch_of(run)['name']}: alarms {counts(ALARMS, run)}, {counts(UNALARMED, run)} hide without"
    yield f"False alarms: {counts(FALSE_ALARMS, guarded[0])}"
    for condition in ("clean", "patch"):
        own = guarded[0]["latency_ms"]["by_condition"][condition]["stages"]["defence"]["p50"]
        share = own / plain["latency_ms"]["p50"]
        yield f"On {condition} frames it takes {share:.2f} of the model ({plain['latency_ms']['verdict']})."


def _audited(options: argparse.Namespace, name: str, model: Path, times: int, scale: float) -> Iterator[str]:
    attacks = Rematch.of(options.remedy / "audits" / "original").attacks
    passes = times * sum(each.passes for each in attacks if each.build in (options.build or ["fp32"]))
    task: dict[str, Any] = {"build": options.build, "targets": "single", "seed": 2, "scale": scale}
    result = audit_model(model, options.data, **task, passes=passes, out=options.remedy / "limits" / name)
    for case in result["worst_case"]:
        yield f"{name}, {case['build']}, {passes:,} passes: hidden {counts(HIDDEN, case)}"


def longer(options: argparse.Namespace) -> Iterator[str]:
    return _audited(options, "longer", hardened(options), 4, 0.5)


def larger(options: argparse.Namespace) -> Iterator[str]:
    yield from _audited(options, "larger-original", options.model, 1, 0.7)
    yield from _audited(options, "larger", hardened(options), 1, 0.7)


def main() -> None:
    parts = {part.__name__: part for part in (traffic, latency, guard, longer, larger)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    for flag in ("--model", "--data", "--remedy"):
        parser.add_argument(flag, type=Path, required=True)
    parser.add_argument("--other", type=Path)
    for flag in ("--patch", "--build"):
        parser.add_argument(flag, action="append", default=[])
    options = parser.parse_args()
    for line in parts[options.part](options):
        print(line)


if __name__ == "__main__":
    main()
