"""What pip would install on machines other than this one."""

import json
import subprocess
import sys

import pytest
from packaging.markers import default_environment
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from edge_runner.core.toml_files import tomllib
from tests.support.nvidia_libraries import pip
from tests.support.shared import CHECKOUT

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
WORKSTATION = {"sys_platform": "linux", "platform_system": "Linux", "platform_release": "6.8.0-generic"}
JETPACK_6 = WORKSTATION | {
    "platform_machine": "aarch64",
    "platform_release": "5.15.148-tegra",
    "python_version": "3.10",
    "python_full_version": "3.10.12",
}
# Ubuntu 22.04 has glibc 2.35.
PLATFORMS = ["manylinux2014_aarch64", *(f"manylinux_2_{minor}_aarch64" for minor in range(17, 36))]


def applying(lines, machine):
    environment = {**default_environment(), **machine, "extra": ""}
    needed = (
        item for item in map(Requirement, lines) if not item.marker or item.marker.evaluate(environment)
    )
    return {(canonicalize_name(item.name), str(item.specifier)) for item in needed}


@pytest.mark.slow
def test_the_runners_dependencies_have_wheels_for_jetpack_6(tmp_path):
    pip("index", "versions", "defusedxml")  # Skips where there is no index.
    command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--dry-run",
        "--report=-",
        "--target",
        tmp_path,
    ]
    command += ["--only-binary=:all:", "--python-version=3.10", *(f"--platform={name}" for name in PLATFORMS)]
    wanted = applying(
        [
            *PROJECT["dependencies"],
            *PROJECT["optional-dependencies"]["video"],
            "numpy==1.21.*",
            "cuda-python==12.6.*",
        ],
        JETPACK_6,
    )
    found = set()
    # pip reads markers as this machine would, so what only the board needs takes another round.
    while not {name for name, _ in wanted} <= found:
        done = subprocess.run([*command, *map("".join, wanted)], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        packages = [item["metadata"] for item in json.loads(done.stdout)["install"]]
        found = {canonicalize_name(package["name"]) for package in packages}
        wanted |= applying([line for item in packages for line in item.get("requires_dist", [])], JETPACK_6)
    assert {"av", "pydantic-core", "tomli"} <= found
    assert not found & {"onnxruntime", "torch"}


@pytest.mark.parametrize(("python", "cuda_major"), [("3.10", 12), ("3.12", 13)])
def test_the_gpu_extras_agree_on_cuda_and_tensorrt_10_and_leave_a_jetson_alone(python, cuda_major):
    lines = [line for extra in ("cuda", "tensorrt") for line in PROJECT["optional-dependencies"][extra]]
    assert {name for name, _ in applying(lines, JETPACK_6 | {"python_version": python})} == {"edgepatch"}
    allowed = {
        name: Requirement(name + versions).specifier
        for name, versions in applying(lines, WORKSTATION | {"python_version": python})
    }
    # Releases on PyPI, by the CUDA that they were built for.
    releases = {
        "onnxruntime-gpu": {"1.23.2": 12, "1.26.0": 12, "1.28.0": 13, "1.32.0": 13},
        "tensorrt": {
            "10.12.0.36": 12,
            "10.16.1.11": 13,
            "11.4.0.106": "another TensorRT than the provider's",
        },
        "cuda-bindings": {"12.9.0": 12, "13.5.1": 13},
    }
    for name, built_for in releases.items():
        assert {built_for[version] for version in allowed[name].filter(built_for)} == {cuda_major}, name
