"""Applies `--class` to models whose files do not list their classes: catalogue entries and builds."""

from edge_runner.core.classes import PERSON, ClassChoice, TargetClass, model_class
from edge_runner.core.errors import InputError
from edge_runner.core.person_class import check_means_a_person, name_and_number, plain_name
from edge_runner.loading.yolo_metadata import Metadata
from edge_runner.models.builds import Build
from edge_runner.models.catalogue import YOLO_ONNX, Model
from edge_runner.models.heads import candidates
from edge_runner.models.reference import REFERENCE_ROLE, load_reference
from edge_runner.models.spec import ModelSpec
from edge_runner.models.tasks import asked_about
from edge_runner.runtimes.onnx_session import CPU_PROVIDER, available_providers, open_session


def catalogue_class(model: Model, choice: ClassChoice, prompt: str | None) -> Model:
    if model.prompt is not None:
        return prompted_class(model, choice, prompt)
    if not isinstance(choice, TargetClass):
        check_means_a_person(choice, model.name)
        return model
    names = model.catalogue_classes
    if choice.number is not None and choice.number < max(names) and choice.number not in names:
        cause = f"{model.name} has no class {choice.number}: it numbers them as COCO's labels do, with gaps."
        raise InputError(cause, "Give --class the name.", option="--class")
    return model.model_copy(update=model_class(names, None, choice, model.name))


def prompted_class(model: Model, choice: ClassChoice, prompt: str | None) -> Model:
    """Its family's prompts, worded for the class. The caller applies the user's own `prompt` afterwards."""
    if not isinstance(choice, TargetClass):
        check_means_a_person(None if prompt else choice, model.name)
        return model
    if not choice.name:
        cause = f"{model.name} looks for what its prompt names, so its classes have no numbers."
        raise InputError(cause, "Give --class a name.", option="--class")
    if choice.name == model.class_name:
        return model
    return asked_about(model, model.task, choice.name)


def build_class(build: Build, choice: ClassChoice, prompt: str | None) -> Model:
    """A build keeps the class that it was made for, unless another is asked for."""
    model, owner = build.manifest.model, f"The build {build.location}"
    if choice is None:
        return model
    if not isinstance(choice, TargetClass):
        if model.class_name != PERSON:
            cause = f"{owner} was made for the class '{model.class_name}'."
            raise InputError(cause, "Give --class in place of --person-class.", option="--person-class")
        # The flag then serves the labels. It may also repeat the name that the build was made with.
        name, _ = name_and_number(choice)
        if name and not prompt and name != plain_name(_class_names(build).get(model.person_class, "")):
            check_means_a_person(choice, owner)
        return model
    if model.prompt is not None:
        return prompted_class(model, choice, prompt)
    if choice.name in ("", model.class_name) and choice.number in (None, model.person_class):
        return model
    if model.checkpoint:
        return catalogue_class(model, choice, prompt)
    return model.model_copy(update=model_class(_class_names(build), _class_count(build), choice, owner))


def _class_names(build: Build) -> dict[int, str]:
    """Empty where the build does not keep them. A description's names may differ from its graph's."""
    manifest = build.manifest
    if build.head.names:
        return build.head.names
    is_own_graph = manifest.model.family == YOLO_ONNX and manifest.runtime == "onnxruntime"
    if not is_own_graph or build.head.is_described or not available_providers():
        return manifest.model.catalogue_classes
    session = open_session(build.file(), CPU_PROVIDER, threads=1, optimise=False)
    return Metadata(session.get_modelmeta().custom_metadata_map).names


def _class_count(build: Build) -> int | None:
    """The head of a transformers checkpoint states none, but the outputs that were kept with it show it."""
    head = build.head
    if head.classes or REFERENCE_ROLE not in build.manifest.files:
        return head.classes
    spec = ModelSpec.of(build.manifest.model, head)
    if spec.layout.scores == "score and class id":
        return None
    return int(candidates(spec, load_reference(build.file(REFERENCE_ROLE)).outputs[0]).scores.shape[1])
