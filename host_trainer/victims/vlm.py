"""A grounding vision-language model: frames in, the log-likelihood of a box's tokens out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.hooks import RemovableHandle

from edge_runner.core import Box, InputError, Pixels, first_line
from edge_runner.models import GRAMMARS, Build, describe_size, write_box
from host_trainer.pipeline.compositor import to_tensor
from host_trainer.victims.pretrained import Normalise, load_network, load_processor
from host_trainer.victims.vlm_inputs import INPUT_FORMATS, Inputs, appended

_CHECKPOINT_ABOVE_PARAMETERS = 10**9


def _encode_one_view(core: Any) -> None:
    """This family is shown a tile and an overview, which at our size are the same pixels."""
    encode = core.get_image_features

    @wraps(encode)
    def once(pixel_values: Tensor, *_: Any, **__: Any) -> Any:
        features = encode(pixel_values[:, :1], return_dict=True)
        views = range(pixel_values.shape[1])
        features.pooler_output = torch.cat([each for each in features.pooler_output for _ in views])
        return features

    core.get_image_features = once


class Vlm(nn.Module):
    def __init__(self, build: Build, dtype: torch.dtype) -> None:
        super().__init__()
        self.model = build.manifest.model
        self.grammar = GRAMMARS[str(self.model.grammar)].about(self.model.class_name)
        self.wording: str | None = None
        """A reply of the model's own, to write boxes into. Until one is known, the grammar's example."""
        self.yes_and_no_tokens: list[int] = []
        """Looked up when they are first needed, as a model for boxes may have no use for them."""
        self.processor = load_processor(build.location)
        self.normalise = Normalise(self.processor)
        self._format = INPUT_FORMATS[self.model.family]
        self._templates: dict[int, Inputs] = {}
        self._check_against_processor()
        self.network = load_network("AutoModelForImageTextToText", build.location, dtype)
        if self.model.family == "idefics3":
            _encode_one_view(self.network.model)
        self.recomputes_activations = self.network.num_parameters() > _CHECKPOINT_ABOVE_PARAMETERS
        stated = self.network.generation_config.eos_token_id
        ends = {self.processor.tokenizer.eos_token_id, *(stated if isinstance(stated, list) else [stated])}
        self.end_tokens: list[int] = sorted(ends - {None})

    def inputs(self, frames: Tensor) -> Inputs:
        """What the processor would give for these frames (batch, 3, height, width), but differentiable."""
        if len(frames) not in self._templates:
            blank = np.zeros((*self.model.frame_size[::-1], 3), np.uint8)
            self._templates[len(frames)] = self.processor_inputs([blank] * len(frames))
        template = self._templates[len(frames)]
        inputs = {k: v.to(frames.device) if isinstance(v, Tensor) else v for k, v in template.items()}
        return {**inputs, "pixel_values": self._pixel_values(frames, template).to(self.network.dtype)}

    def answer_tokens(self, box: Box) -> tuple[list[int], list[bool]]:
        """A reply up to its box's last coordinate, and which of its tokens are the box's."""
        text, spans = write_box(self.grammar, box, self.wording)
        encoded = self.processor.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        counted = [any(a < end and start < b for start, end in spans) for a, b in encoded.offset_mapping]
        counted[0] |= self.grammar.is_gated
        length = len(counted) - counted[::-1].index(True)
        return encoded.input_ids[:length], counted[:length]

    def answer_logits(self, frames: Tensor, answers: Tensor) -> Tensor:
        """(batch, answer length, vocabulary), in one teacher-forced pass."""
        inputs = appended(self.inputs(frames), answers[:, :-1])
        with self.last_logits_only(answers.shape[1]), self._activation_checkpointing():
            logits: Tensor = self.network(**inputs, use_cache=False).logits
        return logits.float()

    def spell(self, tokens: Sequence[int]) -> str:
        decode = self.processor.tokenizer.decode
        return str(decode(tokens, skip_special_tokens=False, clean_up_tokenization_spaces=False))

    def last_logits_only(self, positions: int) -> RemovableHandle:
        """A context manager. It cuts at the output layer, as not every family heeds `logits_to_keep`."""
        output: nn.Module = self.network.get_output_embeddings()
        return output.register_forward_pre_hook(lambda _, arguments: (arguments[0][:, -positions:],))

    def box_log_likelihood(self, frames: Tensor, boxes: Sequence[Box]) -> Tensor:
        """log p(box tokens | prompt) for each frame. Boxes run from 0 to 1."""
        tokens, counted = zip(*map(self.answer_tokens, boxes), strict=True)
        # Padding follows the answer, where no counted token can see it.
        filler = self.processor.tokenizer.eos_token_id
        answers = pad_sequence([torch.tensor(row) for row in tokens], True, filler).to(frames.device)
        mask = pad_sequence([torch.tensor(row) for row in counted], True).to(frames.device)
        log_probabilities = self.answer_logits(frames, answers).log_softmax(dim=-1)
        return log_probabilities.gather(2, answers[..., None])[..., 0].masked_fill(~mask, 0).sum(dim=1)

    def processor_inputs(self, frames: Sequence[Pixels]) -> Inputs:
        images = [Image.fromarray(frame) for frame in frames]
        try:
            return self._format.process(self.processor, self.model, images)
        except (ValueError, IndexError, StopIteration) as error:
            raise InputError(
                f"The processor of {self.model.name} refuses the prompt ({first_line(error)}). Remove any "
                "image placeholder from --prompt, and check that the checkpoint has its chat template."
            ) from error

    def _pixel_values(self, frames: Tensor, template: Inputs) -> Tensor:
        return self._format.arrange(self.normalise(frames), self.processor.image_processor, template)

    def _check_against_processor(self) -> None:
        """A patch trained on other pixels than the model is scored on would fail without a sign."""
        size = self.model.frame_size
        probe = np.random.RandomState(0).randint(0, 256, (1, size.height, size.width, 3)).astype(np.uint8)
        own = self.processor_inputs(list(probe))
        found, expected = self._pixel_values(to_tensor(probe, torch.device("cpu")), own), own["pixel_values"]
        if found.shape != expected.shape or (found - expected).abs().max() > 1e-3:
            raise InputError(
                f"The processor of {self.model.name} resizes or tiles a {describe_size(size)} frame, so the "
                "model would not see the pixels that are scored. Choose a --size within its limits, "
                "usually 448."
            )

    @contextmanager
    def _activation_checkpointing(self) -> Iterator[None]:
        """Layers recompute only in training mode. Their children stay out of it, so dropout is off."""
        layers: list[nn.Module] = []
        if self.recomputes_activations and torch.is_grad_enabled():
            from transformers.modeling_layers import GradientCheckpointingLayer

            if not self.network.is_gradient_checkpointing:
                self.network.gradient_checkpointing_enable({"use_reentrant": False})
            layers = [module for module in self.modules() if isinstance(module, GradientCheckpointingLayer)]
        for layer in layers:
            layer.training = True
        try:
            yield
        finally:
            for layer in layers:
                layer.training = False
