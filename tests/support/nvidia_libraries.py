"""NVIDIA's shared libraries as stubs, and wheels that are too large or too closed to depend on."""

import os
import shutil
import subprocess
import sys

import pytest

needs_compiler = pytest.mark.skipif(
    (sys.platform != "linux" or not shutil.which("cc")) and not os.environ.get("EDGEPATCH_REQUIRE_SHARED"),
    reason="needs Linux and a C compiler",
)


def compile_library(path, source="", needs=()):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path, "-x", "c", "-", "-x", "none"]
    subprocess.run([*command, "-Wl,--no-as-needed", *needs], input=source, text=True, check=True)
    return path


def pip(*arguments):
    """Its output. Without a package index the test is skipped, except in CI."""
    done = subprocess.run([sys.executable, "-m", "pip", *map(str, arguments)], capture_output=True, text=True)
    if done.returncode and not os.environ.get("EDGEPATCH_REQUIRE_SHARED"):
        pytest.skip(f"pip failed: {done.stderr.strip().splitlines()[-1]}")
    assert done.returncode == 0, done.stderr
    return done.stdout
