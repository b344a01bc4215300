"""The labels of each image, from a table, its folder or its boxes, and the name of the background."""

from collections import Counter
from pathlib import Path

from fixcore._utils.text import counted
from fixcore.errors import FixcoreError
from fixcore.io.dataset.layout import Place
from fixcore.io.dataset.records import Box, Record, Report

BACKGROUND, OBJECT = "background", "object"  # For classes that the data does not name.

Labels = dict[Path, list[str]]  # Of the images whose labels are known. The background's are empty.


def from_table(places: list[Place], rows: dict[Path, list[Record]], table: Path, report: Report) -> Labels:
    known = {path: [name for record in records for name in record.labels] for path, records in rows.items()}
    _report_unlabelled(places, known, f"with no row in {table}", report)
    return known


def from_folders(places: list[Place], root: Path, report: Report) -> Labels:
    if not (known := {place.path: [place.folder] for place in places if place.folder}):
        raise FixcoreError(_no_classes(root, places))
    _report_unlabelled(places, known, "in no folder of a class", report)
    return known


def from_boxes(places: list[Place], boxes: dict[Path, list[Box]], report: Report) -> Labels:
    annotated = {place.split for place in places if place.path in boxes}
    paths = [place.path for place in places if place.split in annotated]
    known = {path: [box.label or OBJECT for box in boxes.get(path, [])] for path in paths}
    _report_unlabelled(places, known, "in a split that has no annotations", report)
    return known


def folders_are_classes(places: list[Place], boxes: dict[Path, list[Box]]) -> bool:
    """Rather than batches, such as CVAT's images/default/."""
    names = {place.folder for place in places} - {""}
    drawn = {box.label for some in boxes.values() for box in some} - {""}
    if not names or any(
        boxes.get(place.path) and not place.folder and place.split in ("", "train") for place in places
    ):
        return False
    return not drawn or bool(names & drawn) or (len(names) > 1 and not any(place.wrapped for place in places))


def background_name(places: list[Place], known: Labels, boxes: dict[Path, list[Box]]) -> str:
    """The folder of the images with no label, or else the one class in which nothing is boxed."""
    named = {name for names in known.values() for name in names}
    if homes := {place.folder for place in places if not known[place.path]}:
        home = homes.pop()
        alone = home and not homes and not any(known[place.path] for place in places if place.folder == home)
        return home if alone and home not in named else BACKGROUND
    training = [place for place in places if place.split in ("", "train")]
    boxed = {name for place in training if boxes.get(place.path) for name in known[place.path]}
    bare = {name for place in training for name in known[place.path]} - boxed
    return bare.pop() if boxed and len(bare) == 1 else ""


def report_odd_names(known: Labels, boxes: dict[Path, list[Box]], report: Report) -> None:
    classes = {name for names in known.values() for name in names}
    spellings = Counter(map(str.casefold, classes))
    if alike := sorted(name for name in classes if spellings[name.casefold()] > 1):
        report(f"These are separate classes, though they differ only in case: {', '.join(alike)}")
    if others := sorted({box.label for path in known for box in boxes.get(path, [])} - classes - {""}):
        report(f"Boxes of {', '.join(others[:20])} count for their image's label, as no image is labelled so")


def _no_classes(folder: Path, places: list[Place]) -> str:
    names = list(dict.fromkeys(place.path.parent.name for place in places if place.split))
    where = f"no folders of classes in its {' and '.join(names)}" if names else "no images in folders of their class"
    return f"{folder} has {where}, as in {'train/' * bool(names)}cats/1.jpg: make some, or give labels or annotations"


def _report_unlabelled(places: list[Place], known: Labels, why: str, report: Report) -> None:
    for split in ("", "train", "val", "test"):
        if paths := [place.path for place in places if place.split == split and place.path not in known]:
            report(f"Left out: {counted(len(paths), 'image')} {why}, such as {paths[0]}")
