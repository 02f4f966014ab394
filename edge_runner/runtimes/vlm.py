"""What the runtimes of vision-language models have in common."""

import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edge_runner.core.errors import BrokenBuildError, InputError
from edge_runner.core.images import Pixels
from edge_runner.models.answers import Answer, Query
from edge_runner.models.catalogue import Model
from edge_runner.models.heads import Floats
from edge_runner.models.prediction import Prediction, YesOrNo, milliseconds
from edge_runner.runtimes.base import Runtime

# Stand-ins that show where a chat template puts the prompt and the reply.
PROMPT_MARK = "EDGEPATCHPROMPT"
_REPLY_MARK = "EDGEPATCHREPLY"


@dataclass(frozen=True)
class Trace:
    """What a runtime computed for a given answer, so that two runtimes can be compared."""

    text_tokens: list[int]
    image_tokens: int
    logits: Floats
    """(answer tokens, vocabulary): the prediction of each token of the answer."""


@dataclass(frozen=True)
class Turn:
    """A chat template, from the image (or the start, without one) to where the reply begins."""

    template: str
    """Holds `PROMPT_MARK`."""
    reply_lead: str
    """What the template writes between that and a reply: a space, for some."""
    tokenize: Callable[[str, bool], list[int]]
    """Takes a text, and whether control tokens in it count as such."""

    def prompt_tokens(self, prompt: str) -> list[int]:
        before, _, after = self.template.partition(PROMPT_MARK)
        as_text = self.tokenize(prompt, False)
        if as_text == self.tokenize(prompt, True):
            return self.tokenize(before + prompt + after, True)
        # A caption that spells a control token must not end the turn or add an image.
        return [*self.tokenize(before, True), *as_text, *self.tokenize(after, True)]

    def reply_tokens(self, reply: str) -> list[int]:
        after = self.template.partition(PROMPT_MARK)[2]
        opening, whole = self.tokenize(after, False), self.tokenize(after + self.reply_lead + reply, False)
        if whole[: len(opening)] == opening:
            return whole[len(opening) :]
        return self.tokenize(self.reply_lead + reply, False)

    def first_tokens(self, replies: Sequence[str]) -> list[int]:
        return [self.reply_tokens(reply)[0] for reply in replies]


@dataclass(frozen=True)
class Prefix:
    """A model that has taken in all that precedes the prompt."""

    length: int
    turn: Turn
    begin: Callable[[list[int]], Floats]
    """Goes back to the prefix's end and feeds a prompt. Returns the next token's logits."""
    extend: Callable[[int], Floats]
    """Feeds one more token."""
    end_tokens: Sequence[int]
    spell: Callable[[Sequence[int]], str]


class VlmRuntime(Runtime):
    warm_up_frames = 1
    yes_and_no = ("Yes", "No")
    model: Model

    @abstractmethod
    def generate(self, frame: Pixels) -> Prediction:
        """A greedy reply to the model's prompt."""

    @abstractmethod
    def trace(self, frame: Pixels, answer: Sequence[int]) -> Trace: ...

    @abstractmethod
    def show(self, frame: Pixels | None) -> Prefix: ...

    def now(self) -> float:
        """Once all work that was handed to a GPU is done."""
        return time.perf_counter()

    def predict(self, frame: Pixels) -> Prediction:
        if not self.model.is_presence:
            return self.generate(frame)
        start = self.now()
        prefix = self.show(frame)
        shown = self.now()
        answer = self._answer(prefix, Query(prompt=str(self.model.prompt)))
        assert answer.yes is not None
        assert answer.no is not None
        seconds = {"image": shown - start, "question": self.now() - shown}
        return Prediction(presence=YesOrNo(yes=answer.yes, no=answer.no), timings_ms=milliseconds(seconds))

    def answer(self, frame: Pixels | None, queries: Sequence[Query]) -> list[Answer]:
        """As a judge: the frame is encoded once, and no query sees another."""
        answers: dict[Query, Answer] = {}
        for sees_image in (True, False):
            if asked := [query for query in dict.fromkeys(queries) if query.sees_image == sees_image]:
                assert frame is not None or not sees_image
                prefix = self.show(frame if sees_image else None)
                answers |= {query: self._answer(prefix, query) for query in asked}
        return [answers[query] for query in queries]

    def _answer(self, prefix: Prefix, query: Query) -> Answer:
        tokens = prefix.turn.prompt_tokens(query.prompt)
        if (needed := prefix.length + len(tokens) + query.max_tokens) > self.model.context:
            raise InputError(
                f"A context of {self.model.context} tokens is too small: image, prompt and reply take "
                f"{needed}. Pass --context {needed} or more, or shorten the prompt or the policy."
            )
        logits = prefix.begin(tokens)
        if query.wants == "reply":
            ends = prefix.end_tokens.__contains__
            reply, finished = greedy_reply(logits, prefix.extend, ends, query.max_tokens)
            return Answer(text=prefix.spell(reply), finished=finished)
        yes, no = prefix.turn.first_tokens(self.yes_and_no)
        probabilities = _softmax(logits)
        end = None
        if query.wants == "odds and end":
            end = min(1.0, float(_softmax(prefix.extend(yes))[list(prefix.end_tokens)].sum()))
        return Answer(yes=float(probabilities[yes]), no=float(probabilities[no]), end_after_yes=end)


def render_marked(render: Callable[..., str]) -> tuple[str, str]:
    """A turn with `PROMPT_MARK` as its prompt, and its `reply_lead`. `render` takes a prompt and `reply`."""
    asked, answered = render(PROMPT_MARK), render(PROMPT_MARK, reply=_REPLY_MARK)
    lead = answered.partition(_REPLY_MARK)[0].removeprefix(asked)
    return asked, "" if lead.strip() else lead


def check_context(model: Model, prompt_tokens: int) -> None:
    needed = prompt_tokens + model.max_tokens
    if needed > model.context:
        raise InputError(
            f"A context of {model.context} tokens is too small: image and prompt take {prompt_tokens}, and "
            f"the reply up to {model.max_tokens}. Pass --context {needed} or more, or a lower --max-tokens."
        )


def greedy_token(logits: Floats) -> int:
    token = int(logits.argmax())
    # argmax picks a NaN if there is one, and the reply would be read as malformed.
    if not np.isfinite(logits[token]):
        raise BrokenBuildError("its logits are not finite (NaN or infinity)")
    return token


def greedy_reply(
    logits: Floats, extend: Callable[[int], Floats], ends: Callable[[int], bool], max_tokens: int
) -> tuple[list[int], bool]:
    """The tokens, and whether the model ended them itself. `extend` feeds one and gives the next logits."""
    reply: list[int] = []
    while not ends(token := greedy_token(logits)):
        reply.append(token)
        if len(reply) == max_tokens:
            return reply, False
        logits = extend(token)
    return reply, True


def _softmax(logits: Floats) -> Floats:
    weights = np.exp(logits.astype(np.float64) - logits[greedy_token(logits)])
    probabilities: Floats = weights / weights.sum()
    return probabilities
