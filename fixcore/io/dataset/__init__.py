"""From a folder, with a table of labels or annotations if there are any, to the labelled images of each split.

No photo is decoded here, and nothing is dropped without a report.
"""

import hashlib
import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fixcore._utils.text import counted, say
from fixcore.errors import FixcoreError
from fixcore.io import folders
from fixcore.io.dataset import labelling
from fixcore.io.dataset.annotations import fit_boxes, read_annotations
from fixcore.io.dataset.formats import read_split_lists
from fixcore.io.dataset.layout import Place, empty_classes, locate
from fixcore.io.dataset.masks import find_masks
from fixcore.io.dataset.names import ImageIndex, match_records
from fixcore.io.dataset.records import Box, Record, Report, reading
from fixcore.io.dataset.tables import read_labels

__all__ = ["Box", "Dataset", "Example", "fingerprint", "read_dataset"]


@dataclass(frozen=True)
class Example:
    path: Path
    labels: tuple[str, ...]  # Never empty: an image with nothing in it has the background's name.
    boxes: tuple[Box, ...] = ()  # Each has a label that is a class, or "" if it is not known which.


@dataclass(frozen=True)
class Dataset:
    folder: Path
    train: list[Example]  # In file order. All the images, if the folder has no splits.
    val: list[Example]
    test: list[Example]
    classes: tuple[str, ...]  # Those of `train`.
    background: str  # The class that means "nothing to find", or "".
    has_splits: bool

    @property
    def multilabel(self) -> bool:
        return any(len(example.labels) > 1 for example in self.train)


def read_dataset(
    folder: Path,
    *,
    labels: Path | None = None,
    annotations: Path | None = None,
    background: str | None = None,
    report: Report = say,
) -> Dataset:
    """Labels come from the table, or else from folders of classes, or else from the annotations."""
    files = folders.all_files(folder)
    extra = [] if annotations is None or not os.path.isdir(annotations) else folders.all_files(annotations)  # noqa: PTH112
    photos, masks = _photos_and_masks(folder, files, annotations, extra)
    if not photos:
        _report_unread(files, masks, report)
        raise FixcoreError(f"{folder} has no images")
    places = locate(folder, photos, report)
    index, used = ImageIndex(places), [labels] if labels else []
    rows = match_records(read_labels(labels), index, labels, report) if labels else {}
    if not any(place.split for place in places):
        lists = read_split_lists(list(dict.fromkeys(map(_key, files + extra))), index)
        listed = [match_records(records, index, file, report) for file, records in lists.items()]
        places, used = _with_stated_splits(places, [rows, *listed]), [*used, *lists]

    boxes: dict[Path, list[Box]] = {}
    if annotations:
        found = read_annotations(annotations, extra, [file for file in extra if _key(file) in masks], index)
        boxes, used = fit_boxes(match_records(found.records, index, annotations, report), report), used + found.files
        count = sum(map(len, boxes.values()))
        report(f"Read {counted(count, 'box')} for {counted(len(boxes), 'image')} from {annotations}, as {found.kind}")
    read = set(map(_key, used))
    _report_unread([file for file in files if _key(file) not in read], masks, report)

    if labels:
        known = labelling.from_table(places, rows, labels, report)
    elif annotations and not labelling.folders_are_classes(places, boxes):
        known = labelling.from_boxes(places, boxes, report)
    else:
        known = labelling.from_folders(places, folder, report)
        for empty in empty_classes(places, [*read, *masks]):
            report(f"Left out: {empty} has no images")
    labelling.report_odd_names(known, boxes, report)
    return _assemble(folder, [place for place in places if place.path in known], known, boxes, background)


def fingerprint(path: Path) -> str:
    """Eight hex digits that tell a file from others, wherever it is moved. Large files are only sampled."""
    with reading(path), path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        digest = hashlib.blake2b(str(size).encode(), digest_size=4)
        for start in range(0, size, max(size // 16, 2**14)):
            file.seek(start)
            digest.update(file.read(2**14))
    return digest.hexdigest()


def _key(path: Path) -> Path:
    """One spelling for a file that is reached from two folders."""
    return Path(os.path.abspath(path))  # noqa: PTH100 (Path.resolve would follow links, and merge their files)


def _photos_and_masks(
    folder: Path, files: list[Path], annotations: Path | None, extra: list[Path]
) -> tuple[list[Path], set[Path]]:
    images = dict.fromkeys(_key(file) for file in files + extra if folders.is_image(file.name))
    apart = _key(annotations) if annotations and not _key(folder).is_relative_to(_key(annotations)) else None
    masks = find_masks(list(images), apart)
    return [file for file in files if (key := _key(file)) in images and key not in masks], masks


def _with_stated_splits(places: list[Place], statements: list[dict[Path, list[Record]]]) -> list[Place]:
    """The last word on an image counts. If any has a split, those that have none are for training."""
    stated = {path: records[0].split for some in statements for path, records in some.items() if records[0].split}
    return [place._replace(split=stated.get(place.path, "train")) for place in places] if stated else places


def _assemble(
    folder: Path, places: list[Place], known: labelling.Labels, boxes: dict[Path, list[Box]], background: str | None
) -> Dataset:
    known = {path: sorted({unicodedata.normalize("NFC", name) for name in names}) for path, names in known.items()}
    background = background or labelling.background_name(places, known, boxes)
    labels = {
        path: tuple(name for name in names if name != background) or (background,) for path, names in known.items()
    }
    every = {name for names in labels.values() for name in names}

    splits: dict[str, list[Example]] = {"train": [], "val": [], "test": []}
    for path, split, *_ in places:
        sole = labels[path][0] if len(labels[path]) == 1 else ""
        own = sorted(box if box.label in every else box._replace(label=sole) for box in boxes.get(path, []))
        splits[split or "train"].append(Example(path, labels[path], tuple(own)))

    classes = sorted({name for example in splits["train"] for name in example.labels})
    if all(name.isascii() and name.isdigit() for name in classes):
        classes.sort(key=lambda name: (len(name.lstrip("0")), name.lstrip("0")))
    has_splits = any(place.split for place in places)
    return Dataset(folder, splits["train"], splits["val"], splits["test"], tuple(classes), background, has_splits)


def _report_unread(files: Sequence[Path], masks: set[Path], report: Report) -> None:
    if unused := [file for file in files if _key(file) in masks]:
        report(f"Left out: {counted(len(unused), 'mask')}, such as {unused[0]}. Masks are read only as annotations")
    if suffixes := Counter(file.suffix.lower() for file in files if not folders.is_image(file.name)):
        report(folders.describe_passed_over(suffixes))
