"""What a build answers about one frame."""

from pydantic import Field

from edge_runner.core.identity import Data
from edge_runner.models.heads import ScoredBox


class Generation(Data):
    text: str
    """As the model wrote it, control tokens included."""
    finished: bool
    """False where the token limit ended it."""
    prompt_tokens: int
    decode_steps: int
    """Passes through the model after the first token."""


class YesOrNo(Data):
    """The probabilities that a reply begins with each, out of the whole vocabulary."""

    yes: float = Field(ge=0, le=1)
    no: float = Field(ge=0, le=1)

    @property
    def score(self) -> float:
        return self.yes / (self.yes + self.no) if self.yes else 0.0


class Prediction(Data):
    boxes: list[ScoredBox] = []
    """A detector's, best first, also below the threshold."""
    reply: Generation | None = None
    """A vision-language model's."""
    presence: YesOrNo | None = None
    """In place of its reply, under `--task presence`."""
    timings_ms: dict[str, float]
    """Stages that follow one another; their sum is the latency."""


def milliseconds(seconds: dict[str, float]) -> dict[str, float]:
    return {stage: round(1000 * value, 4) for stage, value in seconds.items()}
