"""What the folders above an image mean: its split, and its class."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fixcore._utils.text import counted
from fixcore.errors import FixcoreError
from fixcore.io.dataset.records import Report

# As in train, Training, train2017, test_set, seg_train and CVAT's obj_Validation_data.
_SPLIT = re.compile(
    r"(?:.+[ _-])?(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ate|ation)?)?|dev|eval)|(?P<test>test(?:ing)?))"
    r"(?:[ _-]?(?:set|data|dataset|images|split|\d+))?",
    re.IGNORECASE,
)
_IMAGE_FOLDER = re.compile(r"(jpeg|png)?images|imgs?|data", re.IGNORECASE)


class Place(NamedTuple):
    path: Path
    split: str  # "train", "val" or "test", or "" in a folder without splits.
    folder: str  # The folder that would be its class, or "".
    wrapped: bool  # Whether it lies under a folder like images/, where tools keep batches rather than classes.


Pending = list[tuple[Path, tuple[str, ...]]]  # Each image, and those of its folders that have no meaning yet.


def split_named(name: str) -> str:
    """The split that a folder's name stands for, or ""."""
    return (match.lastgroup or "") if (match := _SPLIT.fullmatch(name)) else ""


def locate(root: Path, images: list[Path], report: Report) -> list[Place]:
    """Understands CLASS/, SPLIT/CLASS/, CLASS/SPLIT/ and SPLIT/, and looks through wrappers such as images/."""
    pending, wrapped = _unwrap([(path, path.relative_to(root).parts[:-1]) for path in images], root.name)
    groups = _by_folder(pending)
    if _are_splits(groups):
        return list(_split_first(root, groups, wrapped, report))
    inner = {name: _by_folder(group) for name, group in groups.items() if name}
    divided = [name for name, parts in inner.items() if _are_splits(parts)]
    if len(groups) == 1 and divided:  # An archive's own folder, or one class.
        return list(_split_first(root, inner[divided[0]], wrapped, report))
    if divided and len(divided) < len(inner):
        whole = next(name for name in inner if name not in divided)
        raise FixcoreError(f"in {root}, {divided[0]}/ is divided into splits and {whole}/ is not: divide all or none")
    if divided:
        _leave_out(groups.get("", []), "no folder of a class", report)
        places = [(name, place) for name in divided for place in _split_first(root, inner[name], wrapped, report)]
        return [place._replace(folder=_class_name(name)) for name, place in places]
    return list(_classes(pending, "", wrapped))


def empty_classes(places: list[Place], known: list[Path]) -> list[Path]:
    """The folders beside those of the classes that hold no image, and no other file of a `known` use."""
    homes = {place.path.parent for place in places if place.path.parent.name == place.folder}
    beside = {path for parent in {home.parent for home in homes} for path in parent.glob("[!._@]*/")}
    full = {above for file in (*known, *(place.path.absolute() for place in places)) for above in file.parents}
    return sorted(path for path in beside if path.absolute() not in full)


def _are_splits(groups: dict[str, Pending]) -> bool:
    """A train/ of images beside car/ is a class, and a test/ alone may be one."""
    splits = {name: split_named(name) for name in groups if name}
    kinds = set(splits.values())
    if len(kinds - {""}) > 1:
        return "" not in kinds or any(name.lower() == kind for name, kind in splits.items()) or _nested(groups, splits)
    return bool(kinds - {""}) and _nested(groups, splits) and ("train" in kinds or "" not in kinds)


def _nested(groups: dict[str, Pending], splits: dict[str, str]) -> bool:
    """Whether the would-be splits stand alone, or hold nothing but folders."""
    inside = [rest for name, kind in splits.items() if kind for _, rest in groups[name]]
    return all(splits.values()) or sum(map(bool, inside)) > len(inside) / 2


def _split_first(root: Path, groups: dict[str, Pending], wrapped: bool, report: Report) -> Iterator[Place]:
    taken: dict[str, str] = {}
    for name, group in groups.items():
        if not (split := split_named(name)):
            _leave_out(group, "no folder of a split", report)
        elif taken.setdefault(split, name) != name and split != "test":
            raise FixcoreError(f"{root} has both {taken[split]}/ and {name}/: merge them, or name one as the folder")
        else:
            group, inside = _unwrap(group, name)
            yield from _classes(group, split, wrapped or inside)


def _classes(pending: Pending, split: str, wrapped: bool) -> Iterator[Place]:
    return (Place(path, split, _class_name(rest[0]) if rest else "", wrapped) for path, rest in pending)


def _unwrap(pending: Pending, parent: str) -> tuple[Pending, bool]:
    """Look through a lone images/, and through the seg_train/seg_train/ that unpacking leaves."""
    wrapped = False
    while len(names := {rest[0] if rest else "" for _, rest in pending}) == 1:
        if _IMAGE_FOLDER.fullmatch(name := names.pop()):
            wrapped = True
        elif not (name and name == parent and all(len(rest) > 1 for _, rest in pending)):
            break
        pending = [(path, rest[1:]) for path, rest in pending]
    return pending, wrapped


def _by_folder(pending: Pending) -> dict[str, Pending]:
    groups: dict[str, Pending] = {}
    for path, rest in pending:
        groups.setdefault(rest[0] if rest else "", []).append((path, rest[1:]))
    return groups


def _leave_out(group: Pending, where: str, report: Report) -> None:
    if group:
        report(f"Left out: {counted(len(group), 'image')} in {where}, such as {group[0][0]}")


def _class_name(folder: str) -> str:
    return unicodedata.normalize("NFC", folder)  # macOS spells accents apart from their letters.
