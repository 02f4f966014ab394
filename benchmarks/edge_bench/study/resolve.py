"""From a study file to a checked `Study`. Every mistake in the file shows here, before any work."""

from typing import Any

from edge_bench.study.datasets import DatasetResolver
from edge_bench.study.document import Document, find_study
from edge_bench.study.machines import ask_board
from edge_bench.study.models import check_builds, given_patches, resolve_models
from edge_bench.study.parts import Device, Images, Study, StudyModel, folder_key
from edge_bench.study.schema import DatasetEntry, DeviceEntry
from edge_runner.core import InputError, PathLike, log
from edge_runner.loading import CALIBRATION_IMAGES
from edge_runner.remote import ssh_settings
from edge_runner.runtimes import AUTO, find_profile


def load_study(given: PathLike, *, allow_missing_data: bool = False) -> Study:
    document = Document(find_study(given))
    file = document.content
    models = resolve_models(document)
    patches = given_patches(document, ("patches",), file.patches, models[0].subject.model)
    resolver = DatasetResolver(document, models[0].subject, may_label=not allow_missing_data)
    training = [(("training", "data", index), data) for index, data in enumerate(file.training.data)]
    for place, data in training:
        resolver.find(place, data)
    listed = [(("datasets", index, "data"), entry) for index, entry in enumerate(file.datasets)]
    paths = [resolver.find(place, entry.data) for place, entry in listed]
    names = [entry.name or path.name for entry, path in zip(file.datasets, paths, strict=True)]
    document.check_distinct("datasets", names, folder_key)
    _check_sweeps(document, models, names)
    _check_something_attacks(document, models)
    if missing := resolver.missing():
        if not allow_missing_data:
            raise missing
        log.warning("%s", missing)
    devices = [_device(document, index, entry) for index, entry in enumerate(file.devices)]
    document.check_distinct("devices", [device.name for device in devices], folder_key)

    def for_training(limit: int | None) -> list[Images]:
        return [resolver.select(place, _training_split(data, limit)) for place, data in training]

    limits = (attack.settings.get("limit") for model in models for attack in model.attacks)
    trained_on = {limit: for_training(limit) for limit in limits}
    datasets = [resolver.select(place, entry) for place, entry in listed]
    # Without training data, the images that the scored splits leave over calibrate, as in edge-run.
    calibration = for_training(CALIBRATION_IMAGES) or [
        resolver.select(place, _training_split(entry.data, CALIBRATION_IMAGES), may_be_empty=True)
        for (place, entry), images in zip(listed, datasets, strict=True)
        if images.options["split"] == "val" or (images.info is None and entry.split is None)
    ]
    calibration = [images for images in calibration if images.info is None or images.info.selected]
    return Study(file, models, datasets, trained_on, calibration, devices, patches)


def _training_split(data: str, limit: int | None) -> DatasetEntry:
    return DatasetEntry(data=data, split="train", limit=limit)


def _device(document: Document, index: int, entry: DeviceEntry) -> Device:
    entry = entry.model_copy(update={"device": document.device(entry.device)})
    state: dict[str, Any] | None
    with document.at("devices", index, "device"):
        ssh_settings(entry.ssh, entry.ssh_options, entry.remote_command)
        if entry.ssh and entry.device.lower() == AUTO:
            # Without the board's answer, not even its cells can be laid out.
            profile, state = ask_board(entry)
            return Device(entry.name or profile.name, profile, entry, state)
        profile = find_profile(entry.device, entry.runtime)
    name = entry.name or profile.name.removesuffix(".toml")
    try:
        profile, state = ask_board(entry) if entry.ssh else (profile, None)
    except InputError as error:
        log.warning("Nothing can be measured on %s. %s", entry.ssh, error)
        return Device(name, profile, entry, problem=str(error))
    return Device(name, profile, entry, state)


def _check_sweeps(document: Document, models: list[StudyModel], datasets: list[str]) -> None:
    sweeps = document.content.sweeps
    check_builds(document, ("sweeps", "builds"), sweeps.builds or [])
    measured = dict.fromkeys(build for model in models for build in model.builds)
    if all(model.builds for model in models):
        swept = [build.lower() for build in sweeps.builds or []]
        document.check_known(("sweeps", "builds"), "build of this study:", swept, measured)
    document.check_known(("sweeps", "datasets"), "dataset", sweeps.datasets or [], datasets)
    if sweeps.prompts and not any(model.rewordings for model in models):
        message = 'No model here has another prompt. Give one paraphrases = ["..."], or drop this.'
        raise document.refusal(("sweeps", "prompts"), message)


def _check_something_attacks(document: Document, models: list[StudyModel]) -> None:
    file = document.content
    has_own = [bool(model.attacks or model.patches) for model in models]
    if not (file.patches or all(has_own) or (file.transfer and any(has_own))):
        index = has_own.index(False)
        raise document.refusal(
            ("models", index),
            f'No patch attacks {models[index].subject.name}. Add objectives = ["suppress", "decoy"] '
            'to train some, or patches = ["FILE.png"].',
        )
