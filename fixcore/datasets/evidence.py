"""All that a data set's files say about each of its photos, before any of it is decided."""

import unicodedata
from pathlib import Path

from fixcore._utils.text import counted
from fixcore.datasets.boxes import has_area
from fixcore.datasets.discovery import discover
from fixcore.datasets.manifest import Box, Options
from fixcore.datasets.names import ImageIndex, absolute
from fixcore.datasets.readers.folders import read_folders, subset_of
from fixcore.datasets.records import Record, Source
from fixcore.errors import FixcoreError


class Evidence:
    """Its mappings are by each photo's path in the folder. Whoever decides adds to `left_out` and `notes`."""

    def __init__(self, folder: Path, options: Options) -> None:
        self.folder, self.options, self.files = folder, options, discover(folder, options)
        self.left_out, self.notes = dict(self.files.unread), list[str]()

        records = [one for source in (self.files.table, self.files.annotations) if source for one in source.records]
        choice = options.folders or ("classes" if any(record.split for record in records) else None)
        self.places = read_folders(self.files.photos, set(labels_in(records)) - {""}, choice)
        own = subset_of(Path(absolute(folder)).parts[-2 if folder.name == "images" else -1 :])
        self.index = ImageIndex(folder, {photo: place.split or own for photo, place in self.places.items()})
        self.table, self.annotations = self._match(self.files.table), self._match(self.files.annotations)

        self.boxes: dict[str, list[Box]] = {}
        skipped = []
        for photo, some in (self.annotations or self.table).items():
            # A box may be in two files, such as train.json and trainval.json.
            boxes = list({box[:6]: _composed(box) for record in some for box in record.boxes}.values())
            self.boxes[photo] = list(filter(has_area, boxes))
            if len(self.boxes[photo]) < len(boxes):
                skipped += [box for box in boxes if not has_area(box)]
        if skipped:
            self.notes.append(f"Skipped {counted(len(skipped), 'box')} with no area, such as in {skipped[0].where}.")

    def _match(self, source: Source | None) -> dict[str, list[Record]]:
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


def _composed(box: Box) -> Box:
    return box if box.label.isascii() else box._replace(label=unicodedata.normalize("NFC", box.label))


def labels_in(records: list[Record]) -> list[str]:
    """Those that they give to the image, and those of their boxes, which may be ""."""
    return [name for record in records for name in (*record.labels, *(box.label for box in record.boxes))]
