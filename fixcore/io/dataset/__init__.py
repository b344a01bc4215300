"""From a folder, with a table of labels or annotations if there are any, to the labelled images of each split.

No photo is decoded here, and nothing is dropped without a report.
"""

import hashlib
import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fixcore._utils.text import counted, say
from fixcore.errors import FixcoreError
from fixcore.io import folders
from fixcore.io.dataset.annotations import fit_boxes, read_annotations
from fixcore.io.dataset.layout import Place, empty_classes, locate
from fixcore.io.dataset.masks import find_masks
from fixcore.io.dataset.names import ImageIndex
from fixcore.io.dataset.records import Box, Record, reading
from fixcore.io.dataset.tables import read_labels
from fixcore.io.sources import image_size

__all__ = ["Box", "Dataset", "Example", "fingerprint", "read_dataset"]

BACKGROUND, OBJECT = "background", "object"  # For classes that the data does not name.

Report = Callable[[str], None]
Labels = dict[Path, list[str]]  # Of the images whose labels are known. The background's are empty.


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
        _report_others(files, report)
        raise FixcoreError(f"{folder} has no images")
    places = locate(folder, photos, report)
    index, used = ImageIndex(places), [labels] if labels else []

    boxes: dict[Path, list[Box]] = {}
    if annotations:
        found = read_annotations(annotations, extra, [file for file in extra if _key(file) in masks], index)
        boxes, used = _boxes(_match(found.records, index, annotations, report), report), used + found.files
        count = sum(map(len, boxes.values()))
        report(f"Read {counted(count, 'box')} for {counted(len(boxes), 'image')} from {annotations}, as {found.kind}")
    read = set(map(_key, used))
    unread = [file for file in files if _key(file) not in read]
    if unused := [file for file in unread if _key(file) in masks]:
        report(f"Left out: {counted(len(unused), 'mask')}, such as {unused[0]}. Masks are read only as annotations")
    _report_others(unread, report)

    if labels:
        matched = _match(read_labels(labels), index, labels, report)
        known = {path: [name for record in records for name in record.labels] for path, records in matched.items()}
        _report_unlabelled(places, known, f"with no row in {labels}", report)
    elif not annotations or _folders_are_classes(places, boxes):
        known = {place.path: [place.folder] for place in places if place.folder}
        if not known:
            raise FixcoreError(_no_classes(folder, places))
        _report_unlabelled(places, known, "in no folder of a class", report)
        for empty in empty_classes(places, [*map(_key, used), *masks]):
            report(f"Left out: {empty} has no images")
    else:
        annotated = {place.split for place in places if place.path in boxes}
        known = {
            place.path: [box.label or OBJECT for box in boxes.get(place.path, [])]
            for place in places
            if place.split in annotated
        }
        _report_unlabelled(places, known, "in a split that has no annotations", report)
    dataset = _assemble(folder, [place for place in places if place.path in known], known, boxes, background)
    _report_odd_names(known, boxes, report)
    return dataset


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


def _match(records: Iterable[Record], index: ImageIndex, source: Path, report: Report) -> dict[Path, list[Record]]:
    matched: dict[Path, list[Record]] = {}
    absent = []
    for record in records:
        with reading(record.where):
            path = index.find(record.names, record.split)
        (matched.setdefault(path, []) if path else absent).append(record)
    if not (matched or absent):
        raise FixcoreError(f"{source} lists no images")
    if not matched:
        raise FixcoreError(f"{absent[0].where}: there is no image {absent[0].names[0]!r}, nor any other that is named")
    if absent:
        count = f"{len(absent):,} {'entry' if len(absent) == 1 else 'entries'}"
        report(f"Skipped {count} for images that are not there, such as {absent[0].names[0]!r} ({absent[0].where})")
    return matched


def _boxes(matched: dict[Path, list[Record]], report: Report) -> dict[Path, list[Box]]:
    boxes: dict[Path, list[Box]] = {path: [] for path in matched}
    scaled: list[str] = []
    flat: list[str] = []
    for path, records in matched.items():
        if not any(record.boxes for record in records):
            continue
        try:
            size = image_size(path)
        except FixcoreError:  # Whoever decodes it will report it.
            continue
        for record in records:
            with reading(record.where):
                fitted, resized = fit_boxes(record, size)
            boxes[path] += fitted
            scaled += [record.where] * resized
            flat += [record.where] * (len(record.boxes) - len(fitted))
    if scaled:
        report(f"Scaled the boxes that were drawn on resized copies: {len(scaled):,}, such as {scaled[0]}")
    if flat:
        report(f"Skipped {counted(len(flat), 'box')} with no area, such as in {flat[0]}")
    return boxes


def _folders_are_classes(places: list[Place], boxes: dict[Path, list[Box]]) -> bool:
    """Rather than batches, such as CVAT's images/default/."""
    names = {place.folder for place in places} - {""}
    drawn = {box.label for some in boxes.values() for box in some} - {""}
    if not names or any(
        boxes.get(place.path) and not place.folder and place.split in ("", "train") for place in places
    ):
        return False
    return not drawn or bool(names & drawn) or (len(names) > 1 and not any(place.wrapped for place in places))


def _assemble(
    folder: Path, places: list[Place], known: Labels, boxes: dict[Path, list[Box]], background: str | None
) -> Dataset:
    known = {path: sorted({unicodedata.normalize("NFC", name) for name in names}) for path, names in known.items()}
    training = [place for place in places if place.split in ("", "train")]
    background = background or _background(places, training, known, boxes)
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


def _background(places: list[Place], training: list[Place], known: Labels, boxes: dict[Path, list[Box]]) -> str:
    """The folder of the images with no label, or else the one class in which nothing is boxed."""
    named = {name for names in known.values() for name in names}
    if homes := {place.folder for place in places if not known[place.path]}:
        home = homes.pop()
        alone = home and not homes and not any(known[place.path] for place in places if place.folder == home)
        return home if alone and home not in named else BACKGROUND
    boxed = {name for place in training if boxes.get(place.path) for name in known[place.path]}
    bare = {name for place in training for name in known[place.path]} - boxed
    return bare.pop() if boxed and len(bare) == 1 else ""


def _no_classes(folder: Path, places: list[Place]) -> str:
    names = list(dict.fromkeys(place.path.parent.name for place in places if place.split))
    where = f"no folders of classes in its {' and '.join(names)}" if names else "no images in folders of their class"
    return f"{folder} has {where}, as in {'train/' * bool(names)}cats/1.jpg: make some, or give labels or annotations"


def _report_unlabelled(places: list[Place], known: Labels, why: str, report: Report) -> None:
    for split in ("", "train", "val", "test"):
        if paths := [place.path for place in places if place.split == split and place.path not in known]:
            report(f"Left out: {counted(len(paths), 'image')} {why}, such as {paths[0]}")


def _report_odd_names(known: Labels, boxes: dict[Path, list[Box]], report: Report) -> None:
    classes = {name for names in known.values() for name in names}
    spellings = Counter(map(str.casefold, classes))
    if alike := sorted(name for name in classes if spellings[name.casefold()] > 1):
        report(f"These are separate classes, though they differ only in case: {', '.join(alike)}")
    if others := sorted({box.label for path in known for box in boxes.get(path, [])} - classes - {""}):
        report(f"Boxes of {', '.join(others[:20])} count for their image's label, as no image is labelled so")


def _report_others(files: Sequence[Path], report: Report) -> None:
    if suffixes := Counter(file.suffix.lower() for file in files if not folders.is_image(file.name)):
        report(folders.describe_passed_over(suffixes))
