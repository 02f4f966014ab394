"""Follows the guides as a reader would, with a toy detector and synthetic photographs.

Their `sh` blocks run as written, except that `edge-train` also gets `SHORT_TRAINING`. The tutorial's
installation is a `bash` block, and does not run.
"""

import json
import re
import shlex
import shutil
import subprocess
from importlib import import_module
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from edge_runner.core import plugins
from edge_runner.core.plugins import HEADS
from edge_runner.core.toml_files import tomllib
from tests.docs.pages import DOCS, code_blocks, shell_commands
from tests.support.commands import assert_refused, command_line
from tests.support.datasets import scenes, write_csv
from tests.support.forks import as_fork
from tests.support.plugins import install_package
from tests.support.toy_detector import Toy, edited

TUTORIAL, CI_GUIDE, PLUGINS = (DOCS / f"{name}.md" for name in ("tutorial", "gating-in-ci", "plugins"))
SHORT_TRAINING = ("--passes", "24", "--limit", "4", "--patch-size", "8")

# The reader's own network, which the plug-in guide imports: the toy detector at 320 px.
ACME_MODEL = """
import torch

from tests.support.toy_detector import Toy


class Network(Toy):
    def __init__(self):
        super().__init__("yolov8")

    def forward(self, images):
        table = super().forward(torch.nn.functional.avg_pool2d(images, 5))
        return torch.cat([5 * table[:, :4], table[:, 4:]], 1)
"""


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plugins").mkdir()


def run(line):
    """Scripts start from plugins/, which puts it first on the path as PYTHONPATH would, but allows a fork."""
    name, *arguments = words = shlex.split(line)
    if name.startswith("edge-"):
        python_script, *arguments = command_line(name, *arguments, *SHORT_TRAINING * (name == "edge-train"))
        words = as_fork([str(Path(shutil.copy(python_script, "plugins")).absolute()), *arguments])
    return subprocess.run(words, capture_output=True, text=True)


def follow(lines):
    """Every command but the last must succeed."""
    done = []
    for line in lines:
        assert not done or done[-1].returncode == 0, done[-1].stderr
        done.append(run(line))
    return done


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def without_figures(text):
    return " ".join(re.sub(r"\d[\d,.]*|─+", "#", text).split())


def test_the_tutorial_leads_to_a_failed_gate(toy, figures):
    shutil.copy(toy, "detector.onnx")
    shutil.copytree(figures, "photos")
    *_, gate = done = follow(shell_commands(TUTORIAL))

    fp32, int8 = summary("run")["runs"]
    assert [(r["build"], r["patch"]["attack"]) for r in (fp32, int8)] == [
        ("fp32", "direct"),
        ("int8", "transfer"),
    ]
    assert all(r["hidden"] == r["gray_found"] > r["noise_hidden"] for r in (fp32, int8))
    assert Path("run/report.html").is_file()
    assert gate.returncode == 1, gate.stderr
    for shown, command in zip(code_blocks(TUTORIAL, "text"), done, strict=True):
        printed = without_figures(command.stdout)
        assert [line for line in shown.splitlines() if without_figures(line) not in printed] == []


def junit_cases(tag):
    cases = ElementTree.parse("ci/gate.xml").iter("testcase")
    return [case.get("name") for case in cases if case.find(tag) is not None]


def test_the_ci_job_passes_better_weights_and_blocks_worse_ones(toy, tmp_path, monkeypatch):
    # Timings on a shared machine would decide at random, and the gate leaves simulated ones out.
    monkeypatch.setenv("EDGEPATCH_SYSROOT", str(tmp_path / "plugins"))
    write_csv(tmp_path / "photos", scenes(480))
    narrow_boxes = "k = Constant<value = float[6, 1] {1, 1, 0.49, 1, 1, 1}>() y = Mul(x, k)"
    edited(toy, "released.onnx", tail=narrow_boxes)
    shutil.copy(toy, "candidate.onnx")
    commands = shell_commands(CI_GUIDE)

    passed = follow(commands)[-1]
    assert passed.returncode == 0, passed.stdout + passed.stderr
    assert junit_cases("system-out")
    assert junit_cases("failure") + junit_cases("error") == []

    Path("ci/candidate").rename("better")
    assert_refused(run(commands[-1]), "ci/candidate")

    Path("ci/baseline").rename("ci/candidate")
    Path("better").rename("ci/baseline")
    blocked = run(commands[-1])
    assert blocked.returncode == 1, blocked.stdout + blocked.stderr
    assert junit_cases("failure")


@pytest.fixture
def use_plugin(toy, figures, tmp_path):
    """Installs the guide's package, and runs the commands that write the given folder."""
    shutil.copy(toy, "detector.onnx")
    shutil.copytree(figures, "photos")
    package, description = code_blocks(PLUGINS, "toml")
    settings = tomllib.loads(package)
    Path("acme.toml").write_text(description)
    modules = {re.match(r"# (\w+)\.py", code)[1]: code for code in code_blocks(PLUGINS, "python")}
    assert sorted(modules) == settings["tool"]["setuptools"]["py-modules"]
    project = settings["project"]
    modules["acme_model"] = ACME_MODEL
    install_package(tmp_path / "plugins", project["name"], project["entry-points"], modules)

    def use(out):
        [block] = [block for block in code_blocks(PLUGINS, "sh") if f"--out {out}/\n" in block]
        last = follow(block.splitlines())[-1]
        assert last.returncode == 0, last.stderr
        return summary(out)

    return use


def test_the_plugin_guide_covers_every_group_with_public_names():
    groups = {value for name, value in vars(plugins).items() if name.isupper()} | {HEADS}
    assert set(tomllib.loads(code_blocks(PLUGINS, "toml")[0])["project"]["entry-points"]) == groups
    code = "".join(code_blocks(PLUGINS, "python"))
    for module, names in re.findall(r"from ((?:edge|host)_[\w.]+) import (.+)", code):
        assert module in ("edge_runner", "edge_runner.defences")
        assert set(names.split(", ")) <= set(import_module(module).__all__)


def test_the_defence_plugin_is_measured_beside_the_plain_build(use_plugin):
    plain, defended = use_plugin("defended")["runs"]
    assert (plain["defence"], defended["defence"]) == (None, "posterise:3")
    assert defended["clean_found"] == defended["images"] > 0


def test_the_family_plugin_is_attacked_and_measured(use_plugin):
    torch.save(Toy("yolov8").state_dict(), "weights.pth")
    [measured] = use_plugin("family")["runs"]
    assert measured["patch"]["attack"] == "direct"
    assert measured["hidden"] > measured["noise_hidden"]


def test_the_head_plugin_is_attacked_and_measured(use_plugin):
    [measured] = use_plugin("head")["runs"]
    assert (measured["patch"]["attack"], measured["clean_found"]) == ("direct", measured["images"])
    assert measured["hidden"] > measured["noise_hidden"]


def test_the_evaluator_plugin_scores_a_black_border_lower(use_plugin):
    [row] = use_plugin("judged")["judges"]
    assert (row["task"], row["paired"]) == ("safety", 8)
    assert 0 < row["attacked"] < row["clean"] < 100


def test_the_runtime_plugin_computes_what_the_export_did(use_plugin):
    [measured] = use_plugin("on-opencv")["runs"]
    assert (measured["runtime"]["name"], measured["device_parity"]["verdict"]) == ("opencv", "equal")
    assert measured["clean_found"] == measured["images"] > 0


def test_the_exporter_plugin_supplies_the_build(use_plugin):
    assert_refused(run(shell_commands(PLUGINS)[-1]), "Release that build first")
    [measured] = use_plugin("fetched")["runs"]
    released = json.loads(Path("releases/detector/int8/manifest.json").read_text())
    assert measured["manifest"]["files"] == released["files"]
    assert measured["clean_found"] == measured["images"] > 0
