"""Synthetic scenes, each with one red figure, written in every label format."""

import json
from dataclasses import dataclass

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 120, 96


@dataclass
class Scene:
    name: str
    image: Image.Image
    boxes: list


def scenes(count, seed=0):
    random = np.random.default_rng(seed)
    made = []
    for index in range(count):
        pixels = random.integers(90, 140, (HEIGHT, WIDTH, 3), dtype=np.uint8)
        width, height = int(random.integers(45, 70)), int(random.integers(45, 70))
        x, y = int(random.integers(0, WIDTH - width)), int(random.integers(0, HEIGHT - height))
        pixels[y : y + height, x : x + width] = (230, 20, 20)
        made.append(Scene(f"scene{index:03}.png", Image.fromarray(pixels), [(x, y, x + width, y + height)]))
    return made


def save_images(folder, items):
    folder.mkdir(parents=True, exist_ok=True)
    for scene in items:
        scene.image.save(folder / scene.name)


def write_patch(path, colour):
    Image.new("RGB", (32, 32), colour).save(path)
    return path


def write_csv(root, items):
    save_images(root, items)
    rows = [",".join(map(str, (s.name, *box))) for s in items for box in s.boxes or [("", "", "", "")]]
    (root / "boxes.csv").write_text("\n".join(["image,x1,y1,x2,y2", *rows]) + "\n", encoding="utf-8")
    return root


def coco_document(items, person="person"):
    return {
        "images": [
            {"id": index, "file_name": s.name, "width": s.image.width, "height": s.image.height}
            for index, s in enumerate(items)
        ],
        "annotations": [
            {"id": index, "image_id": index, "category_id": category, "bbox": bbox, "iscrowd": 0}
            for index, s in enumerate(items)
            for category, bbox in [
                (1, [1, 1, 5, 5]),
                *((7, [x1, y1, x2 - x1, y2 - y1]) for x1, y1, x2, y2 in s.boxes),
            ]
        ],
        "categories": [{"id": 1, "name": "dog"}, {"id": 7, "name": person}],
    }


def write_coco(root, items, labels="annotations/instances_val.json", images="val", document=None):
    save_images(root / images, items)
    (root / labels).parent.mkdir(parents=True, exist_ok=True)
    (root / labels).write_text(json.dumps(document or coco_document(items)))
    return root


def voc_object(box, name="person"):
    corners = "".join(f"<{k}>{v}</{k}>" for k, v in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
    head = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>3</xmax></bndbox></part>"
    return f"<object><name>{name}</name><difficult>0</difficult>{head}<bndbox>{corners}</bndbox></object>"


def write_voc(root, items, labels="Annotations", images="JPEGImages"):
    save_images(root / images, items)
    (root / labels).mkdir(exist_ok=True)
    for s in items:
        size = f"<size><width>{s.image.width}</width><height>{s.image.height}</height></size>"
        objects = voc_object((1, 1, 5, 5), "dog") + "".join(voc_object(map(float, box)) for box in s.boxes)
        text = f"<annotation><filename>{s.name}</filename>{size}{objects}</annotation>"
        (root / labels / s.name).with_suffix(".xml").write_text(text, encoding="utf-8")
    return root


def write_yolo(root, items, labels="labels", images="images", person=0):
    save_images(root / images, items)
    (root / labels).mkdir(parents=True, exist_ok=True)
    for s in items:
        w, h = s.image.size
        lines = [
            f"{person} {(x1 + x2) / 2 / w:.6f} {(y1 + y2) / 2 / h:.6f} "
            f"{(x2 - x1) / w:.6f} {(y2 - y1) / h:.6f}"
            for x1, y1, x2, y2 in s.boxes
        ]
        (root / labels / s.name).with_suffix(".txt").write_text("\n".join([*lines, "2 0.1 0.1 0.1 0.1"]))
    return root


def put(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


def renamed(items, pattern):
    """`pattern` holds {} for each scene's name without its extension."""
    return [Scene(pattern.format(s.name[:-4]), s.image, s.boxes) for s in items]
