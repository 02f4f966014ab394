"""The time of `edge-run --help` against that of importing NumPy.

python benchmarks/speed/help_against_numpy.py [--rounds 15]
"""

import argparse
import sys

from pairs import command, in_turn, seconds_of_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    in_turn(
        {
            "edge-run --help": lambda _: seconds_of_command(command("edge-run", "--help")),
            "import numpy": lambda _: seconds_of_command([sys.executable, "-c", "import numpy"]),
        },
        parser.parse_args().rounds,
        warm_up=1,
    )


if __name__ == "__main__":
    main()
