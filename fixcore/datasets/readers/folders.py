"""What the folders above an image mean: its split, and its class."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from fixcore.errors import FixcoreError

Folder = tuple[str, ...]

OUTSIDE = "outside"  # The split of a folder that is beside train/, and is no split itself.

_SPLIT = re.compile(
    r"(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ate|ation)?)?|dev|eval)|(?P<test>test(?:ing)?|h[eo]ld[ _-]?out))"
    r"(?:[ _-]?(?:set|data|dataset|images|split|\d+))?",
    re.IGNORECASE,
)
_ALSO_A_WORD = re.compile(r"(train(ing)?|valid|dev|test(ing)?)[ _-]?\d{0,3}", re.IGNORECASE)  # So it may be a class.
_IMAGES = re.compile(r"(jpeg|png)?images|imgs?|data", re.IGNORECASE)


class Place(NamedTuple):
    split: str = ""
    label: str = ""  # The folder that would be its class.
    in_images: bool = False  # Whether it is under a folder like images/, where tools keep batches of photos.


def split_named(name: str) -> str:
    """The split that a name such as Training, valid or test2017 stands for, or ""."""
    match = _SPLIT.fullmatch(name)
    return (match.lastgroup or "") if match else ""


def subset_of(folders: Iterable[str]) -> str:
    """The split that the nearest of some folders stands for. CVAT's YOLO export calls them obj_NAME_data."""
    splits = [split for name in folders if (split := split_named(name.removeprefix("obj_")))]
    return splits[-1] if splits else ""


def is_division(splits: Iterable[str]) -> bool:
    """Whether the splits include train and another."""
    kinds = set(splits)
    return "train" in kinds and len(kinds) > 1


def read_folders(images: Iterable[str], labels: Collection[str], choice: str | None) -> dict[str, Place]:
    """The place of each image. `labels` are those that a table or annotations give, and `choice` is --folders."""
    folders = {image: tuple(image.split("/")[:-1]) for image in images}
    children: dict[Folder, set[str]] = defaultdict(set)
    for folder in set(folders.values()):
        for depth, name in enumerate(folder):
            children[folder[:depth]].add(name)

    splits: dict[Folder, str] = {}
    for parent in sorted(children):
        if not any(parent[:depth] in splits for depth in range(len(parent) + 1)):
            splits |= {(*parent, name): split for name, split in _splits_in(parent, children, labels, choice).items()}
    divided = {folder[:-1] for folder, split in splits.items() if split == "train"}
    above_splits = {folder[:depth] for folder in splits for depth in range(len(folder))}

    places = {}
    for folder in set(folders.values()):
        place = Place(OUTSIDE if folder in divided else "")
        for depth, name in enumerate(folder):
            parent, here = folder[:depth], folder[: depth + 1]
            alone = len(children[parent]) == 1
            if here in splits:
                place = place._replace(split=splits[here], in_images=place.in_images or name.startswith("obj_"))
            elif parent in divided:
                place = place._replace(split=OUTSIDE)
            elif alone and _IMAGES.fullmatch(name):
                place = place._replace(in_images=not place.label)
            elif alone and (here in above_splits or (parent[-1:] == (name,) and here in children)):
                pass  # An archive's own folder.
            elif not place.label:
                place = place._replace(label=unicodedata.normalize("NFC", name))  # macOS spells accents apart.
        places[folder] = place
    return {image: places[folder] for image, folder in folders.items()}


def _splits_in(
    parent: Folder, children: dict[Folder, set[str]], labels: Collection[str], choice: str | None
) -> dict[str, str]:
    """Those of a folder's subfolders that are splits."""
    inside = {name: children.get((*parent, name), set()) for name in children[parent]}
    splits = _named_like_splits(inside.keys())
    # Whatever it is called, a folder that has its neighbours' names again is no class.
    repeats = [name for name in inside.keys() - splits.keys() if len((inside[name] - {name}) & inside.keys()) > 1]
    classes = {child for name in splits for child in inside[name]}
    splits = {name: split for name, split in splits.items() if inside[name] or name not in classes}  # As in val/train/.
    others, kinds = inside.keys() - splits.keys(), set(splits.values())

    if not repeats:
        if not others:
            return splits if len(kinds) == len(splits) or len(kinds) > 1 else {}  # test1/ and test2/ are batches.
        if not all(map(_ALSO_A_WORD.fullmatch, splits)) or is_division(kinds) or classes & others:
            return {} if choice == "classes" and not classes else splits
        leaves_nothing_to_learn = not classes and (kinds == {"train"} or (len(inside) == 2 and not labels))
        if not choice and (not splits or splits.keys() & labels or leaves_nothing_to_learn):
            return {}
    if choice:
        return {} if choice == "classes" else splits | dict.fromkeys(repeats, "val")
    folder = "/".join((*parent, min(repeats or splits)))
    raise FixcoreError(f"{folder}/ could be a split or a class: pass --folders splits, or classes")


def _named_like_splits(names: Iterable[str]) -> dict[str, str]:
    """The split of each name that has one. seg_train is one beside seg_test, but freight_train alone is not."""
    by_start: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        start, last = "", name
        if not subset_of([name]):
            start, _, last = re.sub("[ -]", "_", name).rpartition("_")
        if split := subset_of([last]):
            by_start[start][name] = split
    families = [family for start, family in by_start.items() if not start or is_division(family.values())]
    return {name: split for family in families for name, split in family.items()}
