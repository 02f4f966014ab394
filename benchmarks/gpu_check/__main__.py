"""Trains, times and measures on a GPU, compares with the CPU, and writes one result file."""

import argparse
import json
import os
import signal
import sys
import tempfile
from dataclasses import asdict
from datetime import datetime, timezone
from pathlib import Path

from gpu_check import kit
from gpu_check.project import SOURCE_FOLDERS, write_entry_points
from gpu_check.running import Check
from gpu_check.settings import PARTS, Settings

_DEFAULT_SECONDS = 560
# Of the time for all parts.
_SHARE_OF_ONE_PART = 1 / 3


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is a rehearsal")
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--kit", type=Path, default=kit.KIT, help="what `make gpu-kit` packed")
    parser.add_argument("--model", type=Path, help="a YOLO file in ONNX, instead of the kit's")
    parser.add_argument("--data", type=Path, help="a dataset, instead of the kit's")
    parser.add_argument(
        "--parts", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help=" ".join(PARTS)
    )
    parser.add_argument("--seconds", type=float, default=_DEFAULT_SECONDS, help="for all parts together")
    parser.add_argument("--passes", type=int, default=1000, help="of training")
    parser.add_argument("--images", type=int, default=100, help="to measure on")
    parser.add_argument("--rounds", type=int, default=10, help="of each timing")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 8, 32], help="to time")
    options = parser.parse_args(arguments)
    options.model = options.model or options.kit / kit.MODEL
    options.data = options.data or options.kit / kit.DATA
    for path in (options.model, options.data):
        if not path.exists():
            parser.error(
                f"{path} is missing. Run `make gpu-kit` where there is a network and bring {kit.KIT.name} "
                "along, or give --model and --data."
            )
    return options


def _environment(options: argparse.Namespace, work: Path) -> dict[str, str]:
    path = [*SOURCE_FOLDERS, work / "site", *filter(None, [os.environ.get("PYTHONPATH")])]
    hub = options.kit.resolve() / kit.HUB
    return {
        **os.environ,
        **({"HF_HUB_CACHE": str(hub)} if hub.is_dir() else {}),
        "PYTHONPATH": os.pathsep.join(map(str, path)),
        "PYTHONUNBUFFERED": "1",
        "EDGEPATCH_HOME": str(work / "store"),
        "HF_HUB_OFFLINE": "1",
    }


def _unpack_wheels(check: Check, wheels: Path, site: Path, most_seconds: float) -> None:
    """Into a temporary folder: the machine's own Python stays as it is."""
    for file, pip_options in kit.REQUIREMENTS.items():
        line = [sys.executable, "-m", "pip", "install", "--no-index", "--no-compile", "--no-cache-dir"]
        line += ["--find-links", str(wheels), "--target", str(site), "--requirement", str(wheels / file)]
        check.run(f"wheels-{Path(file).stem}", [*line, *pip_options], most_seconds)


def main(arguments: list[str] | None = None) -> int:
    options = _parse(arguments)
    most_seconds = options.seconds * _SHARE_OF_ONE_PART
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        work = Path(scratch)
        sizes = options.passes, options.images, options.rounds, options.batch_sizes
        paths = str(options.model.resolve()), str(options.data.resolve()), scratch
        settings = asdict(Settings(options.device, *paths, *sizes))
        header = {
            "started": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            "rehearsal": options.device == "cpu",
            "settings": {key: value for key, value in settings.items() if key != "work"},
        }
        check = Check(options.out, options.seconds, _environment(options, work), header)
        write_entry_points(work / "site")
        if (options.kit / kit.WHEELS).is_dir():
            _unpack_wheels(check, options.kit / kit.WHEELS, work / "site", most_seconds)
        for name in (name for name in PARTS if name in options.parts):
            findings = work / f"{name}.json"
            line = [sys.executable, "-m", "gpu_check.parts", name, json.dumps(settings), str(findings)]
            check.run(name, line, most_seconds, findings)
    has_passed = check.finish()
    print(f"Results: {options.out}")
    return 0 if has_passed else 1


if __name__ == "__main__":
    # As an exception, it also ends the running part and removes the temporary folder.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
