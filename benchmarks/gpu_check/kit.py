"""Packs what `make gpu-check` needs on a machine without a network: wheels, a detector and images."""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from gpu_check.project import CHECKOUT, read_project

KIT = CHECKOUT / ".gpu-kit"
MODEL, DATA, WHEELS, HUB = "model.onnx", "coco", "wheels", "hub"
REQUIREMENTS = {"with-dependencies.txt": [], "alone.txt": ["--no-deps"]}
"""Files among the wheels, and pip's options for each."""

_MIB = 2**20
_FEWEST_IMAGES = 20
_COME_WITH_PYTORCH_OR_ONNX_RUNTIME = ("numpy", "onnxruntime", "pillow")
# What these need in turn is PyTorch, or too large to bring.
_ALONE = ("onnx2torch", "ultralytics", "adversarial-robustness-toolbox")
_FOR_TESTS_AND_ART = ("hypothesis", "pytest", "six")
# pip fits compiled wheels to another Python, but not environment markers.
_FOR_PYTHON_310 = ["exceptiongroup", "tomli"]
_TWINS_TOKENIZER = "models--HuggingFaceTB--SmolVLM-256M-Instruct"


def download_wheels(folder: Path, pythons: list[str], architecture: str) -> None:
    project = read_project()
    optional = {each for extra in project["optional-dependencies"].values() for each in extra}
    runners = [
        each for each in project["dependencies"] if _name(each) not in _COME_WITH_PYTORCH_OR_ONNX_RUNTIME
    ]
    lists = [*runners, *_FOR_TESTS_AND_ART], sorted(each for each in optional if _name(each) in _ALONE)
    tags = ("manylinux2014", "manylinux_2_17", "manylinux_2_28")
    folder.mkdir()
    for (file, options), requirements in zip(REQUIREMENTS.items(), lists, strict=True):
        (folder / file).write_text("\n".join(requirements))
        for python in pythons:
            line = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", *options]
            line += ["--python-version", python, *(f"--platform={tag}_{architecture}" for tag in tags)]
            line += ["--dest", str(folder), "--requirement", str(folder / file)]
            if subprocess.run([*line, *(_FOR_PYTHON_310 if python == "3.10" else [])]).returncode:
                raise SystemExit(f"pip cannot download wheels for Python {python}. Its reason is above.")


def copy_images(coco: Path, folder: Path, room_bytes: int) -> int:
    """As many as fit, in the order of their names and byte for byte, with their labels."""
    labels = sorted(coco.glob("annotations/instances_*.json"))
    if len(labels) != 1:
        raise SystemExit(f"{coco} must have one annotations/instances_*.json. Give a COCO folder as --data.")
    document = json.loads(labels[0].read_bytes())
    files = {path.name: path for path in coco.glob("*/*")}
    room_bytes -= labels[0].stat().st_size
    kept = []
    for image in sorted(document["images"], key=lambda image: image["file_name"]):
        if path := files.get(image["file_name"]):
            room_bytes -= path.stat().st_size
            if room_bytes < 0:
                break
            _copy(path, folder / path.relative_to(coco))
            kept.append(image)
    if len(kept) < _FEWEST_IMAGES:
        raise SystemExit(f"Only {len(kept)} images of {coco} fit. Give a smaller --model, or raise --mib.")
    ids = {image["id"] for image in kept}
    document |= {"images": kept, "annotations": [a for a in document["annotations"] if a["image_id"] in ids]}
    (folder / "annotations").mkdir(exist_ok=True)
    (folder / "annotations" / labels[0].name).write_text(json.dumps(document, separators=(",", ":")))
    return len(kept)


def copy_tokenizer(cache: Path, folder: Path) -> None:
    """The tests' tiny VLMs borrow it. Without it they skip."""
    for pattern in ("refs/main", "snapshots/*/tokenizer*.json", "snapshots/*/config.json"):
        for path in (cache / _TWINS_TOKENIZER).glob(pattern):
            _copy(path, folder / path.relative_to(cache))


def _copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)


def _name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0]


def _bytes_of(paths: list[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.is_file())


def _bytes_of_checkout() -> int:
    line = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(line, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True, check=True).stdout
    return _bytes_of([CHECKOUT / name for name in names.split("\0")])


def main() -> None:
    shared, here = CHECKOUT.parent / "shared", "{}.{}".format(*sys.version_info)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=shared / "models/yolov5n-320.onnx")
    parser.add_argument("--data", type=Path, default=shared / "data/coco")
    parser.add_argument("--python", nargs="+", default=sorted({here, "3.12"}), help="of the GPU's machine")
    parser.add_argument("--architecture", default="x86_64", help="of the GPU's machine")
    parser.add_argument("--mib", type=int, default=60, help="for the kit and the checkout together")
    parser.add_argument("--hub-cache", type=Path, default=Path.home() / ".cache/huggingface/hub")
    options = parser.parse_args()
    if not options.model.is_file() or not options.data.is_dir():
        raise SystemExit(
            f"{options.model} or {options.data} is missing. Give a YOLO file and a COCO folder: "
            'make gpu-kit ARGS="--model FILE.onnx --data FOLDER"'
        )
    checkout_bytes = _bytes_of_checkout()
    with tempfile.TemporaryDirectory() as scratch:
        kit = Path(scratch, "kit")
        _copy(options.model, kit / MODEL)
        download_wheels(kit / WHEELS, options.python, options.architecture)
        copy_tokenizer(options.hub_cache, kit / HUB)
        room_bytes = options.mib * _MIB - checkout_bytes - _bytes_of([*kit.rglob("*")])
        images = copy_images(options.data, kit / DATA, room_bytes)
        shutil.rmtree(KIT, ignore_errors=True)
        shutil.move(kit, KIT)
    total = (checkout_bytes + _bytes_of([*KIT.rglob("*")])) / _MIB
    print(f"{KIT} has {images} images, and wheels for Python {', '.join(options.python)}.")
    print(f"With the checkout it takes {total:.1f} MiB. Copy both over, and run `make gpu-check` there.")


if __name__ == "__main__":
    main()
