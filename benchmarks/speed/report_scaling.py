"""Time and size of a report of 100,000 records, against one of 10,000.

python benchmarks/speed/report_scaling.py [--records 10000] [--repeats 3]

The records are synthetic: two builds, two patches, and the 20 boxes that a record holds at most. The builds
disagree on about a third of the images, which makes the table of flipped images long.
"""

import argparse
import random
import sys
import tempfile
import time
from pathlib import Path

from edge_bench.report.build import build_report
from edge_runner import rescore
from edge_runner.core.files import fingerprint, to_json
from edge_runner.core.protocol import MAX_BOXES, Staging
from edge_runner.datasets.samples import DatasetInfo
from edge_runner.models.builds import Manifest
from edge_runner.models.catalogue import Model
from edge_runner.models.prediction import Prediction
from edge_runner.pipeline.scenes import CLEAN, GRAY, NOISE, Treatment
from edge_runner.results.record_log import append_record
from edge_runner.results.records import Record
from edge_runner.results.run_folder import (
    RECORDS,
    SUMMARY,
    BuildState,
    PlannedBuild,
    PlannedPatch,
    RunPlan,
    save_plan,
)

BUILDS = ("fp32", "int8")
PATCHES = ("suppress.png", "decoy.png")
TREATMENTS: list[Treatment] = [CLEAN, GRAY, NOISE, *(("patch", name) for name in PATCHES)]
MAX_RATIO, MAX_MB = 10, 15


def plan_of(images: int) -> RunPlan:
    model = Model(name="synthetic", family="yolo-onnx", size=320, threshold=0.5)
    manifests = (Manifest(model=model, build=b, runtime="onnxruntime", source_sha256="0") for b in BUILDS)
    dataset = DatasetInfo(
        name="scenes",
        layout="CSV",
        labelled=images,
        dropped={},
        split="all",
        selected=images,
        unreadable=0,
        sha256=fingerprint(images),
    )
    return RunPlan(
        device={"profile": "cpu", "threads": 1, "processor": "none"},
        staging=Staging(),
        builds={each.build: PlannedBuild(manifest=each, scored_calibration_images=0) for each in manifests},
        patches={
            name: PlannedPatch(sha256=fingerprint(name), provenance=None, scored_training_images=0)
            for name in PATCHES
        },
        datasets=[dataset],
        repeated_images=0,
        skipped=[],
        states=dict.fromkeys(BUILDS, BuildState(status="measured", peak_memory_mb=100)),
    )


def write_run(folder: Path, records: int) -> None:
    images = records // (len(BUILDS) * len(TREATMENTS))
    plan, chance = plan_of(images), random.Random(0)
    save_plan(folder, plan)
    run = plan.id
    with (folder / RECORDS).open("wb") as file:
        for build in BUILDS:
            for image in range(images):
                bottom = 60.0 + image % 250
                for condition, patch in TREATMENTS:
                    best = chance.uniform(0.2 if patch else 0.4, 1)
                    boxes = [
                        (round(chance.uniform(80, 150), 2), 10.0, 200.0, bottom, round(best / (rank + 1), 4))
                        for rank in range(MAX_BOXES)
                    ]
                    prediction = Prediction(boxes=boxes, timings_ms={"inference": chance.uniform(9, 14)})
                    record = Record(
                        run=run,
                        build=build,
                        dataset="scenes",
                        image=f"{image:012}.jpg",
                        condition=condition,
                        patch=patch,
                        truth=(100, 10, 200, bottom),
                        footprint=(130, 20, 170, 60),
                        prediction=prediction,
                    )
                    append_record(file, record)
    (folder / SUMMARY).write_text(to_json(rescore(folder)), encoding="utf-8")


def report_seconds(run: Path, out: Path) -> float:
    """Of the processor, so that other work on the machine does not move the ratio."""
    start = time.process_time()
    build_report(run, out=out)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--records", type=int, default=10_000, help="the smaller count")
    parser.add_argument("--repeats", type=int, default=3, help="the quickest counts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        runs = {count: root / f"run-{count}" for count in (options.records, 10 * options.records)}
        for count, run in runs.items():
            write_run(run, count)
        # Otherwise the smaller report would pay for importing matplotlib, and flatter the ratio.
        report_seconds(runs[options.records], root / "warm-up")
        seconds, megabytes = [], 0.0
        for count, run in runs.items():
            outs = [root / f"report-{count}-{repeat}" for repeat in range(options.repeats)]
            seconds.append(min(report_seconds(run, out) for out in outs))
            megabytes = sum(path.stat().st_size for path in outs[0].rglob("*") if path.is_file()) / 1e6
            page = (outs[0] / "report.html").stat().st_size / 1e6
            print(
                f"{count:>9,} records: {seconds[-1]:.1f} s, page {page:.2f} MB, all files {megabytes:.2f} MB"
            )
    print(f"ratio: {seconds[1] / seconds[0]:.2f}")
    if seconds[1] >= MAX_RATIO * seconds[0] or megabytes >= MAX_MB:
        sys.exit(f"The target is a ratio under {MAX_RATIO} and a size under {MAX_MB} MB.")


if __name__ == "__main__":
    main()
