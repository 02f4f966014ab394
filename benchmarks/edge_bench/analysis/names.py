"""What the reader sees models, builds, patches, datasets and machines called."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from edge_bench.analysis.identities import BuildKey, Setting
from edge_bench.analysis.results import KeyT, Names, Result, grouped
from edge_runner.core import PERSON, Staging, Thresholds, fingerprint
from edge_runner.results import attack_label, frame_size


def with_names(results: Sequence[Result]) -> list[Result]:
    # Reversed, so that of several names for one thing the first given stays.
    ordered = results[::-1]
    models = _distinct_labels(
        {
            r.build.model: [
                r.entry["model"],
                frame_size(r.entry["protocol"]),
                r.setting.class_name,
                r.setting.task,
            ]
            for r in ordered
        }
    )
    patches = _distinct_labels({r.patch: _patch_names(r) for r in ordered if r.patch})
    datasets = _distinct_labels({r.setting.dataset: _dataset_names(r) for r in ordered})
    # A setting's name has the class and the targets, so those need not tell its dataset apart as well.
    staged_alike = grouped(
        ordered, lambda r: (r.setting.class_name, r.setting.targets, r.setting.every_s, r.setting.task)
    )
    in_settings = {
        dataset: label
        for part in staged_alike.values()
        for dataset, label in _distinct_labels({r.setting.dataset: _dataset_names(r) for r in part}).items()
    }
    machines = _distinct_labels({r.conditions: _machine_names(r) for r in ordered})
    build_names = {r.build: _build_names(r.build, models[r.build.model]) for r in ordered}
    builds = _distinct_labels(build_names)
    # A prompt that only a sweep tries does not lengthen the names in the main figures.
    builds |= _distinct_labels({r.build: build_names[r.build] for r in ordered if r.is_main})
    alike = grouped(results, lambda result: (result.build, result.setting))

    def names_of(result: Result) -> Names:
        machine, dataset = machines[result.conditions], datasets[result.setting.dataset]
        is_on_several = any(r.conditions != result.conditions for r in alike[result.build, result.setting])
        return Names(
            build=builds[result.build],
            plain_build=build_names[result.build][0],
            machine=machine,
            place=f" on {machine}" if is_on_several else "",
            dataset=dataset,
            setting=setting_name(in_settings[result.setting.dataset], result.setting),
            patch=patches[result.patch] if result.patch else "no patch",
            attack=attack_label(result.entry),
        )

    return [replace(result, names=names_of(result)) for result in results]


def setting_name(dataset: str, setting: Setting) -> str:
    drawn = "EOT" if setting.camera == "none" else f"{setting.camera} camera,"
    departures = (
        setting.medium != "digital" and setting.medium,
        setting.class_name != PERSON and setting.class_name,
        setting.task != "boxes" and setting.task,
        setting.targets != "single" and f"targets: {setting.targets}",
        setting.every_s is not None and f"every {setting.every_s:g} s",
        setting.resize != Staging().resize and setting.resize,
        setting.scale != Staging().scale and f"scale {setting.scale:g}",
        setting.seed is not None and f"{drawn} seed {setting.seed}",
        setting.tau != Thresholds().tau and f"τ {setting.tau:g}",
        not setting.own_prompt and "another prompt",
    )
    remarks = ", ".join(text for text in departures if text)
    return f"{dataset} ({remarks})" if remarks else dataset


def _build_names(build: BuildKey, model: str) -> list[str]:
    return [
        f"{model} {build.precision}" + (f" + {build.defence}" if build.defence else ""),
        build.runtime,
        "" if build.gamma is None else f"γ {build.gamma:g}",
        "" if build.prompt is None else f"“{build.prompt}”",
        "" if build.system_prompt is None else f"system prompt “{build.system_prompt}”",
        f"{build.max_tokens} tokens",
    ]


def _dataset_names(result: Result) -> list[str]:
    metrics, setting = result.metrics, result.setting
    choices = setting.class_name, setting.task, f"targets: {setting.targets}"
    return [metrics["name"], *choices, metrics["split"], f"{metrics['selected']} images"]


def _patch_names(result: Result) -> list[str]:
    patch = result.attack
    if (made := patch["provenance"]) is None:
        return [patch["name"], "", ""]
    return [patch["name"], made["model"]["name"], str(made["recipe"]["objective"])]


def _machine_names(result: Result) -> list[str]:
    get = json.loads(result.conditions).get
    hardware = get("board") or get("gpu") or get("processor") or get("architecture") or "unknown machine"
    always = (hardware, get("name"), get("power_mode"), get("conditions"), get("simulated") and "simulated")
    return [
        ", ".join(str(part) for part in always if part),
        str(get("profile", "")),
        f"{get('threads')} thread{'' if get('threads') == 1 else 's'}" if get("threads") else "",
        {True: "clocks pinned", False: "clocks not pinned", None: ""}[get("clocks_pinned")],
        f"L4T {get('l4t')}" if get("l4t") else "",
        f"{get('cores')} cores" if get("cores") else "",
    ]


def _distinct_labels(names: Mapping[KeyT, Sequence[str]]) -> dict[KeyT, str]:
    """Each key's first name, with those of its further names that it takes to tell it from the others."""
    options = {
        key: [*given, f"#{(key if isinstance(key, str) and key.isalnum() else fingerprint(key))[:8]}"]
        for key, given in names.items()
    }
    added: dict[KeyT, tuple[str, ...]] = dict.fromkeys(names, ())
    for position in range(1, max(map(len, options.values()), default=0)):
        for keys in grouped(names, lambda key: (options[key][0], added[key])).values():
            if len({options[key][position] for key in keys}) > 1:
                for key in keys:
                    added[key] += (options[key][position],) if options[key][position] else ()
    return {key: options[key][0] + (f" ({', '.join(more)})" if more else "") for key, more in added.items()}
