"""Recognising the format of some annotations, and fitting their boxes to the images."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fixcore._utils.text import counted, progress
from fixcore.errors import FixcoreError
from fixcore.io.dataset import formats, masks, tables
from fixcore.io.dataset.names import ImageIndex
from fixcore.io.dataset.records import Box, Record, Report, reading
from fixcore.io.sources import image_size


class Annotations(NamedTuple):
    kind: str
    records: list[Record]
    files: list[Path]  # Those that were read.


def read_annotations(path: Path, files: list[Path], mask_files: list[Path], index: ImageIndex) -> Annotations:
    """`path` is one file, or the folder of `files`. Of several formats in a folder, the most exact is read."""
    if path.is_dir():
        found = next((one for one in _readings(path, files, mask_files, index) if one.records), None)
    elif path.suffix.lower() in (".xml", ".json"):
        found = next((one for one in _readings(path.parent, [path], [], index) if one.records), None)
    elif path.suffix.lower() in (".yaml", ".yml", ".zip"):
        raise FixcoreError(f"give the folder that holds the annotations, and not {path}")
    else:
        found = Annotations("a table", list(tables.read_boxes(path)), [path])
    if not found:
        kinds = "Pascal VOC, COCO or YOLO annotations, and no masks that are named after the images"
        raise FixcoreError(f"{path} holds no {kinds}")
    return found


def fit_boxes(matched: dict[Path, list[Record]], report: Report) -> dict[Path, list[Box]]:
    """The boxes of each image, in its own pixels. Only its header is read."""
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
                fitted, resized = _fit(record, size)
            boxes[path] += fitted
            scaled += [record.where] * resized
            flat += [record.where] * (len(record.boxes) - len(fitted))
    if scaled:
        report(f"Scaled the boxes that were drawn on resized copies: {len(scaled):,}, such as {scaled[0]}")
    if flat:
        report(f"Skipped {counted(len(flat), 'box')} with no area, such as in {flat[0]}")
    return boxes


def _fit(record: Record, size: tuple[int, int]) -> tuple[list[Box], bool]:
    """The boxes that have an area, in pixels of an image of this size, and whether they were for a resized copy."""
    width, height = size
    across, down = (1.0, 1.0) if record.relative else record.size or size
    resized = not record.relative and (across, down) != size
    if resized and abs(across / down * height / width - 1) > 0.01:
        turned = " once it is turned as its EXIF says" * ((down, across) == size)
        raise FixcoreError(f"its boxes are for an image of {across:g}×{down:g}, and this is {width}×{height}{turned}")
    boxes = []
    for x0, y0, x1, y1, label in record.boxes:
        if x1 < x0 or y1 < y0:
            raise FixcoreError("x1 and y1 are the far corner, and must be more than x0 and y0")
        if x1 == x0 or y1 == y0:  # A stray click.
            continue
        if not record.relative and max(x1, y1) <= 1 and min(x1 - x0, y1 - y0) < 1:
            raise FixcoreError("the box is under a pixel: give pixels, and not shares of the image")
        if not (0 <= (x0 + x1) / 2 <= across and 0 <= (y0 + y1) / 2 <= down):
            raise FixcoreError(f"the middle of a box is outside the {width}×{height} image")
        corners = x0 * width / across, y0 * height / down, x1 * width / across, y1 * height / down
        # YOLO's six decimals stand for whole pixels, to within a hundredth or so.
        x0, y0, x1, y1 = (round(value, 1 if record.relative else 6) for value in corners)
        boxes.append(Box(x0, y0, x1, y1, label))
    return boxes, resized


def _readings(root: Path, files: list[Path], mask_files: list[Path], index: ImageIndex) -> Iterator[Annotations]:
    def having(suffix: str) -> list[Path]:
        return [file for file in files if file.suffix.lower() == suffix]

    yield _read_each("Pascal VOC", having(".xml"), lambda file: list(formats.read_voc(file, root)))
    yield _read_each("COCO", having(".json"), lambda file: list(formats.read_coco(file)))

    texts = [file for file in having(".txt") if not formats.is_yolo_list(file)]
    if any(index.knows(file.stem) for file in texts):
        names = _Nearest(root, formats.YOLO_NAMES, formats.read_yolo_names)
        records = [formats.read_yolo(file, root, names.of(file)[1]) for file in texts]
        yield Annotations("YOLO", records, [*texts, *names.read])

    # CVAT writes each mask twice: by class, and by instance.
    chosen = [file for file in mask_files if "SegmentationClass" in file.parts] or mask_files
    legends, records = _Nearest(root, masks.LEGENDS, masks.read_legend), []
    for file in progress(chosen, "Reading masks"):
        name, legend = legends.of(file)
        records.append(masks.read_mask(file, root, legend, by_colour=name == "labelmap.txt"))
    yield Annotations("masks", records, [*mask_files, *legends.read])

    named = [file for file in having(".csv") if file.name in ("_annotations.csv", "annotations.csv", "boxes.csv")]
    yield _read_each("a table", named, lambda file: list(tables.read_boxes(file)))


def _read_each(kind: str, files: list[Path], read: Callable[[Path], list[Record]]) -> Annotations:
    found = {file: records for file in files if (records := read(file))}
    return Annotations(kind, [record for records in found.values() for record in records], list(found))


class _Nearest:
    """The list of classes for an annotation file: beside it, or above it, as far as two folders above the root."""

    def __init__(self, root: Path, names: Sequence[str], read: Callable[[Path], dict[int, str]]) -> None:
        self._root, self._names, self._read = root, names, read
        self._by_folder: dict[Path, Path | None] = {}
        self.read: dict[Path, dict[int, str]] = {}

    def of(self, file: Path) -> tuple[str, dict[int, str]]:
        if file.parent not in self._by_folder:
            folders = file.absolute().parents[: len(file.relative_to(self._root).parts) + 2]
            lists = (folder / name for folder in folders for name in self._names)
            self._by_folder[file.parent] = next(filter(os.path.isfile, lists), None)
        if not (found := self._by_folder[file.parent]):
            return "", {}
        if found not in self.read:
            self.read[found] = self._read(found)
        return found.name, self.read[found]
