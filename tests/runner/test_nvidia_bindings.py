"""The doubles against NVIDIA's own Python bindings, which import without a GPU."""

import enum
import inspect
import os
import re
import runpy
import subprocess
import sys
import zipfile

import pytest

from tests.support.boards import DOUBLES, on_board
from tests.support.nvidia_libraries import compile_library, needs_compiler, pip

ENTRY_POINTS = re.compile(r"create\w+_INTERNAL|get\w+(?:Registry|Version)|initLibNv\w+|_ZN\d+nv\w+")


@pytest.mark.slow
@needs_compiler
@pytest.mark.parametrize(
    ("package", "version"),
    [
        ("tensorrt-bindings", "8.6.1"),
        ("tensorrt-cu12-bindings", "10.3.0"),
        ("tensorrt-cu13-bindings", "11.4.0.106"),
    ],
)
def test_the_tensorrt_double_has_the_real_names_signatures_and_enums(tmp_path, package, version):
    pip("download", "--no-deps", "--only-binary=:all:", "--dest", tmp_path, f"{package}=={version}")
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path)
    symbols = subprocess.check_output(["nm", "-Du", tmp_path / "tensorrt_bindings/tensorrt.so"], text=True)
    stubs = "".join(f"long {name}() {{ return 0; }}" for name in ENTRY_POINTS.findall(symbols))
    for library in ("nvinfer", "nvinfer_plugin", "nvonnxparser", "nvparsers"):
        compile_library(tmp_path / f"lib{library}.so.{version.split('.')[0]}", stubs)
    variables = on_board(tmp_path, tensorrt=version) | {"LD_LIBRARY_PATH": str(tmp_path)}
    variables["PYTHONPATH"] += f"{os.pathsep}{tmp_path}"
    script = DOUBLES.with_name("tensorrt_names.py")
    done = subprocess.run([sys.executable, script], env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, ""), done.stdout + done.stderr


def test_the_cuda_double_has_the_real_names_arguments_and_enums(monkeypatch):
    real = pytest.importorskip("cuda.bindings.runtime")
    monkeypatch.syspath_prepend(DOUBLES)
    double = {
        name: item
        for name, item in runpy.run_path(DOUBLES / "double_cuda.py").items()
        if name.startswith("cuda")
    }
    assert len(double) > 15
    for name, ours in double.items():
        theirs = getattr(real, name)
        if isinstance(ours, enum.EnumMeta):
            assert list(ours) == [int(getattr(theirs, item.name)) for item in ours]
        elif ours.__name__ == name:
            assert len(inspect.signature(ours).parameters) == len(inspect.signature(theirs).parameters), name
    assert all(hasattr(real.cudaDeviceProp, n) for n in ("name", "major", "minor", "multiProcessorCount"))
