"""llama.cpp's decoding while another process keeps one core busy, against an idle machine.

python benchmarks/speed/llama_under_load.py BUILD [--spin-count 300000]

BUILD is a GGUF build's folder. Each --spin-count is measured beside EdgePatch's default; 300000 is OpenMP's
own. With N cores, slowing in proportion leaves (N - 1) / N of the speed. It varies with where the system
puts the threads, so the rounds are pooled by their time.
"""

import argparse
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from pairs import seconds_of

from edge_runner.loading.sources import resolve_source
from edge_runner.models.answers import Query
from edge_runner.runtimes.compute_device import resolve_device
from edge_runner.runtimes.isolated import IsolatedRuntime

_PROMPT = "Tell a long story about a robot."


@contextmanager
def one_core_busy() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def tokens_per_second(runtime: IsolatedRuntime, tokens: int) -> float:
    """The time of the prompt, which a reply of one token takes too, is left out."""

    def reply(length: int) -> None:
        (answer,) = runtime.answer(
            None, [Query(prompt=_PROMPT, wants="reply", max_tokens=length, sees_image=False)]
        )
        if answer.finished:
            sys.exit(f"The reply ended before {length} tokens. Lower --tokens.")

    return tokens / (seconds_of(lambda: reply(tokens + 1)) - seconds_of(lambda: reply(1)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("build", type=Path)
    parser.add_argument("--spin-count", action="append", default=[])
    parser.add_argument("--tokens", type=int, default=24)
    parser.add_argument("--rounds", type=int, default=8)
    options = parser.parse_args()
    build = resolve_source(options.build).as_given
    assert build
    for count in (None, *options.spin_count):
        setting = {"GOMP_SPINCOUNT": count} if count else {}
        with mock.patch.dict(os.environ, setting), IsolatedRuntime(build, resolve_device("cpu")) as runtime:
            tokens_per_second(runtime, 2)
            idle, loaded = [], []
            for _ in range(options.rounds):
                idle.append(tokens_per_second(runtime, options.tokens))
                with one_core_busy():
                    loaded.append(tokens_per_second(runtime, options.tokens))
        alone, beside = map(statistics.harmonic_mean, (idle, loaded))
        print(
            f"{count or 'default'}: {alone:.1f} tokens/s idle; {beside:.1f} under load, and at worst "
            f"{min(loaded):.1f}; ratio {beside / alone:.2f}"
        )


if __name__ == "__main__":
    main()
