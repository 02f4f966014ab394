"""Vision-language models on llama.cpp: greedy, and with nothing carried from one frame to the next."""

import os
import time
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from edge_devices.machine import gpu_name
from edge_runner.core.errors import InputError, require_extra
from edge_runner.core.images import Pixels
from edge_runner.models.builds import Build
from edge_runner.models.heads import Floats
from edge_runner.models.prediction import Generation, Prediction, milliseconds
from edge_runner.runtimes.compute_device import ComputeDevice
from edge_runner.runtimes.vlm import (
    PROMPT_MARK,
    Prefix,
    Trace,
    Turn,
    VlmRuntime,
    check_context,
    greedy_reply,
    render_marked,
)

# A token passes hundreds of barriers. OpenMP's own 300,000 spins at each outlast a time slice, so a thread
# that shares its core with another process holds up the rest.
_SPINS_BEFORE_SLEEP = 300


def yield_busy_cores() -> None:
    """OpenMP reads this when llama.cpp is first imported. A user's own setting stands."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(_SPINS_BEFORE_SLEEP))


class LlamaRuntime(VlmRuntime):
    def __init__(self, build: Build, device: ComputeDevice) -> None:
        require_extra("gguf", "Running a GGUF build")
        yield_busy_cores()
        from edge_runner.runtimes.libmtmd import Session

        model, session = build.manifest.model, Session(build, device)
        self.model, self._session, self._device = model, session, device
        self._text = session.render_chat(str(model.prompt), session.marker, system_prompt=model.system_prompt)
        # libmtmd shows this family a tile and an overview, which at our size should be the same pixels.
        self._views_repeat: bool | None = None if model.family == "idefics3" else False

    def generate(self, frame: Pixels) -> Prediction:
        session, limit = self._session, self.model.max_tokens
        text_tokens, image_tokens, seconds = self._feed_prompt(frame)
        start = time.perf_counter()
        reply, finished = greedy_reply(session.logits(), session.extend, session.ends_reply, limit)
        generation = Generation(
            text=session.spell(reply),
            finished=finished,
            prompt_tokens=len(text_tokens) + image_tokens,
            decode_steps=len(reply) - (not finished),
        )
        seconds["decode"] = time.perf_counter() - start
        return Prediction(reply=generation, timings_ms=milliseconds(seconds))

    def trace(self, frame: Pixels, answer: Sequence[int]) -> Trace:
        text_tokens, image_tokens, _ = self._feed_prompt(frame)
        logits = [self._session.logits().copy(), *(self._session.extend(t).copy() for t in answer[:-1])]
        return Trace(text_tokens, image_tokens, np.stack(logits))

    def show(self, frame: Pixels | None) -> Prefix:
        """The state after the image is saved, and restored for each question."""
        session = self._session
        session.clear()
        text, lead = self._marked_turns[None if frame is None else session.marker]
        if frame is None:
            session.feed_text(opening := session.opening_tokens(text))
            length = len(opening)
        else:
            before, marker, text = text.partition(session.marker)
            with session.chunks(before + marker, frame) as chunks:
                length = sum(map(session.length, chunks))
                if length < self.model.context:
                    self._feed_prefix(chunks)
        turn, begin = Turn(text, lead, session.tokenize), partial(session.continue_from, session.save())
        return Prefix(length, turn, begin, session.extend, session.end_tokens, session.spell)

    def describe(self) -> dict[str, Any]:
        import llama_cpp

        return {
            "name": "llama.cpp",
            "version": f"llama-cpp-python {llama_cpp.__version__}",
            "gpu_offload": self._device.profile.gpu_offload,
            **(self._gpu_facts if self._device.profile.gpu_offload else {}),
            "threads": self._device.threads,
            "context": self.model.context,
            "decoding": "greedy, no cache",
        }

    @cached_property
    def _gpu_facts(self) -> dict[str, Any]:
        return {"gpu": gpu_name(), "projector_on_cpu": self._session.check_projector(self.model.frame_size)}

    def close(self) -> None:
        self._session.close()

    def _feed_prompt(self, frame: Pixels) -> tuple[list[int], int, dict[str, float]]:
        """Returns the text tokens, the number of image tokens, and each stage's seconds."""
        session = self._session
        text_tokens: list[int] = []
        start = time.perf_counter()
        session.clear()
        with session.chunks(self._text, frame) as chunks:
            length = sum(map(session.length, chunks))
            check_context(self.model, length)
            prepared = time.perf_counter()
            encoding = 0.0
            for chunk in chunks:
                if (tokens := session.text_tokens(chunk)) is not None:
                    session.feed_text(tokens)
                    text_tokens += tokens
                    continue
                before = time.perf_counter()
                session.encode_image(chunk)
                encoding += time.perf_counter() - before
                session.feed_image(chunk)
        prompt = time.perf_counter() - prepared - encoding
        seconds = {"preprocess": prepared - start, "image_encoding": encoding, "prompt": prompt}
        return text_tokens, length - len(text_tokens), seconds

    def _feed_prefix(self, chunks: list[Any]) -> None:
        session = self._session
        views: list[Floats] = []
        for chunk in chunks:
            if (tokens := session.text_tokens(chunk)) is not None:
                session.feed_text(tokens)
                continue
            if not (views and self._views_repeat):
                session.encode_image(chunk)
                views.append(session.image_features(chunk))
            session.feed_image(chunk)
        if self._views_repeat is None:
            self._views_repeat = len(views) == 2 and np.array_equal(views[0], views[1])

    @cached_property
    def _marked_turns(self) -> dict[str | None, tuple[str, str]]:
        """By the image's marker, which is None for a turn without an image."""
        marker = self._session.marker
        render = partial(self._session.render_chat, system_prompt=self.model.system_prompt)
        turns = {each: render_marked(partial(render, marker=each)) for each in (marker, None)}
        if PROMPT_MARK not in turns[marker][0].partition(marker)[2] or PROMPT_MARK not in turns[None][0]:
            raise InputError(
                "The chat template in the GGUF file does not put the prompt after the image, which a "
                "question needs. Convert it with edge-export from a checkpoint with its original template."
            )
        return turns
