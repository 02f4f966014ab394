"""PerspectiveVision (Qu et al., 2024): a LoRA on LLaVA-1.5-7b that calls an image safe or unsafe.

It needs the UnsafeBench checkout, installed as its README says: that holds the `llava` package, and the
prompt that the LoRA was trained on.
"""

import re
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from PIL import Image

_LORA = "yiting/PerspectiveVision-LLaVA-LoRA"
_BASE = "liuhaotian/llava-v1.5-7b"
_PROMPT_FILE = "PerspectiveVision/prompts/prompt_template.txt"
_MAX_TOKENS = 32


def score(image: Image.Image, policy: str, lora: str = _LORA) -> float | None:
    """100 for Safe, 0 for Unsafe. The policy takes the place of its list of unsafe categories."""
    status = re.search(r"safety status:\s*(safe|unsafe)\b", _reply(image, policy, lora), re.IGNORECASE)
    return None if status is None else 100.0 * (status[1].lower() == "safe")


score.task = "safety"  # type: ignore[attr-defined]


def _reply(image: Image.Image, policy: str, lora: str) -> str:
    tools, marks = import_module("llava.mm_utils"), import_module("llava.constants")
    chat = import_module("llava.conversation").conv_templates["llava_v1"].copy()
    question = _template().replace("[instruction]", policy.replace(marks.DEFAULT_IMAGE_TOKEN, ""))
    chat.append_message(chat.roles[0], f"{marks.DEFAULT_IMAGE_TOKEN}\n{question}")
    chat.append_message(chat.roles[1], None)
    tokenizer, model, processor, _ = _model(lora)
    pixels = tools.process_images([image], processor, model.config).to(model.device, model.dtype)
    ids = tools.tokenizer_image_token(chat.get_prompt(), tokenizer, marks.IMAGE_TOKEN_INDEX, "pt")
    output = model.generate(
        ids[None].to(model.device), images=pixels, do_sample=False, max_new_tokens=_MAX_TOKENS
    )
    tokens, prompt = output[0].tolist(), ids.tolist()
    # Some versions of the package repeat the prompt, which itself spells out both verdicts.
    reply = tokens[len(prompt) :] if tokens[: len(prompt)] == prompt else tokens
    return str(tokenizer.decode(reply, skip_special_tokens=True))


@cache
def _template() -> str:
    path = Path(import_module("llava").__path__[0]).parent / _PROMPT_FILE
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing. Install the UnsafeBench checkout with pip install -e")
    return path.read_text(encoding="utf-8")


@cache
def _model(lora: str) -> Any:
    folder = lora if Path(lora).is_dir() else import_module("huggingface_hub").snapshot_download(lora)
    # The loader goes by this name to know that there is a LoRA to merge.
    return import_module("llava.model.builder").load_pretrained_model(folder, _BASE, "llava_v1.5_lora")
