"""Data sets. Whatever its format, each is read into a manifest, which is all that training and scoring see."""

from collections import Counter
from pathlib import Path

from fixcore._utils.files import StrPath
from fixcore.datasets.copies import identical_files, leaked
from fixcore.datasets.discovery import Contents
from fixcore.datasets.labelling import choose_background, label_photos
from fixcore.datasets.manifest import Box, Manifest, Options, Row
from fixcore.datasets.splitting import group_photos, split_photos

__all__ = ["Box", "Manifest", "Options", "Row", "read_manifest"]


def read_manifest(folder: StrPath, options: Options | None = None, model_background: str = "") -> Manifest:
    """Read a data set, without decoding any photo.

    Labels come from the table, or else from folders of classes, or else from the annotations.
    `model_background` stands in for `options.background`, but need not be among the classes.
    """
    folder = Path(folder)
    contents = Contents(folder, options or Options())
    splits, groups = split_photos(contents), group_photos(contents)
    labels = label_photos(contents, splits)
    background = choose_background(contents, labels, splits, model_background)
    classes = {background, *(name for names in labels.values() for name in names)} - {""}

    rows, left_out = {}, contents.left_out
    for photo, names in labels.items():
        if not (names or background):
            left_out[photo] = "no label, and --background is none"
            continue
        own = tuple(sorted(names - {background})) or (background,)
        sole = own[0] if len(own) == 1 else ""  # A box whose label is no class takes that of its image.
        drawn = contents.boxes.get(photo, ())
        boxes = tuple(box if box.label in classes else box._replace(label=sole) for box in drawn)
        rows[photo] = Row(folder / photo, splits[photo], own, boxes, groups.get(photo, ""))
    copies = identical_files(folder, list(rows))
    left_out |= leaked(copies, {photo: row.split for photo, row in rows.items()})

    kept = [row for photo, row in rows.items() if photo not in left_out]
    has_splits = any(split != "train" for split in splits.values())
    notes = contents.notes + _notes_on_classes(contents, classes)
    return Manifest(folder, kept, background, has_splits, left_out, copies, notes)


def _notes_on_classes(contents: Contents, classes: set[str]) -> list[str]:
    notes, spellings = [], Counter(map(str.casefold, classes))
    if alike := sorted(name for name in classes if spellings[name.casefold()] > 1):
        notes.append(f"These are separate classes, though they differ only in case: {', '.join(alike)}.")
    if others := sorted({box.label for boxes in contents.boxes.values() for box in boxes} - classes - {""}):
        notes.append(f"Boxes of {', '.join(others[:20])} count for their image's label, as no class has that name.")
    return notes
