"""The package as users get it: in a fresh environment, away from the checkout."""

import json
import os
import re
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

import pytest

from edge_bench import pack_bundle
from tests.support.commands import assert_refused
from tests.support.shared import CHECKOUT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [sys.executable, "-m", "build", "--outdir", folder, CHECKOUT], check=True, capture_output=True
    )
    (path,) = folder.glob("*.whl")
    return path


@pytest.fixture
def fresh():
    """Runs a program of a new environment, which is removed afterwards as it can take gigabytes."""
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)

        def run(program, *arguments, check=True):
            command = [Path(folder, "bin", program), *arguments]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0 or not check, done.stderr
            return done

        yield run


def test_the_wheel_holds_the_five_packages_alone(wheel):
    top_level = {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    assert top_level == {"edge_devices", "edge_runner", "host_trainer", "edge_export", "edge_bench"}


def test_the_base_install_measures_without_torch_and_names_missing_extras(
    wheel, fresh, toy, figures, blue_patch
):
    fresh("pip", "install", wheel)
    assert "torch" not in fresh("pip", "freeze").stdout
    task = ["--model", toy, "--data", figures]
    assert (
        json.loads(fresh("edge-run", *task, "--patch", blue_patch, "--json").stdout)["runs"][0]["casr"] == 1
    )
    for command, extra in [
        (["edge-train", *task], "train"),
        (["edge-export", *task, "--build", "int8"], "export"),
        (["edge-run", *task, "--build", "int8"], "export"),
        (["edge-run", "--model", toy], "samples"),
        (["edge-bench", "demo"], "demo"),
    ]:
        assert_refused(fresh(*command, check=False), f"edgepatch[{extra}]")


def test_the_runner_alone_runs_a_bundle_as_on_jetpack_6(wheel, toy, figures, blue_patch, tmp_path):
    python = os.environ.get("EDGEPATCH_PYTHON310", "python3.10")
    command = ["env", "PYENV_VERSION=3.10", python, "-m", "venv", home := tmp_path / "board"]
    if subprocess.run(command).returncode and not os.environ.get("EDGEPATCH_REQUIRE_SHARED"):
        pytest.skip("needs Python 3.10")

    def run(program, *arguments):
        done = subprocess.run(
            [home / "bin" / program, *arguments],
            cwd=home,
            env={**os.environ, "EDGEPATCH_HOME": str(home / "store")},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def megabytes():
        return sum(path.lstat().st_size for path in home.rglob("*")) / 1e6

    # JetPack 6 brings NumPy 1.21, and its oldest ONNX Runtime wheel is 1.20.
    run("pip", "install", "numpy==1.21.6", "onnxruntime==1.20.1")
    before = megabytes()
    run("pip", "install", "--compile", wheel)
    print(f"The install adds {megabytes() - before:.0f} MB.")
    assert megabytes() - before < 100
    installed = run("pip", "freeze")
    assert ("numpy==1.21" in installed, "torch" in installed) == (True, False)

    builds = ["fp32", "fp16", "int8"]
    pack_bundle(toy, build=builds, patch=blue_patch, data=figures, out=tmp_path / "toy.zip")
    runs = json.loads(run("edge-run", tmp_path / "toy.zip", "--json", "--out", home / "run"))["runs"]
    assert [(item["build"], item["casr"]) for item in runs] == [(build, 1) for build in builds]
    assert "Ready to measure" in run("edge-run", "--doctor")
    assert run("edge-bench", "gate", home / "run", "--min-clean", "0.3")


def test_the_demo_runs_from_a_git_url_which_installs_what_the_wheel_holds(wheel, fresh):
    # Older pips refuse a file URL that names no host.
    requirement = f"edgepatch[demo] @ git+file://localhost{CHECKOUT}"
    fresh("pip", "install", "--no-compile", "--constraint", CHECKOUT / "constraints.txt", requirement)
    installed = fresh("pip", "show", "--files", "edgepatch").stdout.split()
    in_package = re.compile(r"(edge|host)_[a-z]+/").match
    assert set(filter(in_package, installed)) == set(filter(in_package, zipfile.ZipFile(wheel).namelist()))

    output = fresh("edge-bench", "demo").stdout
    report = Path(output.splitlines()[-1].removeprefix("Report: "))
    runs = json.loads(report.with_name("summary.json").read_text())["runs"]
    hiding, decoys = runs[::2], runs[1::2]
    assert [run["build"] for run in hiding] == ["fp32", "int8"]
    assert all(run["hidden"] > run["noise_hidden"] for run in hiding)
    assert all(run["beats_noise"] and run["clean_rate"] > 0.9 for run in decoys)
    assert "model-labelled" in report.read_text(encoding="utf-8")
