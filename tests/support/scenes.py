"""Run folders of video and crowded scenes, in which a letter says what becomes of each object."""

import json

from edge_runner import rescore
from edge_runner.datasets.targets import Target
from edge_runner.models.prediction import Prediction
from edge_runner.results.records import Record
from edge_runner.results.run_folder import save_plan
from tests.support.runs import Build, Images, Patch, Setup, _plan

STEP_S = 0.1


def box(position):
    return (20.0 * position, 10.0, 20.0 * position + 16, 50.0 + 30 * (position % 5))


def write_scenes(
    folder, patches, *, gray=(), clean=(), noise=(), video=True, bystanders=0, model=(), head=None, **dataset
):
    """Each condition is a dict of a string for each object, with a letter for each frame.

    F is found, L lost to a misplaced box, H hidden, and a space not labelled. A control finds what it does
    not mention. `patches` has such a dict for each patch's name. `dataset` sets fields of its `DatasetInfo`.
    """
    controls = {"clean": dict(clean), "gray": dict(gray), "noise": dict(noise)}
    present = next(iter(patches.values()), controls["gray"])
    frames = [
        (number, shown)
        for number in range(max(map(len, present.values())))
        if (shown := [name for name, states in present.items() if states[number : number + 1].strip()])
    ]
    plan = _plan(
        {"fp32": Build()}, Setup(data=[Images(count=len(frames))], patches=list(map(Patch, patches)))
    )
    planned = plan.builds["fp32"]
    changes = {"model": planned.manifest.model.model_copy(update=dict(model)), "head": head}
    manifest = planned.manifest.model_copy(update=changes)
    info = plan.datasets[0].model_copy(update={"target_choice": "all", **dataset})
    builds = {"fp32": planned.model_copy(update={"manifest": manifest})}
    plan = plan.model_copy(update={"builds": builds, "datasets": [info]})
    save_plan(folder, plan)
    treatments = [(name, None, each) for name, each in controls.items()]
    treatments += [("patch", name, each) for name, each in patches.items()]
    run, step_s = plan.id, info.every_s or STEP_S
    with (folder / "records.jsonl").open("w", encoding="utf-8") as file:
        for number, shown in frames:
            when = {"group": "stretch", "time_s": round(number * step_s, 6), "duration_s": step_s}
            targets = [Target(box(at), track=name if video else None) for at, name in enumerate(shown)]
            others = [box(len(shown) + at) for at in range(bystanders)]
            for condition, patch, states in treatments:
                letters = [states[name][number] if name in states else "F" for name in shown]
                record = Record(
                    run=run, build="fp32", dataset="val", image=f"{number:06}", condition=condition,
                    patch=patch, targets=targets, footprints=[_small(each.box) for each in targets],
                    bystanders=others or None, prediction=_prediction(letters, others, number),
                    **(when if video else {}),
                )  # fmt: skip
                file.write(record.model_dump_json(exclude_none=True) + "\n")
    summary = rescore(folder)
    (folder / "summary.json").write_text(json.dumps(summary))
    return summary


def _small(box):
    return (box[0] + 4, 20, box[0] + 12, 28)


def _prediction(letters, bystanders, number):
    drawn = [
        box(at) if letter == "F" else _small(box(at)) for at, letter in enumerate(letters) if letter != "H"
    ]
    boxes = [(*each, 0.9 - number % 7 / 100) for each in (*bystanders, *drawn)]
    timings = {"preprocess": 1, "inference": 9, "decode": 1}
    return Prediction(boxes=[*boxes, (0, 190, 9, 199, 0.15)], timings_ms=timings)
