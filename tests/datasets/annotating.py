"""Small folders of photos, and their boxes written as each tool writes them."""

import json
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
from PIL import Image

from fixcore.datasets import Options, read_manifest, summary
from fixcore.datasets.opening import after_opening, open_rows

from helpers import noise

SIZE = (60, 40)


def photos(root, *names, size=SIZE):
    for name in names:
        seed = list(f"{root.name}/{name}".encode())
        Image.fromarray(noise(*size[::-1], 3, seed=seed)).save(made(root / name))
    return root


def made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def read(root, **options):
    """The manifest once its images have been opened."""
    manifest = read_manifest(root, Options(**options))
    opened = open_rows(manifest.rows, threads=1)
    return after_opening(manifest, {row.path: one for row, one in zip(manifest.rows, opened, strict=True)})


def said(manifest):
    return "\n".join(summary.describe(manifest))


def labels_of(manifest, split="train"):
    return {manifest.name(row): "|".join(row.labels) for row in manifest.split(split)}


def boxes_of(manifest, split="train"):
    return {row.path.name: [box[:5] for box in row.boxes] for row in manifest.split(split)}


def write_voc(out, boxes, size=SIZE):
    """`boxes` maps the path of each image to its (x0, y0, x1, y1, class), here and below."""
    for name, some in boxes.items():
        corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
        objects = "".join(
            f"<object><name>{escape(box[4])}</name><bndbox>{corners.format(*box)}</bndbox></object>" for box in some
        )
        made((out / name).with_suffix(".xml")).write_text(
            f"<annotation><folder>old</folder><filename>{escape(Path(name).name)}</filename><path>C:\\old\\1.jpg</path>"
            f"<size><width>{size[0]}</width><height>{size[1]}</height></size>{objects}</annotation>",
            "utf-8",
        )
    return out


def write_coco(out, boxes, size=SIZE, file="result.json", **more):
    classes = _classes(boxes)
    document = {
        "categories": [{"id": i, "name": name} for i, name in enumerate(classes)],
        "images": [{"id": i, "file_name": name, "width": size[0], "height": size[1]} for i, name in enumerate(boxes)],
        "annotations": [
            {"image_id": i, "category_id": classes.index(label), "bbox": [x0, y0, x1 - x0, y1 - y0]}
            for i, some in enumerate(boxes.values())
            for x0, y0, x1, y1, label in some
        ],
    }
    made(out / file).write_text(json.dumps(document | more))
    return out


def write_yolo(out, boxes, size=SIZE, names="classes.txt"):
    classes, (width, height) = _classes(boxes), size
    made(out / names).write_text(
        f"names: {json.dumps(classes, ensure_ascii=False)}" if names.endswith("yaml") else "\n".join(classes), "utf-8"
    )
    for name, some in boxes.items():
        lines = [
            f"{classes.index(label)} {(x0 + x1) / 2 / width:f} {(y0 + y1) / 2 / height:f}"
            f" {(x1 - x0) / width:f} {(y1 - y0) / height:f}\n"
            for x0, y0, x1, y1, label in some
        ]
        made((out / name).with_suffix(".txt")).write_text("".join(lines))
    return out


def write_masks(out, boxes, size=SIZE, ending=".png", values=None):
    """Each box has the value of its class in `values`, or else one of its own. Small ones are on top."""
    channels = np.shape(next(iter(values.values()))) if values else ()
    for name, some in boxes.items():
        mask = np.zeros((*size[::-1], *channels), np.uint8)
        for i, (x0, y0, x1, y1, label) in enumerate(sorted(some, key=lambda b: (b[0] - b[2]) * (b[3] - b[1])), 1):
            mask[int(y0) : int(y1), int(x0) : int(x1)] = values[label] if values else i
        Image.fromarray(mask).save(made(out / f"{Path(name).with_suffix('')}{ending}"), compress_level=1)
    return out


def _classes(boxes):
    return sorted({box[4] for some in boxes.values() for box in some})


BOXES = {"1.jpg": [(4, 5, 20, 15, "dent"), (30, 20, 51, 33, "rust")], "2.jpg": [(8, 8, 24, 16, "rust")], "3.jpg": []}


def within(folder, boxes=BOXES):
    return {f"{folder}/{name}": some for name, some in boxes.items()}
