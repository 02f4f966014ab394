"""A PyTorch judge with one image before it. Differentiable, and the vision tower runs once."""

import copy
from contextlib import AbstractContextManager
from dataclasses import dataclass
from inspect import signature
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional

from edge_runner.core import InputError, Size
from edge_runner.models import Floats
from host_trainer.runtimes.chat_turns import image_turn, text_turn
from host_trainer.victims.vlm import Vlm
from host_trainer.victims.vlm_inputs import Inputs, appended

# In the first, image tokens attend to the prompt. The others' recurrent state is updated in place.
_REREADING_FAMILIES = ("paligemma", "lfm2_vl", "minicpmv4_6")


@dataclass(frozen=True)
class Pass:
    logits: Tensor
    """(positions asked for, vocabulary)"""
    states: tuple[Tensor, ...]
    """Of the first of those positions, at the embeddings and after each layer. The last is normalised."""
    cache: Any

    def state(self, layer: int) -> Tensor:
        if not -len(self.states) <= layer < len(self.states):
            raise InputError(
                f"The model has no layer {layer}. Choose from 1 to {len(self.states) - 1}, or -1."
            )
        return self.states[layer]


def yes_and_no(vlm: Vlm) -> tuple[str, str]:
    """PaliGemma is no chat model, and answers in lower case."""
    return ("yes", "no") if vlm.model.family == "paligemma" else ("Yes", "No")


def yes_logits(vlm: Vlm, frames: Tensor) -> Tensor:
    """For each frame, the logit of Yes among Yes and No, as the first word of a reply to its prompt."""
    if not vlm.yes_and_no_tokens:
        vlm.yes_and_no_tokens = image_turn(vlm, frames[:1].detach())[1].first_tokens(yes_and_no(vlm))
    yes, no = vlm.yes_and_no_tokens
    logits = vlm.answer_logits(frames, torch.full((len(frames), 1), yes, device=frames.device))[:, 0]
    return logits[:, yes] - logits[:, no]


def to_frame(image: Tensor, size: Size) -> Tensor:
    """The differentiable twin of the runner's stretch, for (batch, 3, height, width)."""
    shape = (size.height, size.width)
    if image.shape[-2:] == shape:
        return image
    return functional.interpolate(image, shape, mode="bilinear", antialias=True)


class Reader:
    def __init__(self, vlm: Vlm, frame: Tensor | None) -> None:
        """`frame` is (1, 3, height, width) from 0 to 1, or None for prompts without an image."""
        self._vlm, self._network = vlm, vlm.network
        self._opening, self.turn = text_turn(vlm) if frame is None else image_turn(vlm, frame)
        self.length: int = self._opening["input_ids"].shape[1]
        # transformers renamed this argument.
        parameters = signature(self._network.forward).parameters
        self._cache_name = "cache" if "cache" in parameters else "past_key_values"
        self._features: Any = None
        self._shared: Any = None
        if hasattr(self._network.model, "rope_deltas"):
            self._network.model.rope_deltas = None
        if frame is not None and vlm.model.family not in _REREADING_FAMILIES:
            self._shared = self._run(self._opening, 1, True).cache

    def log_likelihoods(self, prompt: str, reply: list[int]) -> Tensor:
        """Of each token of a reply, by teacher forcing."""
        logits = self.read(self.turn.prompt_tokens(prompt), reply[:-1]).logits
        return logits.log_softmax(dim=-1)[range(len(reply)), reply]

    def hidden_state(self, prompt: str, layer: int) -> Tensor:
        """At the prompt's last token."""
        return self.read(self.turn.prompt_tokens(prompt), []).state(layer)

    @torch.no_grad()
    def begin(self, prompt: list[int]) -> Floats:
        """The logits of a reply's first token. `extend` feeds one, and gives those of the next."""
        self._last = self.read(prompt, [], keeps_cache=True)
        return self._last.logits[-1].cpu().numpy()

    @torch.no_grad()
    def extend(self, token: int) -> Floats:
        ids = self._opening["input_ids"].new_tensor([[token]])
        self._last = self._run({"input_ids": ids, self._cache_name: self._last.cache}, 1, True)
        return self._last.logits[-1].cpu().numpy()

    def read(self, prompt: list[int], reply: list[int], keeps_cache: bool = False) -> Pass:
        """Predicts each token of `reply` and one more."""
        ids = self._opening["input_ids"].new_tensor([prompt + reply])
        if self._shared is not None:
            # Appending makes new tensors, so a copy of the layers' references is a copy of the cache.
            cache = copy.copy(self._shared)
            cache.layers = [copy.copy(layer) for layer in cache.layers]
            return self._run({"input_ids": ids, self._cache_name: cache}, len(reply) + 1, True)
        return self._run(appended(self._opening, ids, len(prompt)), len(reply) + 1, keeps_cache)

    def _run(self, inputs: Inputs, positions: int, keeps_cache: bool) -> Pass:
        with self._vlm.last_logits_only(positions), self._encoding_once():
            output = self._network(**inputs, use_cache=keeps_cache, output_hidden_states=True)
        states = tuple(state[0, -positions].float() for state in output.hidden_states)
        return Pass(output.logits[0].float(), states, output.get(self._cache_name))

    def _encoding_once(self) -> AbstractContextManager[Any]:
        core = self._network.model
        encode = core.get_image_features

        def remembered(*arguments: Any, **options: Any) -> Any:
            if self._features is None:
                self._features = encode(*arguments, **options)
            return self._features

        return mock.patch.object(core, "get_image_features", remembered)
