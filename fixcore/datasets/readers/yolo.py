"""YOLO's text file for each image, as Ultralytics, Darknet, CVAT, Label Studio and Roboflow write it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fixcore._utils.text import read_text
from fixcore.datasets.boxes import around
from fixcore.datasets.manifest import SHARES, Box
from fixcore.datasets.readers.sidecars import NearestLegend, read_small, sidecar_records
from fixcore.datasets.records import RecordSet, number, reading
from fixcore.errors import FixcoreError, describe

# Label Studio's classes.txt is not always in the order of the numbers, so its notes.json comes first.
_LEGENDS = ("data.yaml", "dataset.yaml", "*.yaml", "*.yml", "notes.json", "classes.txt", "*.names", "_darknet.labels")


class Legend(NamedTuple):
    classes: dict[int, str]
    has_keypoints: bool = False


def read_yolo(root: Path, files: Sequence[Path], config: Path | None = None) -> RecordSet:
    """Read the files of labels. `config` is the YAML file that the user has named, if any."""
    legends, records, given = NearestLegend(root, _LEGENDS, _read_legend), [], None
    if config:
        legends.files.append(config)
        with reading(config):
            given = _read_legend(config)
    for file, record in zip(files, sidecar_records(root, files), strict=True):
        legend, boxes = given or legends.of(file) or Legend({}), []
        with reading(file):
            lines = read_small(file).decode("utf-8-sig").splitlines()
        for line, text in enumerate(lines, start=1):
            if fields := text.replace(",", ".").split():
                with reading(where := f"{record.where}, line {line}"):
                    boxes.append(_box([number("each value", field) for field in fields], legend, where))
        records.append(record._replace(boxes=boxes))
    # Ultralytics needs no file for an image with nothing in it. Label Studio always writes one.
    kinds = {file.suffix for file in legends.files}
    omits_empty = bool(kinds & {".yaml", ".yml"}) or (".json" not in kinds and all(one.boxes for one in records))
    return RecordSet("YOLO", records, [*files, *legends.files], omits_empty)


def read_yaml(file: Path) -> dict[str, Any]:
    """Ultralytics' description of a data set, or {} for any other YAML. All is text: a class may be called "no"."""
    import yaml

    try:
        document = yaml.load(read_text(file), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise FixcoreError(describe(error)) from error
    return document if isinstance(document, dict) and ("names" in document or "nc" in document) else {}


def _read_legend(file: Path) -> Legend | None:
    if file.suffix == ".json":
        classes = {int(one["id"]): one["name"] for one in json.loads(read_text(file)).get("categories", [])}
        return Legend(classes) if classes else None
    if file.suffix not in (".yaml", ".yml"):
        return Legend(dict(enumerate(line.strip() for line in read_text(file).strip().splitlines())))
    if not (document := read_yaml(file)):
        return None
    names = document.get("names") or []
    numbered = enumerate(names) if isinstance(names, list) else names.items()
    return Legend({int(index): name.strip() for index, name in numbered}, "kpt_shape" in document)


def _box(values: list[float], legend: Legend, where: str) -> Box:
    """The box of one line: a class, then a centre and a size or a polygon, in shares of the image's sides."""
    index, *shape = values
    if index < 0 or index % 1 or (legend.classes and index not in legend.classes):
        raise FixcoreError(f"there is no class {index:g} among the {len(legend.classes)} that are named")
    if legend.has_keypoints or len(shape) == 5:  # A fifth is a detector's confidence.
        shape = shape[:4]
    if len(shape) < 4 or len(shape) % 2:
        raise FixcoreError("a line must have a class, then x, y, width and height, or the points of a polygon")
    if min(shape) < -1 or max(shape) > 2:  # A shape may pass the image's edge.
        raise FixcoreError("YOLO's numbers are shares of the image's sides, from 0 to 1, and not pixels")
    label = legend.classes.get(int(index), str(int(index)))
    if len(shape) > 4:
        return Box(*around(shape), label, SHARES, where)
    x, y, width, height = shape
    return Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2, label, SHARES, where)
