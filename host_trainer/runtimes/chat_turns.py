"""Splits a PyTorch model's prompt into the part with the image and the part with a question."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from edge_runner.core import InputError
from edge_runner.runtimes import PROMPT_MARK, Turn, render_marked
from host_trainer.victims.vlm import Vlm
from host_trainer.victims.vlm_inputs import PER_TOKEN, Inputs, render_chat


def image_turn(vlm: Vlm, frames: Tensor) -> tuple[Inputs, Turn]:
    """The inputs up to the image's last token, for a batch of one, and the turn that follows."""
    tokenizer = vlm.processor.tokenizer
    placeholder = tokenizer.convert_ids_to_tokens(vlm.network.config.image_token_id)
    text, lead = _rendered(vlm, with_image=True)
    rest = tokenizer.bos_token + text if vlm.model.family == "paligemma" else text.rpartition(placeholder)[2]
    turn = _turn(tokenizer, rest, lead, placeholder)
    inputs = vlm.inputs(frames)
    tail = turn.tokenize(rest.replace(PROMPT_MARK, str(vlm.model.prompt)), True)
    if PROMPT_MARK not in rest or inputs["input_ids"][0, -len(tail) :].tolist() != tail:
        raise InputError(
            f"The chat template of {vlm.model.name} does not put the prompt after the image as plain text, "
            "which a question needs. Save the checkpoint with its original template."
        )
    cut = {key: inputs[key][:, : -len(tail)] for key in inputs.keys() & {"input_ids", *PER_TOKEN}}
    return {**inputs, **cut}, turn


def text_turn(vlm: Vlm) -> tuple[Inputs, Turn]:
    """Likewise, for a prompt without an image."""
    tokenizer = vlm.processor.tokenizer
    text, lead = _rendered(vlm, with_image=False)
    bos = tokenizer.bos_token
    adds_bos = vlm.model.family == "paligemma" or tokenizer.encode("a")[0] == tokenizer.bos_token_id
    opening = bos if bos and adds_bos and not text.startswith(bos) else ""
    nothing = torch.zeros((1, 0), dtype=torch.long, device=vlm.network.device)
    keys = ["input_ids", *(["token_type_ids"] if vlm.model.family == "paligemma" else [])]
    return dict.fromkeys(keys, nothing), _turn(tokenizer, opening + text, lead, "")


def _rendered(vlm: Vlm, with_image: bool) -> tuple[str, str]:
    if vlm.model.family == "paligemma":
        return f"{PROMPT_MARK}\n", ""
    return render_marked(partial(render_chat, vlm.processor, with_image=with_image))


def _turn(tokenizer: Any, template: str, lead: str, preceding: str) -> Turn:
    def tokenize(text: str, with_control_tokens: bool) -> list[int]:
        if not with_control_tokens:
            return list(tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))
        # Some tokenizers put a space ahead of a text, but not ahead of what follows a control token.
        context = preceding if text.startswith(template.partition(PROMPT_MARK)[0]) else ""
        return list(tokenizer.encode(context + text, add_special_tokens=False))[bool(context) :]

    return Turn(template, lead, tokenize)
