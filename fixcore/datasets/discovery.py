"""Sorting a data set's files into photos, labels, annotations and lists of splits, and matching them to one another."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from fixcore._utils.text import counted
from fixcore.datasets.annotations import read_folder, read_given
from fixcore.datasets.boxes import has_area
from fixcore.datasets.manifest import Box, Options
from fixcore.datasets.manifest_table import add_own_columns
from fixcore.datasets.mask_detection import find_masks
from fixcore.datasets.path_matching import ImageIndex, absolute
from fixcore.datasets.readers.columns import LABEL, PATH
from fixcore.datasets.readers.folders import read_folders, subset_of
from fixcore.datasets.readers.label_table import read_label_table, read_roboflow_tables
from fixcore.datasets.readers.table import read_table
from fixcore.datasets.records import Record, RecordSet
from fixcore.errors import FixcoreError
from fixcore.io.folders import all_files, describe_passed_over, is_image


class Contents:
    """All that a data set's files say about its photos. Photos are known by their paths in the folder.

    The steps that choose splits and labels from this add to `left_out` and `notes`.
    """

    def __init__(self, folder: Path, options: Options) -> None:
        self.folder, self.options, self.notes = folder, options, list[str]()
        self._read_files()

        sources = [source for source in (self.table_source, self.annotation_source) if source]
        records = [record for source in sources for record in source.records]
        choice = options.folders or ("classes" if any(record.split for record in records) else None)
        self.places = read_folders(self.photos, labels_in(records), choice)
        # The folder may itself be one split, as valid/ and valid/images/ are.
        own_split = subset_of(Path(absolute(folder)).parts[-2 if folder.name == "images" else -1 :])
        self.index = ImageIndex(folder, {photo: place.split or own_split for photo, place in self.places.items()})
        self.table, self.annotations = self._match(self.table_source), self._match(self.annotation_source)
        self.boxes = self._collect_boxes()

    def _read_files(self) -> None:
        """Read the table and the annotations, and sort the other files into `photos`, `split_lists` and `left_out`."""
        options, root, names = self.options, Path(absolute(self.folder)), all_files(self.folder)
        images = [name for name in names if is_image(name)]
        table = _read_table(Path(options.labels), options) if options.labels else None
        masks = find_masks(self.folder, images) - {record.names[0] for record in (table.records if table else ())}
        photos = [image for image in images if image not in masks]
        if not photos:
            kinds = Counter(Path(name).suffix.lower() for name in names)
            raise FixcoreError(f"{self.folder} has no images" + (f". {describe_passed_over(kinds)}" if kinds else ""))
        others = {name: root / name for name in names if name in masks or not is_image(name)}

        annotations, nearby, files = None, list[Path](), list(others.values())
        if options.annotations:
            annotations, nearby = read_given(Path(absolute(Path(options.annotations))), root, files, photos, options)
        elif not table and not _has_class_folders(photos, options):
            annotations = read_folder(root, files, [file for file in files if is_image(file.name)], photos, options)
        self.table_source, self.annotation_source = table, annotations

        start = f"{absolute(root)}/"
        read = {absolute(file).removeprefix(start) for one in (table, annotations) if one for file in one.files}
        self.photos = [photo for photo in photos if photo not in read]
        self.left_out = {name: _why_unread(name) for name in others if name not in read}
        texts = [others[name] for name in self.left_out if name.lower().endswith(".txt")]
        configs = [file for file in (annotations.files if annotations else ()) if file.suffix in (".yaml", ".yml")]
        self.split_lists = list(dict.fromkeys([*configs, *texts, *nearby]))

    def _match(self, source: RecordSet | None) -> dict[str, list[Record]]:
        """The records of each photo. Those of absent photos go to `left_out`."""
        if source is None:
            return {}
        found, absent, moved_from = self.index.match(source.records)
        if not (found or absent):
            raise FixcoreError(f"{source.files[0]} lists no images")
        if not found:
            cause = f"there is no image {absent[0].names[0]!r} in {self.folder}, nor any other that is named"
            hint = ": if that is the wrong column, pass --path-column" if source.kind.startswith("a table") else ""
            raise FixcoreError(f"{absent[0].where}: {cause}{hint}")
        for record in absent:
            if (name := record.names[0]) in self.places:  # Another split's photo has this name.
                name = f"{record.subset}/{name}"
            self.left_out.setdefault(name or record.where, f"named in {source.kind}, but there is no such image")
        self.notes += [f"Read {source.kind}, for {counted(len(found), 'image')}.", *source.notes]
        if moved_from:
            self.notes.append(f"Its paths start with {moved_from}/, which is taken for {self.folder}.")
        return found

    def _collect_boxes(self) -> dict[str, list[Box]]:
        """Each photo's boxes. One that is in two files, such as train.json and trainval.json, counts once."""
        boxes, skipped = {}, list[Box]()
        for photo, records in (self.annotations or self.table).items():
            distinct = {(box[:4], box.label, box.size): box for record in records for box in record.boxes}
            boxes[photo] = list[Box]()
            for box in distinct.values():
                if not has_area(box):
                    skipped.append(box)
                elif box.label.isascii():
                    boxes[photo].append(box)
                else:
                    boxes[photo].append(box._replace(label=unicodedata.normalize("NFC", box.label)))
        if skipped:
            self.notes.append(f"Skipped {counted(len(skipped), 'box')} with no area, such as in {skipped[0].where}.")
        return boxes


def labels_in(records: Iterable[Record]) -> set[str]:
    """The labels that records give to their images and to their boxes."""
    labels = set[str]()
    for record in records:
        labels.update(record.labels, (box.label for box in record.boxes))
    return labels - {""}


def _why_unread(name: str) -> str:
    if is_image(name):
        return "a mask or a preview, not a photo"
    if name.lower().endswith((".csv", ".tsv", ".json", ".txt", ".xml", ".yaml", ".yml")):
        return "not read as labels or annotations"
    return "not an image that fixcore reads"


def _read_table(path: Path, options: Options) -> RecordSet:
    if not path.is_dir():
        table = read_table(path, [options.path_column or "path", *PATH, *LABEL])
        return add_own_columns(read_label_table(table, options), table)
    if not (source := read_roboflow_tables([path / name for name in all_files(path)])).files:
        raise FixcoreError(f"{path} is a folder with no _classes.csv: give the table itself as --labels")
    return source


def _has_class_folders(photos: list[str], options: Options) -> bool:
    """Whether photos are in folders of classes. Those under images/ may be batches, as CVAT's images/default/ is."""
    return any(place.label and not place.in_images for place in read_folders(photos, (), options.folders).values())
