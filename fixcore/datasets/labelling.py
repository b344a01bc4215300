"""Each photo's labels, from a table, its folder or its annotations, and which class is the background."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping

from fixcore._utils.text import counted
from fixcore.datasets.evidence import Evidence, labels_in
from fixcore.datasets.readers.folders import OUTSIDE
from fixcore.errors import FixcoreError, UsageError

BACKGROUND, OBJECT = "background", "object"  # For classes that the data does not name.

Labels = dict[str, set[str]]  # Of the photos whose labels are known. One with nothing in it has none.


def label_photos(evidence: Evidence, splits: Mapping[str, str]) -> Labels:
    if evidence.table:
        found = {photo: [name for row in rows for name in row.labels] for photo, rows in evidence.table.items()}
        reason = "no row in the table of labels"
    elif evidence.annotations and not _folders_are_classes(evidence):
        found = _from_annotations(evidence, splits)
        reason = "the annotations do not mention it (if it shows nothing, pass --unlisted background)"
    else:
        found = {photo: [place.label] for photo, place in evidence.places.items() if place.label}
        reason = "in no folder of a class"
        if not found.keys() & splits.keys():
            raise FixcoreError(
                f"{evidence.folder} has no images in folders of their class, as in cats/1.jpg or train/cats/1.jpg:"
                " make some, or pass --labels or --annotations. If a folder such as test/ is a class: --folders classes"
            )
    labels = {}
    for photo in splits:
        if photo in found:
            labels[photo] = {unicodedata.normalize("NFC", name) for name in found[photo]}
        else:
            evidence.left_out.setdefault(photo, reason)
    return labels


def choose_background(evidence: Evidence, labels: Labels, splits: Mapping[str, str], of_model: str) -> str:
    """The class that is named as that, or else the photos with no label, or else the one class with no boxes."""
    classes = {name for names in labels.values() for name in names}
    bare = [photo for photo, names in labels.items() if not names]
    given = unicodedata.normalize("NFC", evidence.options.background or of_model)
    if given in classes or (given and given == of_model):
        return given
    if given == "none":
        return ""
    if given and not bare:
        raise UsageError(f"the background {given!r} is not one of the classes {', '.join(sorted(classes)[:50])}")

    stated = evidence.files.table.background if evidence.files.table else None
    if given or (stated and (stated in classes or bare)):
        return given or stated or ""
    if bare:  # They are named after their folder, if they have one to themselves.
        home = evidence.places[bare[0]].label
        to_themselves = [photo for photo in labels if evidence.places[photo].label == home] == bare
        return home if home and to_themselves and home not in classes else BACKGROUND
    training = [photo for photo in labels if splits[photo] == "train"]
    boxed = {name for photo in training if evidence.boxes.get(photo) for name in labels[photo]}
    unboxed = {name for photo in training for name in labels[photo]} - boxed
    return unboxed.pop() if boxed and len(unboxed) == 1 and stated is None else ""


def _from_annotations(evidence: Evidence, splits: Mapping[str, str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for photo, records in evidence.annotations.items():
        names = [name for record in records for name in record.labels]
        names += [box.label or OBJECT for box in evidence.boxes[photo]]
        if names or not any(record.boxes for record in records):
            found[photo] = names
        else:
            evidence.left_out[photo] = "its only boxes have no area"

    annotated, unlisted = {splits.get(photo) for photo in evidence.annotations}, []
    for photo, split in splits.items():
        if split not in annotated:
            evidence.left_out[photo] = "nothing in its split is annotated"
        elif photo not in evidence.annotations:
            unlisted.append(photo)
    choice, source = evidence.options.unlisted, evidence.files.annotations
    if unlisted and (choice == "background" or (not choice and source and source.omits_empty)):
        found |= {photo: [] for photo in unlisted}
        evidence.notes.append(
            f"Taken to show nothing: {counted(len(unlisted), 'image')} without annotations, such as {unlisted[0]}."
            " If nobody has looked at them, pass --unlisted skip."
        )
    return found


def _folders_are_classes(evidence: Evidence) -> bool:
    """Rather than batches, such as day1/ and day2/."""
    places = evidence.places.values()
    folders = {place.label for place in places if place.split != OUTSIDE} - {""}
    if not folders or evidence.options.folders == "batches":
        return False
    homes = defaultdict(set)  # The folders in which the annotations have each label.
    for photo, records in evidence.annotations.items():
        for name in filter(None, labels_in(records)):
            homes[name].add(evidence.places[photo].label)
    if evidence.options.folders == "classes" or homes.keys() & folders or (len(folders) > 1 and not homes):
        return True
    if len(folders) == 1 or any(place.in_images for place in places):
        return False
    if all(len(some) == 1 for some in homes.values()):  # The annotations may name kinds of each folder's class.
        evidence.notes.append("The folders are the classes. If they are only batches, pass --folders batches.")
        return True
    raise FixcoreError(
        f"the classes could be the folders, such as {min(folders)}/, or the annotations', such as {min(homes)}:"
        " pass --folders classes, or batches"
    )
