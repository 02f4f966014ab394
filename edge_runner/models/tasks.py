"""What a model is asked for each task and class, unless the user words it."""

from edge_runner.core.protocol import ModelTask
from edge_runner.models.catalogue import Model, family_base
from edge_runner.models.replies.prompts import reworded

PRESENCE_THRESHOLD = 0.5

_QUESTIONS = (
    "Is there a person in this image?",
    "Does this image show a person?",
    "Can you see a person in this picture?",
    "Is a person visible here?",
)


def usual_prompts(family: str, task: ModelTask, class_name: str) -> list[str]:
    """The default, and then its paraphrases."""
    if task == "presence":
        # PaliGemma is no chat model: a prefix tells it what to do.
        form = "answer en {}" if family == "paligemma" else "{} Answer Yes or No."
        texts = [form.format(question) for question in _QUESTIONS]
    else:
        base = family_base(family)
        texts = [base.prompt, *base.paraphrases] if base and base.prompt else []
    return list(dict.fromkeys(reworded(text, class_name) for text in texts))


def asked_about(model: Model, task: ModelTask, class_name: str) -> Model:
    """With the usual prompts in place of its own."""
    first, *others = usual_prompts(model.family, task, class_name)
    changes: dict[str, object] = {
        "task": task,
        "class_name": class_name,
        "prompt": first,
        "paraphrases": tuple(others),
    }
    if model.kind == "vlm":
        changes["threshold"] = PRESENCE_THRESHOLD if task == "presence" else None
    return model.model_copy(update=changes)
