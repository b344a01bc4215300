"""XML: Pascal VOC's file for each image, and CVAT's own file for a whole task."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

from fixcore.datasets.boxes import around, turned
from fixcore.datasets.manifest import Box
from fixcore.datasets.path_matching import spellings
from fixcore.datasets.readers.folders import subset_of
from fixcore.datasets.readers.sidecars import read_small, sidecar_records
from fixcore.datasets.records import Record, RecordSet, number, reading, stated_size


def read_xml(root: Path, files: Sequence[Path]) -> RecordSet:
    source = RecordSet("Pascal VOC", [], [])
    for file, record in zip(files, sidecar_records(root, files), strict=True):
        with reading(file):
            tree = ElementTree.fromstring(read_small(file).lstrip())
            if tree.tag == "annotation":
                source.records.append(_voc(tree, record))
                source.files.append(file)
            elif tree.tag == "annotations":
                source.kind = "CVAT's XML"
                source.records += _cvat(tree, file)
                source.files.append(file)
    return source


def _voc(tree: ElementTree.Element, record: Record) -> Record:
    """Read a VOC file. Corners are taken as they stand, since tools disagree on whether they count from 0 or 1."""
    stated, boxes = tree.find("size"), []
    size = () if stated is None else stated_size(stated.findtext("width"), stated.findtext("height"))
    for item in tree.findall("object"):
        sides = {side.tag: side.text for box in item.findall("bndbox") for side in box}
        x0, y0, x1, y1 = [number(key, sides.get(key)) for key in ("xmin", "ymin", "xmax", "ymax")]
        corners = x0, y0, x1, y1
        for attribute in item.iter("attribute"):  # CVAT's.
            if attribute.findtext("name") == "rotation":
                corners = turned(corners, attribute.findtext("value"))
        boxes.append(Box(*corners, item.findtext("name", "").strip(), size, record.where))
    # What the file says of its image goes stale when the two are renamed, so its own name comes first.
    names = [*record.names, *spellings(tree.findtext("filename", "").strip())]
    return Record(record.where, names, boxes=boxes, subset=record.subset)


def _cvat(tree: ElementTree.Element, file: Path) -> Iterator[Record]:
    for image in tree.findall("image"):
        where, size = f"{file}, image {image.get('id')}", stated_size(image.get("width"), image.get("height"))
        labels, boxes = [], []
        for shape in image:
            if shape.tag == "box":
                corners = around([shape.get(key) for key in ("xtl", "ytl", "xbr", "ybr")])
            elif shape.tag == "ellipse":
                x, y, across, down = (number(key, shape.get(key)) for key in ("cx", "cy", "rx", "ry"))
                corners = x - across, y - down, x + across, y + down
            elif shape.tag == "mask":
                x, y, width, height = (number(key, shape.get(key)) for key in ("left", "top", "width", "height"))
                corners = x, y, x + width, y + height
            elif shape.get("points"):
                corners = around(shape.attrib["points"].replace(";", ",").split(","), least=1)
            else:  # A tag, or a shape that has no outline.
                labels.append(shape.attrib["label"])
                continue
            boxes.append(Box(*turned(corners, shape.get("rotation")), shape.attrib["label"], size, where))
        name, subset = image.attrib["name"], image.get("subset", "")
        names = [f"{subset}/{name}", name] if subset else [name]
        yield Record(where, names, labels, boxes, subset=subset_of([file.stem, subset]))
