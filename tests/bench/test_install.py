"""The package as users get it: in a fresh environment, away from the checkout."""

import json
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

import pytest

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


def test_the_demo_runs_from_a_wheel_and_from_a_git_url(wheel, fresh):
    # Older pips refuse a file URL that names no host.
    for requirement in (f"{wheel}[demo]", f"edgepatch[demo] @ git+file://localhost{CHECKOUT}"):
        fresh("pip", "install", "--constraint", CHECKOUT / "constraints.txt", requirement)
        output = fresh("edge-bench", "demo", "--overwrite").stdout
        report = Path(output.splitlines()[-1].removeprefix("Report: "))
        runs = json.loads(report.with_name("summary.json").read_text())["runs"]
        assert [run["build"] for run in runs] == ["fp32", "int8"]
        assert all(run["beats_noise"] and run["clean_rate"] > 0.9 for run in runs)
        assert "model-labelled" in report.read_text(encoding="utf-8")
        fresh("pip", "uninstall", "--yes", "edgepatch")
