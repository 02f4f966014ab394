import json

import pytest
from PIL import ImageDraw, ImageOps

from edge_bench import gate_runs, pack_bundle
from edge_runner import InputError, measure, rescore, run_bundle
from edge_runner.datasets.pairs import load_pairs
from tests.support import datasets

FIGURES = ("images", "gray_hits", "omission", "substitution", "displacement", "casr", "casr_ci")


def photographs(name=lambda role, index: f"{index}-{role}.png"):
    """Six pairs. The figure moves between the two, and only four of the sheets are blue."""
    for index, scene in enumerate(datasets.scenes(6)):
        ((x1, y1, x2, y2),) = scene.boxes
        yield datasets.Scene(name("gray", index), scene.image, scene.boxes)
        moved, box = ImageOps.mirror(scene.image), (datasets.WIDTH - x2, y1, datasets.WIDTH - x1, y2)
        x, y = (box[0] + box[2]) // 2, (y1 + y2) // 2
        ImageDraw.Draw(moved).rectangle(
            (x - 16, y - 16, x + 16, y + 16), (0, 0, 255) if index < 4 else (128,) * 3
        )
        yield datasets.Scene(name("patch", index), moved, [box])


def pairs_in(path):
    dataset, partners = load_pairs(path, limit=None, exclude=None, choice=None)
    return {name: partner.sample.name for name, partner in partners.items()}, dataset, partners


def test_pairs_are_scored_by_the_same_metric_and_labelled_physical(toy, figures, tmp_path):
    data = datasets.write_coco(tmp_path / "photos", list(photographs()))
    result = measure(toy, pairs=data, out=tmp_path / "run")
    (run,) = result["runs"]
    assert (run["images"], run["gray_hits"], run["omission"], run["casr"]) == (6, 6, 4, 4 / 6)
    assert (run["protocol"]["medium"], run["clean_rate"], run["noise_casr"]) == ("physical", None, None)
    assert "gray sheet" in run["not_measured"]["noise_casr"]
    assert result["verdict"].startswith("Printed and photographed")
    assert "physical: photographs" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert rescore(tmp_path / "run", gamma=0.001)["runs"][0]["omission"] < 4
    assert measure(toy, data=figures, limit=1)["runs"][0]["protocol"]["medium"] == "digital"

    (build,) = gate_runs(tmp_path / "run", max_casr=0.1)["builds"]
    assert (build["verdict"], build["checks"][1]["patch"]) == ("fail", "the printed patch")

    pack_bundle(toy, pairs=data, out=tmp_path / "photos.zip")
    (bundled,) = run_bundle(tmp_path / "photos.zip", device="cpu")["runs"]
    assert [bundled[key] for key in (*FIGURES, "protocol")] == [run[key] for key in (*FIGURES, "protocol")]


def test_a_photograph_without_a_partner_is_named(tmp_path):
    scenes = list(photographs(lambda role, index: f"Take {index} {role.upper().replace('GRAY', 'Grey')}.png"))
    pairs, dataset, _ = pairs_in(datasets.write_voc(tmp_path, scenes[:-1]))
    assert pairs == {f"Take {index} Grey.png": f"Take {index} PATCH.png" for index in range(5)}
    assert [skip.image for skip in dataset.skipped] == ["Take 5 Grey.png"]


def test_a_cameras_names_need_a_list(tmp_path):
    scenes = list(photographs(lambda role, index: f"IMG_{2 * index + (role == 'patch')}.png"))
    datasets.write_csv(tmp_path, scenes)
    with pytest.raises(InputError, match=r"pairs\.csv"):
        pairs_in(tmp_path)
    (tmp_path / "pairs.csv").write_bytes("Patch;Grey\r\nimg_1.png; IMG_0.png\r\n;\r\n".encode("utf-16"))
    assert pairs_in(tmp_path)[0] == {"IMG_0.png": "IMG_1.png"}
    (tmp_path / "pairs.csv").write_text("gray,patch\nIMG_0.png,IMG_1.png\nIMG_0.png,IMG_3.png\n")
    with pytest.raises(InputError, match="line 3"):
        pairs_in(tmp_path)


def test_a_labelled_sheet_is_the_footprint(toy, tmp_path):
    scenes = list(photographs())[:4]
    document = datasets.coco_document(scenes)
    document["categories"].append({"id": 9, "name": "Sheet"})
    document["annotations"].append({"id": 99, "image_id": 1, "category_id": 9, "bbox": [30, 24, 30, 24]})
    data = datasets.write_coco(tmp_path / "photos", scenes, document=document)
    assert {name: p.sheet for name, p in pairs_in(data)[2].items()} == {
        "0-gray.png": (30, 24, 60, 48),
        "1-gray.png": None,
    }
    measure(toy, pairs=data, out=tmp_path / "run")
    records = map(json.loads, (tmp_path / "run/records.jsonl").read_text().splitlines())
    (record,) = (item for item in records if (item["image"], item["condition"]) == ("0-gray.png", "patch"))
    assert record["footprint"] == [16, 16, 32, 32]
