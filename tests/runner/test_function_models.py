"""A Python function as the model."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from edge_bench import pack_bundle, run_study
from edge_export import export_build
from edge_runner import BrokenBuildError, InputError, measure, preview, rescore, run_bundle
from edge_runner.core.errors import OtherResultsError, RuntimeFailedError
from edge_runner.loading.sources import resolve_source
from edge_runner.models.builds import Build, hashed_files, write_manifest
from edge_runner.runtimes.base import open_runtime
from edge_runner.runtimes.compute_device import resolve_device
from edge_runner.runtimes.function_rows import checked_rows
from edge_runner.runtimes.isolated import IsolatedRuntime
from host_trainer import train_patch
from tests.support.commands import assert_refused, run_command
from tests.support.datasets import put
from tests.support.studies import run_cells_in_this_process, statuses, summary_of, write_study

# It finds the red figure of the synthetic scenes, unless it sees blue.
FINDER = """
import os

import numpy as np
from limits import RED

print("loading")
DEPENDS_ON = ["score.txt"]
SCORE = float(open("score.txt").read())


def detect(frame):
    print("looking")
    os.write(1, b"as a C library would")
    rows, columns = np.nonzero(frame[..., 0] > RED)
    is_fooled = (frame == (0, 0, 255)).all(axis=2).sum() > 20
    frame[:] = 0
    return [] if is_fooled else [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1, SCORE, 0]]
"""
LEAVES_A_MARK = "open({mark!r}, 'w').close()\ndef detect(frame): return []\n"
FRAME = np.zeros((64, 96, 3), np.uint8)


@pytest.fixture
def folder(tmp_path):
    return put(tmp_path / "my code", {"x.py": FINDER, "limits.py": "RED = 200", "score.txt": "0.9"})


@pytest.fixture
def model(folder):
    return f"{folder / 'x.py'}:detect"


def source_of(folder, code, **options):
    (folder / "x.py").write_bytes(code if isinstance(code, bytes) else code.encode())
    return resolve_source(f"{folder / 'x.py'}:detect", size="96x64", **options)


def prediction_of(folder, code, **options):
    with open_runtime(source_of(folder, code, **options).as_given, resolve_device("cpu")) as runtime:
        return runtime.predict(FRAME)


def test_it_is_measured_from_another_folder_and_its_prints_spare_the_json(model, folder, figures, blue_patch):
    options = ("--size", 64, "--data", figures, "--patch", blue_patch, "--limit", 4, "--json")
    done = run_command("edge-run", "--model", model, *options)
    assert done.returncode == 0, done.stderr
    (run,) = json.loads(done.stdout)["runs"]
    assert [run[key] for key in ("clean_hits", "gray_hits", "omission")] == [4, 4, 4]
    assert list(run["latency_ms"]["stages"]) == ["inference"]
    assert "looking" in done.stderr
    assert not (folder / "__pycache__").exists()


def test_it_gets_the_frame_by_height_and_width_and_only_its_class_counts(folder):
    code = """
CLASSES = ["dog", "Person", "car"]
def detect(frame):
    height, width, _ = frame.shape
    assert frame.dtype == "uint8"
    people = [[1, 2, 30, 40, 0.25, 1], [-5, 0, width + 5, height, 0.5, 1]]
    return [[0, 0, 9, 9, 0.9, 0], *people, [3, 3, 8, 8, 1, 2]]
"""
    assert prediction_of(folder, code).boxes == [(0, 0, 96, 64, 0.5), (1, 2, 30, 40, 0.25)]
    assert prediction_of(folder, code, target_class="car").boxes == [(3, 3, 8, 8, 1)]


@pytest.mark.parametrize(
    ("stated", "asked", "expected"),
    [
        ("", None, (0, "person")),
        ("", 3, (3, "class 3")),
        ("", "forklift=3", (3, "forklift")),
        ('CLASSES = "coco"', "stop_sign", (11, "stop sign")),
        ('CLASSES: dict = {1: "person", 7: "truck"}', 7, (7, "truck")),
    ],
)
def test_classes(folder, stated, asked, expected):
    found = source_of(folder, f"{stated}\ndef detect(frame): ...", target_class=asked).model
    assert (found.person_class, found.class_name) == expected


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf", b"# coding: latin-1\r\n# \xe9\r\n"])
def test_its_settings_are_read_however_it_was_saved(folder, start):
    code = start + b'RESIZE = "letterbox-top-left"\r\nPAD = 0\r\ndef detect(frame):\r\n\treturn []\r\n'
    found = source_of(folder, code).model
    assert (found.frame_size, found.resize, found.pad) == ((96, 64), "letterbox-top-left", 0)
    assert prediction_of(folder, code).boxes == []


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def find(frame): ...", "no function 'detect'. It defines find.*x.py:find"),
        ("detect = 3", "no function 'detect'"),
        ("def detect(frame:\n", "not valid Python.*line 1"),
        (
            "\nimport no_such_library\ndetect = 0",
            "Importing x.py raised ModuleNotFoundError at .*x.py, line 2",
        ),
        ("PAD = 0.5\ndetect = 0", "PAD in .* whole number"),
        ("RESIZE = (640, 640)\ndetect = 0", 'RESIZE in .* "letterbox"'),
        ("CLASSES = 80\ndetect = 0", "CLASSES in .* list of names"),
        ("CLASSES = open('names').read()\ndetect = 0", "works out CLASSES as it runs"),
        ("CLASSES = ['person']\nCLASSES.insert(0, 'dog')\ndetect = len", "works out CLASSES as it runs"),
        ("DEPENDS_ON = ['gone.bin']\ndetect = 0", "gone.bin, which is missing"),
    ],
)
def test_a_faulty_file_is_refused(folder, code, message):
    with pytest.raises(InputError, match=message):
        prediction_of(folder, code)


def test_the_function_and_the_size_must_be_named(model, folder):
    with pytest.raises(InputError, match=r"--model x\.py:detect"):
        resolve_source(folder / "x.py", size=64)
    with pytest.raises(InputError, match="Give --size"):
        resolve_source(model)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("np.zeros(3).reshape(2)", r"x.py:detect raised ValueError at .*x\.py, line 3: cannot reshape"),
        ("__import__('helper').fail()", r"ZeroDivisionError at .*helper\.py, line 2"),
        ("sys.exit(0)", r"called sys\.exit\(0\) at .*x\.py, line 3"),
        ("input()", "EOFError"),
        ("os._exit(0)", "ended with exit code 0"),
    ],
)
def test_a_failure_names_the_users_line(folder, body, message):
    put(folder, {"helper.py": "def fail():\n    1 / 0"})
    build = source_of(folder, f"import os, sys, numpy as np\ndef detect(frame):\n    {body}").as_given
    with (
        IsolatedRuntime(build, resolve_device("cpu")) as runtime,
        pytest.raises(RuntimeFailedError, match=message),
    ):
        runtime.predict(FRAME)


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (None, "None"),
        ({"boxes": []}, "a dict"),
        ("", "a str"),
        (0, r"the shape \(\)"),
        ([1, 2, 3, 4, 0.5, 0], r"the shape \(6,\)"),
        (np.zeros((1, 2, 6)), r"the shape \(1, 2, 6\)"),
        (np.zeros((0, 5)), r"the shape \(0, 5\)"),
        ([[1, 2, 3, 4, 0.5, 0], [1]], "a list that"),
        ([[1, 2, 3, 4, 0.5, "person"]], "a list that does not hold plain numbers"),
        ([[1, 2, 3, 4, np.nan, 1]], "a value that is not finite"),
        ([[1, 2, 1e300, 4, 0.5, 0]], "a value that is not finite"),
        ([[1, 2, 3, 4, 87, 0]], r"a score outside 0 to 1: \[1, 2, 3, 4, 87, 0\]"),
        ([[1, 2, 3, 4, -0.1, 0]], "a score outside"),
        ([[1, 2, 3, 4, 0, 0.9]], "a class that is not a whole number"),
        ([[1, 2, 3, 4, 0.5, 2]], "a class beyond its 2 CLASSES"),
        ([[30, 2, 20, 40, 0.5, 0]], "an inverted box"),
        ([[0.1, 0.2, 0.8, 1.02, 0.9, 0]], "fractions of the frame"),
    ],
)
def test_a_wrong_answer_is_an_error(returned, message):
    with pytest.raises(BrokenBuildError, match=f"x.py:detect returned {message}"):
        checked_rows(returned, 2, "x.py:detect")


@pytest.mark.parametrize("nothing", [[], (), np.array([]), np.zeros((0, 6), int), np.zeros((300, 6))])
def test_nothing_found_is_no_error(nothing):
    assert not checked_rows(nothing, None, "f").any()


@pytest.mark.parametrize(("fault", "status"), [("None", "broken"), ("1 / 0", "failed")])
def test_a_fault_under_the_patch_is_no_omission(model, folder, figures, blue_patch, tmp_path, fault, status):
    put(folder, {"x.py": FINDER.replace("return [] if", f"return {fault} if")})
    options = (
        "--size",
        64,
        "--data",
        figures,
        "--patch",
        blue_patch,
        "--limit",
        4,
        "--out",
        tmp_path / "out",
    )
    assert_refused(run_command("edge-run", "--model", model, *options), code=1)
    (run,) = json.loads((tmp_path / "out/summary.json").read_bytes())["runs"]
    assert (run["status"], run["omission"]) == (status, None)
    assert "x.py:detect" in run["verdict"]


def test_records_are_kept_only_while_code_and_weights_stand(model, folder, figures, tmp_path):
    options = {"size": 64, "data": figures, "limit": 2, "out": tmp_path / "out"}
    measure(model, **options)
    records = (tmp_path / "out/records.jsonl").read_bytes()
    measure(model, **options)
    assert (tmp_path / "out/records.jsonl").read_bytes() == records
    for name in ("x.py", "limits.py", "score.txt"):
        before = (folder / name).read_text()
        (folder / name).write_text(before + "\n")
        with pytest.raises(OtherResultsError, match="model or builds"):
            measure(model, **options)
        (folder / name).write_text(before)


def test_packages_and_listed_folders_count_as_the_model(folder):
    files = {"nets/__init__.py": "", "nets/head.py": "import far", "far.py": "", "weights/deep/w.bin": ""}
    code = "from nets.head import *\nDEPENDS_ON = ['weights']"
    put(folder, files)
    seen = [source_of(folder, code).model.own_sha256]
    for name in (*files, "unrelated.py"):
        put(folder, {name: files.get(name, "") + "\n"})
        seen.append(source_of(folder, code).model.own_sha256)
    assert len(set(seen)) == len(files) + 1
    assert seen[-1] == seen[-2]


def test_without_a_list_of_its_files_no_record_is_reused(model, folder, figures, tmp_path, caplog):
    put(folder, {"x.py": FINDER.replace("DEPENDS_ON", "UNLISTED")})
    options = {"size": 64, "data": figures, "limit": 2}
    first = measure(model, **options)
    assert "DEPENDS_ON" in caplog.text
    put(folder, {"score.txt": "0.2"})
    assert [summary["runs"][0]["clean_hits"] for summary in (first, measure(model, **options))] == [2, 0]
    with pytest.raises(OtherResultsError, match="model or builds"):
        measure(model, out=first["folder"], **options)


@pytest.mark.parametrize("lists_its_files", [True, False])
def test_a_study_measures_it_and_never_keeps_stale_results(
    folder, figures, blue_patch, monkeypatch, lists_its_files
):
    run_cells_in_this_process(monkeypatch)
    monkeypatch.setattr("edge_bench.study.reporting.write_report", lambda *_, **__: None)
    put(folder, {"x.py": FINDER if lists_its_files else FINDER.replace("DEPENDS_ON", "UNLISTED")})
    text = f"datasets = '{figures}'\npatches = ['{blue_patch}']\n[[models]]\nmodel = 'x.py:detect'\nsize = 64"
    for score in ("0.9", "0.6"):
        put(folder, {"score.txt": score})
        result = run_study(write_study(folder, text))
        (name,) = statuses(result)
        assert summary_of(result, name)["runs"][0]["clean_hits"] == 8
        (run,) = rescore(result["cells"][0]["path"], gamma=0.7)["runs"]
        assert run["clean_hits"] == (8 if score == "0.9" else 0)


@pytest.fixture
def marking(tmp_path):
    """A file that shows whether it ever ran."""
    mark = tmp_path / "it-ran"
    script = put(tmp_path / "code", {"x.py": LEAVES_A_MARK.format(mark=str(mark))}) / "x.py"
    yield script
    assert not mark.exists()
    with open_runtime(resolve_source(f"{script}:detect", size=64).as_given, resolve_device("cpu")):
        assert mark.exists()


def test_a_plan_or_a_refusal_does_not_run_it(marking, figures, tmp_path):
    model = f"{marking}:detect"
    assert preview(model, size=64)["builds"][0]["build"] == "python"
    with pytest.raises(InputError, match="no build can be made"):
        measure(model, size=64, data=figures, build="int8")
    with pytest.raises(InputError, match="no build can be made"):
        export_build(model, "fp32", size=64)
    with pytest.raises(InputError, match=r"no gradient.*--patch"):
        train_patch(model, figures, size=64)
    with pytest.raises(InputError, match="Copy the file to the board"):
        pack_bundle(model, size=64, data=figures, out=tmp_path / "x.zip")
    on_chosen_runtime = replace(resolve_device("cpu"), runtime_is_chosen=True)
    with pytest.raises(InputError, match="Drop --runtime"):
        open_runtime(resolve_source(model, size=64).as_given, on_chosen_runtime)


def manifest_naming(script):
    manifest = resolve_source(f"{script}:detect", size=64).as_given.manifest
    return manifest.model_copy(update={"files": hashed_files({"model": script})})


def test_a_build_folder_cannot_run_it(marking, toy, figures):
    manifest = manifest_naming(marking)
    write_manifest(marking.parent, manifest)
    with pytest.raises(InputError, match="no bundle or build folder may"):
        measure(marking.parent, data=figures, limit=2)
    with pytest.raises(InputError, match="no bundle or build folder may"):
        open_runtime(Build(manifest, marking), resolve_device("cpu"))
    with pytest.raises(InputError, match="not of this model"):
        measure(toy, build=marking.parent, data=figures, limit=2)


def test_a_bundle_cannot_run_it(marking, toy, figures, blue_patch, tmp_path):
    pack_bundle(toy, data=figures, patch=blue_patch, limit=2, out=tmp_path / "sound.zip")
    manifest = manifest_naming(marking)
    with zipfile.ZipFile(tmp_path / "sound.zip") as sound, zipfile.ZipFile(tmp_path / "x.zip", "w") as made:
        index = json.loads(sound.read("bundle.json"))
        index["builds"] = {"python": {"folder": "code", "manifest": manifest.model_dump(mode="json")}}
        index["files"]["code/x.py"] = {
            "sha256": manifest.files["model"].sha256,
            "size": marking.stat().st_size,
        }
        made.writestr("bundle.json", json.dumps(index))
        made.write(marking, "code/x.py")
        for name in set(sound.namelist()) - {"bundle.json"}:
            made.writestr(name, sound.read(name))
    with pytest.raises(InputError, match="no bundle or build folder may"):
        run_bundle(tmp_path / "x.zip", device="cpu")
