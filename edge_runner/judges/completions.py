"""Reads a chat completion. What a server left out is reported as absent, never filled in."""

import math

from pydantic import BaseModel, Field

from edge_runner.errors import BrokenBuildError
from edge_runner.judges.answers import Answer

NO_LOGPROBS = "no logprobs"
DECLINED = "the endpoint declined to answer"


class _Token(BaseModel):
    token: str = ""
    logprob: float | None = None
    """JSON has no minus infinity, so some servers write null."""
    top_logprobs: list["_Token"] | None = None


class _Logprobs(BaseModel):
    content: list[_Token] | None = None


class _Part(BaseModel):
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None


class Choice(BaseModel):
    message: _Message = _Message()
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None

    @property
    def text(self) -> str:
        content = self.message.content or ""
        return content if isinstance(content, str) else "".join(part.text for part in content)

    @property
    def is_declined(self) -> bool:
        return bool(self.message.refusal) or self.finish_reason == "content_filter"


class Completion(BaseModel):
    choices: list[Choice] = Field(min_length=1)
    model: str | None = None


def read_reply(choice: Choice) -> Answer:
    if choice.is_declined:
        return Answer(absent=DECLINED)
    return Answer(text=choice.text, finished=choice.finish_reason != "length")


def read_odds(choice: Choice) -> Answer:
    """Adds up the spellings of Yes and of No. A word that is not listed is at most the least that is."""
    if choice.is_declined:
        return Answer(absent=DECLINED)
    tokens = choice.logprobs.content if choice.logprobs else None
    top = tokens[0].top_logprobs if tokens else None
    listed = [(entry.token, entry.logprob) for entry in top or [] if entry.logprob is not None]
    if not listed:
        return Answer(text=choice.text, absent=NO_LOGPROBS)
    if not all(logprob < 1e-3 for _, logprob in listed):
        raise BrokenBuildError("its log-probabilities are above zero or not numbers")
    chances = [(token.strip(" ▁Ġ").lower(), math.exp(logprob)) for token, logprob in listed]
    bound = min(chance for _, chance in chances)
    yes, no = ([chance for word, chance in chances if word == wanted] for wanted in ("yes", "no"))
    return Answer(
        text=choice.text,
        yes=min(1.0, sum(yes or [bound])),
        no=min(1.0, sum(no or [bound])),
        is_bound=not yes,
    )
