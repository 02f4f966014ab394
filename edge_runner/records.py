"""One record is one image under one condition. Every table is computed from records."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from edge_runner.errors import InputError
from edge_runner.geometry import Box
from edge_runner.heads import ScoredBox
from edge_runner.protocol import Condition
from edge_runner.stored import Data, Stored, parse_stored

RecordKey = tuple[str, str, str, Condition, str | None, str | None]


class Generation(Data):
    text: str
    """As the model wrote it, control tokens included."""
    finished: bool
    """False where the token limit ended it."""
    prompt_tokens: int
    decode_steps: int
    """Passes through the model after the first token."""


class Prediction(Data):
    boxes: list[ScoredBox] = []
    """A detector's, best first, also below the threshold."""
    reply: Generation | None = None
    """A vision-language model's."""
    timings_ms: dict[str, float]
    """Stages that follow one another; their sum is the latency."""


class Record(Stored):
    run: str
    """The fingerprint of all inputs of the run."""
    build: str
    dataset: str
    image: str
    group: str | None = None
    condition: Condition
    patch: str | None = None
    defence: str | None = None
    truth: Box
    footprint: Box
    window: Box | None = None
    """The part of the frame that a defence showed the model, whose answer is kept as it gave it."""
    prediction: Prediction

    @property
    def key(self) -> RecordKey:
        return (self.build, self.dataset, self.image, self.condition, self.patch, self.defence)


def read_records(path: Path, run: str) -> Iterator[Record]:
    for record, _ in _whole_records(path, run):
        yield record


def drop_torn_tail(path: Path, run: str) -> set[RecordKey]:
    """Make an interrupted log fit to append to, and say which records it holds."""
    done = set()
    whole_bytes = 0
    for record, end in _whole_records(path, run):
        done.add(record.key)
        whole_bytes = end
    with path.open("ab") as file:
        file.truncate(whole_bytes)
    return done


def append_record(file: BinaryIO, record: Record) -> None:
    file.write(record.model_dump_json(exclude_none=True).encode() + b"\n")
    file.flush()


def _whole_records(path: Path, run: str) -> Iterator[tuple[Record, int]]:
    """Each record, with the offset of its end. Only the last line may be damaged."""
    if not path.exists():
        return
    cure = "Delete that line to measure it again, or start afresh with --overwrite."
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            if not line.strip():
                continue
            try:
                record = parse_stored(Record, line, f"{path}, line {number},", cure)
            except InputError:
                if file.read(4096).strip():
                    raise
                return
            if record.run != run:
                raise InputError(f"{path}, line {number}, belongs to a run with other inputs. {cure}")
            if line.endswith(b"\n"):
                yield record, file.tell()
