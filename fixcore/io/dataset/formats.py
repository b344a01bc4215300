"""Pascal VOC, COCO and YOLO annotations, and the lists of splits that come with them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from fixcore._utils.text import read_text
from fixcore.errors import FixcoreError, describe
from fixcore.io.dataset.layout import split_named
from fixcore.io.dataset.names import ImageIndex, split_in
from fixcore.io.dataset.records import Box, Record, box_around, number, reading

YOLO_NAMES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names", "_darknet.labels")
_SPLIT_LISTS = ("train", "val", "valid", "validation", "test")


def read_voc(file: Path, root: Path) -> Iterator[Record]:
    """One image's XML. Tools disagree on whether pixels count from 0 or 1, so corners are taken as they stand."""
    with reading(file):
        tree = ElementTree.fromstring(read_text(file).lstrip())
        if tree.tag != "annotation":
            return
        boxes = []
        for item in tree.iterfind("object"):
            x0, y0, x1, y1 = (number(key, item.findtext(f"bndbox/{key}")) for key in ("xmin", "ymin", "xmax", "ymax"))
            boxes.append(Box(x0, y0, x1, y1, item.findtext("name", "").strip()))
        size = _size(tree.findtext("size/width"), tree.findtext("size/height"))
    own = file.relative_to(root).with_suffix("")
    folder, name, path = (tree.findtext(key, "").strip() for key in ("folder", "filename", "path"))
    # What the file says of its image goes stale when the two are renamed, so its own name comes first.
    names = [str(own), str(own.parent / name), path, f"{folder}/{name}"]
    yield Record(str(file), names, boxes, size=size, split=split_in(file.absolute().parts))


def read_coco(file: Path) -> Iterator[Record]:
    with reading(file):
        document = json.loads(read_text(file))
        if not (isinstance(document, dict) and {"images", "annotations"} <= document.keys()):
            return
        split = split_named(file.stem) or split_named(file.absolute().parent.name)
        try:
            classes = {one["id"]: str(one["name"]).strip() for one in document.get("categories", [])}
            boxes: dict[Any, list[Box]] = {image["id"]: [] for image in document["images"]}
            for one in document["annotations"]:
                if one["image_id"] not in boxes or (classes and one["category_id"] not in classes):
                    raise FixcoreError(f"annotation {one.get('id')} is of an image or a category that is not listed")
                boxes[one["image_id"]].append(_coco_box(one, classes[one["category_id"]] if classes else ""))
            for image in document["images"]:
                where, size = f"{file}, image {image['id']}", _size(image.get("width"), image.get("height"))
                yield Record(where, [str(image["file_name"])], boxes[image["id"]], size=size, split=split)
        except KeyError as error:
            raise FixcoreError(f"an entry lacks {error}, which COCO requires") from error
        except (TypeError, AttributeError) as error:
            raise FixcoreError(f"its entries are not laid out as COCO's are ({describe(error)})") from error


def read_yolo(file: Path, root: Path, classes: dict[int, str]) -> Record:
    """One image's lines: a class, then a centre and a size, or a polygon, in shares of the image's sides."""
    with reading(file):
        lines = read_text(file).splitlines()
    boxes = []
    for line, text in enumerate(lines, start=1):
        if fields := text.split():
            with reading(f"{file}, line {line}"):
                boxes.append(_yolo_box([number("each value", field.replace(",", ".")) for field in fields], classes))
    name = str(file.relative_to(root).with_suffix(""))
    return Record(str(file), [name], boxes, relative=True, split=split_in(file.absolute().parts))


def read_yolo_names(file: Path) -> dict[int, str]:
    import yaml

    with reading(file):
        if file.suffix not in (".yaml", ".yml"):
            if not (lines := read_text(file).strip().splitlines()):
                raise FixcoreError("it names no classes")
            return dict(enumerate(map(str.strip, lines)))
        try:
            document = yaml.load(read_text(file), yaml.BaseLoader)  # All strings: a class may be called "no".
        except yaml.YAMLError as error:
            raise FixcoreError(describe(error)) from error
        match document:
            case {"kpt_shape": _}:
                raise FixcoreError("its labels are keypoints, which would be taken for polygons: export boxes")
            case {"names": list(names)} if all(isinstance(name, str) for name in names):
                return dict(enumerate(names))
            case {"names": dict(names)} if all(isinstance(name, str) for name in names.values()):
                return {int(index): name for index, name in names.items()}
        raise FixcoreError("it must list the classes under names")


def read_split_lists(files: list[Path], index: ImageIndex) -> dict[Path, list[Record]]:
    """The files that list each split's images, such as VOC's ImageSets/Main/val.txt, with train.txt first."""
    lists = [file for name in _SPLIT_LISTS for file in files if file.name.lower() == f"{name}.txt"]
    found = {}
    for file in [file for file in lists if file.parent.name == "Main"] or lists:
        with reading(file):
            lines = enumerate(map(str.strip, read_text(file).splitlines()), start=1)
        split = split_named(file.stem)
        # A label may follow the name.
        records = [
            Record(f"{file}, line {i}", [line, line.rsplit(None, 1)[0]], split=split) for i, line in lines if line
        ]
        if any(index.knows(name) for record in records for name in record.names):
            found[file] = records
    return found if any(records[0].split != "train" for records in found.values()) else {}


def is_yolo_list(file: Path) -> bool:
    """Whether this is one of the text files that lie among the labels and are not labels."""
    other = re.fullmatch(r"classes|labelmap|readme.*|license|default|trainval", file.stem, re.IGNORECASE)
    return bool(other) or file.stem.lower() in _SPLIT_LISTS or "ImageSets" in file.parts


def _yolo_box(values: list[float], classes: dict[int, str]) -> Box:
    index, *shape = values
    if index < 0 or index % 1 or (classes and index not in classes):
        raise FixcoreError(f"there is no class {index:g}" + f" among the {len(classes)} that are named" * bool(classes))
    if not (len(shape) in (4, 5) or (len(shape) >= 6 and len(shape) % 2 == 0)):  # A fifth is a detector's confidence.
        raise FixcoreError("a line must have a class, then x, y, width and height, or the points of a polygon")
    if not all(-0.5 <= value <= 1.5 for value in shape):
        raise FixcoreError("YOLO's numbers are shares of the image's sides, from 0 to 1, and not pixels")
    label = classes.get(int(index), str(int(index)))
    if len(shape) >= 6:
        return box_around(shape, label)
    x, y, width, height = shape[:4]
    return Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2, label)


def _coco_box(annotation: dict[str, Any], label: str) -> Box:
    if not annotation.get("bbox") and isinstance(polygons := annotation.get("segmentation"), list) and polygons:
        return box_around([number("each point", value) for polygon in polygons for value in polygon], label)
    if len(annotation["bbox"]) != 4:
        raise FixcoreError(f"the bbox of annotation {annotation.get('id')} must be x, y, width and height")
    x, y, width, height = (number("each part of a bbox", value) for value in annotation["bbox"])
    return Box(x, y, x + width, y + height, label)


def _size(width: Any, height: Any) -> tuple[float, float] | None:
    """Tools that could not open the image leave these out, or write 0."""
    size = number("width", width or 0), number("height", height or 0)
    return size if min(size) > 0 else None
