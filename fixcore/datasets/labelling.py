"""Each photo's labels, from a table, its folder or its annotations, and which class is the background."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping

from fixcore._utils.text import counted
from fixcore.datasets.discovery import Contents, labels_in
from fixcore.datasets.readers.folders import OUTSIDE
from fixcore.errors import FixcoreError, UsageError

BACKGROUND, OBJECT = "background", "object"  # For classes that the data does not name.

Labels = dict[str, set[str]]  # Of the photos whose labels are known. One with nothing in it has none.


def label_photos(contents: Contents, splits: Mapping[str, str]) -> Labels:
    if contents.table:
        found = {photo: [name for row in rows for name in row.labels] for photo, rows in contents.table.items()}
        reason = "no row in the table of labels"
    elif contents.annotations and not _folders_are_classes(contents):
        found = _from_annotations(contents, splits)
        reason = "the annotations do not mention it (if it shows nothing, pass --unlisted background)"
    else:
        found = {photo: [place.label] for photo, place in contents.places.items() if place.label}
        reason = "in no folder of a class"
        if not found.keys() & splits.keys():
            raise FixcoreError(
                f"{contents.folder} has no images in folders of their class, as in cats/1.jpg or train/cats/1.jpg:"
                " make some, or pass --labels or --annotations. If a folder such as test/ is a class: --folders classes"
            )
    labels = {}
    for photo in splits:
        if photo in found:
            labels[photo] = {unicodedata.normalize("NFC", name) for name in found[photo]}
        else:
            contents.left_out.setdefault(photo, reason)
    return labels


def choose_background(contents: Contents, labels: Labels, splits: Mapping[str, str], of_model: str) -> str:
    """The background: the class that is named, or else the photos with no label, or else the one with no boxes."""
    classes = {name for names in labels.values() for name in names}
    unlabelled = [photo for photo, names in labels.items() if not names]
    given = unicodedata.normalize("NFC", contents.options.background or of_model)
    if given in classes or (given and given == of_model):
        return given
    if given == "none":
        return ""
    if given and not unlabelled:
        raise UsageError(f"the background {given!r} is not one of the classes {', '.join(sorted(classes)[:50])}")

    stated = contents.table_source.background if contents.table_source else None
    if given or (stated and (stated in classes or unlabelled)):
        return given or stated or ""
    if unlabelled:  # They are named after their folder, if they have one to themselves.
        home = contents.places[unlabelled[0]].label
        to_themselves = [photo for photo in labels if contents.places[photo].label == home] == unlabelled
        return home if home and to_themselves and home not in classes else BACKGROUND
    training = [photo for photo in labels if splits[photo] == "train"]
    boxed = {name for photo in training if contents.boxes.get(photo) for name in labels[photo]}
    unboxed = {name for photo in training for name in labels[photo]} - boxed
    return unboxed.pop() if boxed and len(unboxed) == 1 and stated is None else ""


def _from_annotations(contents: Contents, splits: Mapping[str, str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for photo, records in contents.annotations.items():
        names = [name for record in records for name in record.labels]
        names += [box.label or OBJECT for box in contents.boxes[photo]]
        if names or not any(record.boxes for record in records):
            found[photo] = names
        else:
            contents.left_out[photo] = "its only boxes have no area"

    annotated, unlisted = {splits.get(photo) for photo in contents.annotations}, []
    for photo, split in splits.items():
        if split not in annotated:
            contents.left_out[photo] = "nothing in its split is annotated"
        elif photo not in contents.annotations:
            unlisted.append(photo)
    choice, source = contents.options.unlisted, contents.annotation_source
    if unlisted and (choice == "background" or (not choice and source and source.omits_empty)):
        found |= {photo: [] for photo in unlisted}
        contents.notes.append(
            f"Taken to show nothing: {counted(len(unlisted), 'image')} without annotations, such as {unlisted[0]}."
            " If nobody has looked at them, pass --unlisted skip."
        )
    return found


def _folders_are_classes(contents: Contents) -> bool:
    """Whether the folders of annotated photos are classes, and not batches such as day1/ and day2/."""
    places = contents.places.values()
    folders = {place.label for place in places if place.split != OUTSIDE} - {""}
    if not folders or contents.options.folders == "batches":
        return False
    homes = defaultdict(set)  # The folders in which the annotations have each label.
    for photo, records in contents.annotations.items():
        for name in labels_in(records):
            homes[name].add(contents.places[photo].label)
    if contents.options.folders == "classes" or homes.keys() & folders or (len(folders) > 1 and not homes):
        return True
    if len(folders) == 1 or any(place.in_images for place in places):
        return False
    if all(len(some) == 1 for some in homes.values()):  # The annotations may name kinds of each folder's class.
        contents.notes.append("The folders are the classes. If they are only batches, pass --folders batches.")
        return True
    raise FixcoreError(
        f"the classes could be the folders, such as {min(folders)}/, or the annotations', such as {min(homes)}:"
        " pass --folders classes, or batches"
    )
