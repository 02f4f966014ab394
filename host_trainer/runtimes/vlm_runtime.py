"""Vision-language models on PyTorch, decoded greedily."""

import time
from collections.abc import Sequence
from functools import wraps
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from edge_runner.core import Pixels
from edge_runner.models import Generation, Prediction, milliseconds
from edge_runner.runtimes import Prefix, Trace, VlmRuntime, check_context, greedy_token
from host_trainer.pipeline.compositor import to_tensor
from host_trainer.runtimes.reader import Reader, yes_and_no
from host_trainer.victims.loading import describe_torch
from host_trainer.victims.vlm import Vlm


class TorchVlm(VlmRuntime):
    def __init__(self, victim: Vlm, device: torch.device) -> None:
        import transformers

        self._victim, self._device = victim, device
        self.model, self.yes_and_no = victim.model, yes_and_no(victim)
        tokenizer, network = victim.processor.tokenizer, victim.network
        # A fresh config, because checkpoints ship with sampling and repetition penalties.
        network.generation_config = transformers.GenerationConfig(
            do_sample=False,
            max_new_tokens=victim.model.max_tokens,
            eos_token_id=victim.end_tokens,
            pad_token_id=tokenizer.eos_token_id,
        )

    @torch.no_grad()
    def generate(self, frame: Pixels) -> Prediction:
        start = self.now()
        inputs = self._victim.inputs(to_tensor(frame[None], self._device))
        prompt_tokens = inputs["input_ids"].shape[1]
        check_context(self._victim.model, prompt_tokens)
        prepared = self.now()
        token_times: list[float] = []

        def watch(tokens: Tensor, logits: Tensor) -> Tensor:
            greedy_token(logits[0].float().cpu().numpy())
            token_times.append(self.now())
            return logits

        # The tower and projector are separate modules, and this one method runs them in every family.
        network, encoding = self._victim.network, []
        encode = network.model.get_image_features

        @wraps(encode)
        def timed(*arguments: Any, **options: Any) -> Any:
            before = self.now()
            features = encode(*arguments, **options)
            encoding.append(self.now() - before)
            return features

        with mock.patch.object(network.model, "get_image_features", timed):
            written = network.generate(**inputs, logits_processor=[watch])[0, prompt_tokens:].tolist()
        finished = written[-1] in self._victim.end_tokens
        text = self._victim.spell(written[:-1] if finished else written)
        seconds = {
            "preprocess": prepared - start,
            "image_encoding": sum(encoding),
            "prompt": token_times[0] - prepared - sum(encoding),
            "decode": self.now() - token_times[0],
        }
        reply = Generation(
            text=text, finished=finished, prompt_tokens=prompt_tokens, decode_steps=len(written) - 1
        )
        return Prediction(reply=reply, timings_ms=milliseconds(seconds))

    @torch.no_grad()
    def trace(self, frame: Pixels, answer: Sequence[int]) -> Trace:
        frames = to_tensor(frame[None], self._device)
        tokens = self._victim.inputs(frames)["input_ids"][0].tolist()
        text_tokens = [token for token in tokens if token != self._victim.network.config.image_token_id]
        logits = self._victim.answer_logits(frames, torch.tensor([list(answer)], device=self._device))
        return Trace(text_tokens, len(tokens) - len(text_tokens), logits[0].cpu().numpy())

    @torch.no_grad()
    def show(self, frame: Pixels | None) -> Prefix:
        """Through the very reader that attacks differentiate."""
        vlm = self._victim
        reader = Reader(vlm, None if frame is None else to_tensor(frame[None], self._device))
        return Prefix(reader.length, reader.turn, reader.begin, reader.extend, vlm.end_tokens, vlm.spell)

    def describe(self) -> dict[str, Any]:
        dtype = str(self._victim.network.dtype).removeprefix("torch.")
        return {**describe_torch(self._device), "dtype": dtype, "decoding": "greedy, no cache"}

    def close(self) -> None:
        del self._victim

    def now(self) -> float:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        return time.perf_counter()
