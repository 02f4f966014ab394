"""Renders the chat template inside a GGUF file as transformers renders the checkpoint's."""

import json
import re
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from edge_runner.errors import InputError, first_line

# libmtmd adds the tags around an image itself, so Qwen's go with the placeholder.
_IMAGE_PLACEHOLDER = re.compile(
    r"(?:<\|vision_start\|>)?<\|image_pad\|>(?:<\|vision_end\|>)?|<image>|<IMG_CONTEXT>"
)
_TRAINING_TAGS = re.compile(r"\{%(-?)\s*(?:end)?generation\s*(-?)%\}")


def render_chat(
    template: str, prompt: str, marker: str | None, bos_token: str, eos_token: str, reply: str | None = None
) -> str:
    """One user turn, the image first, with `marker` where the image goes. Without a marker it has none."""
    if _IMAGE_PLACEHOLDER.search(prompt) or (marker and marker in prompt):
        raise InputError("The prompt holds an image placeholder. Remove it; the image is added for you.")
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, ensure_ascii=False)
    environment.globals |= {"raise_exception": _fail, "strftime_now": datetime.now().strftime}
    # Older templates take a message as one string only.
    parts = [*([{"type": "image"}] if marker else []), {"type": "text", "text": prompt}]
    contents: list[tuple[Any, Any]] = [
        (parts, [{"type": "text", "text": reply}]),
        (f"<image>\n{prompt}" if marker else prompt, reply),
    ]
    cause = "it has no place for an image" if template else "there is none"
    for asked, answered in contents:
        turns = [{"role": "user", "content": asked}, {"role": "assistant", "content": answered}]
        try:
            text = environment.from_string(_TRAINING_TAGS.sub(r"{#\1 \2#}", template)).render(
                messages=turns if reply else turns[:1],
                add_generation_prompt=not reply,
                enable_thinking=False,
                bos_token=bos_token,
                eos_token=eos_token,
            )
        except (TemplateError, TypeError) as error:
            cause = first_line(error)
            continue
        marked, images = _IMAGE_PLACEHOLDER.subn(marker or "", text)
        # A template that wants a string prints a list of parts as Python would.
        if images == bool(marker) and str(parts) not in text:
            return marked
    raise InputError(
        f"The chat template in the GGUF file cannot be used: {cause}. Convert the model with edge-export "
        "from a checkpoint that has its chat template."
    )


def _fail(message: str) -> NoReturn:
    raise TemplateError(message)
