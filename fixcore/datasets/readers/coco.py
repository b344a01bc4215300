"""COCO's JSON, as COCO itself, CVAT, Label Studio, labelme and Roboflow write it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fixcore.datasets.boxes import Corners, around, turned
from fixcore.datasets.manifest import SHARES, Box
from fixcore.datasets.path_matching import absolute, spellings
from fixcore.datasets.readers.folders import subset_of
from fixcore.datasets.records import Record, number, stated_size
from fixcore.errors import FixcoreError

OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")  # Beside instances_*.json.


def is_coco(document: Any) -> bool:
    if not (isinstance(document, dict) and {"images", "annotations"} <= document.keys()):
        return False
    return not any("caption" in annotation for annotation in document["annotations"][:1])


def read_coco(document: dict[str, Any], file: Path) -> Iterator[Record]:
    classes = {one["id"]: str(one["name"]).strip() for one in document.get("categories") or []}
    annotations: dict[Any, list[dict[str, Any]]] = {image["id"]: [] for image in document["images"]}
    if len(annotations) < len(document["images"]):
        raise FixcoreError("two of its images have the same id")
    for one in document["annotations"]:
        if one["image_id"] not in annotations or (classes and one["category_id"] not in classes):
            raise FixcoreError(f"annotation {one.get('id')} is of an image or a category that is not listed")
        annotations[one["image_id"]].append(one)

    info = document.get("info")
    from_label_studio = isinstance(info, dict) and info.get("contributor") == "Label Studio"
    subset = subset_of([file.parent.name, *re.split(r"[_. -]", file.stem)])
    # The images of annotations/instances_NAME.json are in NAME/, or in CVAT's images/NAME/.
    homes = [file.parent.parent / above / file.stem.partition("_")[2] for above in ("images", "")]
    folder = absolute(next((home for home in homes if "_" in file.stem and home.is_dir()), file.parent))
    for image in document["images"]:
        where, size = f"{file}, image {image['id']}", stated_size(image.get("width"), image.get("height"))
        labels, boxes = [], []
        for one in annotations[image["id"]]:
            label = classes[one["category_id"]] if classes else ""
            if not (one.get("bbox") or one.get("segmentation")):
                labels.append(label)
            elif from_label_studio:
                boxes.append(_label_studio_box(one, label, size, where))
            else:
                boxes.append(Box(*_corners(one), label, size, where))
        yield Record(where, spellings(str(image["file_name"])), labels, boxes, subset=subset, relative_to=folder)


def _corners(annotation: dict[str, Any]) -> Corners:
    if not annotation.get("bbox"):
        return around([value for polygon in annotation["segmentation"] for value in polygon])
    if len(annotation["bbox"]) != 4:
        raise FixcoreError(f"the bbox of annotation {annotation.get('id')} must be x, y, width and height")
    x, y, width, height = (number("each part of a bbox", value) for value in annotation["bbox"])
    attributes = annotation.get("attributes")  # CVAT gives a box as it was before it was turned.
    return turned((x, y, x + width, y + height), attributes.get("rotation") if isinstance(attributes, dict) else 0)


def _label_studio_box(annotation: dict[str, Any], label: str, size: tuple[float, ...], where: str) -> Box:
    """A box from Label Studio, which states the size before any turn by EXIF, and scales only polygons to that."""
    x0, y0, x1, y1 = _corners(annotation)
    if size and annotation.get("segmentation"):
        return Box(x0 / size[0], y0 / size[1], x1 / size[0], y1 / size[1], label, SHARES, where)
    return Box(x0, y0, x1, y1, label, (), where)
