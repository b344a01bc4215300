"""labelme's own JSON, a file for each image."""

import math
from typing import Any

from fixcore.datasets.boxes import around
from fixcore.datasets.manifest import Box
from fixcore.datasets.records import Record, stated_size

_NOT_CLASSES = ("__ignore__", "_background_")


def is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and {"shapes", "imagePath"} <= document.keys()


def read_labelme(document: dict[str, Any], record: Record) -> list[Record]:
    """The image's record, or none if it is flagged to be ignored."""
    flags = [name for name, chosen in (document.get("flags") or {}).items() if chosen]
    size, boxes = stated_size(document.get("imageWidth"), document.get("imageHeight")), []
    for shape in document["shapes"]:
        points = shape["points"]
        if shape.get("shape_type") == "circle":  # Its middle, and a point on it.
            (x, y), radius = points[0], math.dist(*points)
            points = [(x - radius, y - radius), (x + radius, y + radius)]
        if shape["label"] not in _NOT_CLASSES:
            corners = around([value for point in points for value in point], least=1)
            boxes.append(Box(*corners, shape["label"].strip(), size, record.where))
    names, labels = [*record.names, document["imagePath"]], [name for name in flags if name not in _NOT_CLASSES]
    return [] if "__ignore__" in flags else [record._replace(names=names, labels=labels, boxes=boxes)]
