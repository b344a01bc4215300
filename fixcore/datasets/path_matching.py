"""Finding the image that a record names, without ever taking another image for one that is absent."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from fixcore.datasets.records import Record
from fixcore.errors import FixcoreError

Parts = tuple[str, ...]

# Tools disagree on whether a path includes the folder that they keep images in.
_IMAGES = re.compile(r"(^|[ _-])((jpeg|png)?images|imgs?)$|^data$")
_ELSEWHERE = re.compile(r"[\\/]|\.\.[\\/]|\w+:")  # The start of a path that is not relative to the data set.
_UPLOAD = re.compile(r"([0-9a-f]{8}(-|__))+")  # What Label Studio puts before a file's name.
_UPLOAD_FOLDER = re.compile(r"upload[\\/]\d+[\\/]")


class Matches(NamedTuple):
    found: dict[str, list[Record]]  # By each image's path in the folder.
    absent: list[Record]
    moved_from: str  # The folder that the names start with, if it is not the data set's.


class ImageIndex:
    def __init__(self, folder: Path, splits: Mapping[str, str]) -> None:
        """`splits` has each image's path in the folder, and the split that its folders give, if any."""
        self._folder, self._splits = absolute(folder), splits
        self.images = splits.keys()
        self._root = _parts(f"{self._folder}/name")[:-1]

    def match(self, records: Sequence[Record]) -> Matches:
        """Find the records' images. One tool names them all alike, so the first kind of name that finds any is used."""
        for rank in range(max((len(record.names) for record in records), default=0)):
            matches = self._match(records, [record.names[min(rank, len(record.names) - 1)] for record in records])
            if matches.found:
                return self._with_uploads(matches)
        return Matches({}, list(records), "")

    def ending_in(self, name: str) -> list[str]:
        return self._by_ending.get(_parts(name), [])

    def _with_uploads(self, matches: Matches) -> Matches:
        """Match Label Studio's uploads too, as one project may mix them with files that it serves from their folder."""
        found, absent, moved_from = matches
        more = self.match([record for record in absent if _UPLOAD_FOLDER.search(record.names[0])]).found
        more = {image: records for image, records in more.items() if image not in found}
        taken = {id(record) for records in more.values() for record in records}
        return Matches(found | more, [record for record in absent if id(record) not in taken], moved_from)

    def _match(self, records: Sequence[Record], names: list[str]) -> Matches:
        # For each unmatched start of a name, and each image, the indices of the records that match it.
        by_start: dict[Parts, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for i, (record, name) in enumerate(zip(records, names, strict=True)):
            if found := self._find(record, name):
                image, start = found
                by_start[start][image].append(i)
        start = self._choose_start(list(by_start), records[0].where)
        # Where most names are whole paths, one that only ends like an image's path is of an image that is absent.
        whole = {i for image, indices in by_start[start].items() for i in indices if _is_whole(names[i], image)}
        mostly_whole = len(whole) >= sum(map(len, by_start[start].values())) / 2
        matched, taken = {}, set()
        for image, indices in by_start[start].items():
            if mostly_whole:
                indices = [i for i in indices if i in whole]
            if len(indices) > 1:
                indices = self._best_matches(image, {i: names[i] for i in indices}, records)
            if indices:
                matched[image] = [records[i] for i in indices]
                taken.update(indices)
        return Matches(matched, [record for i, record in enumerate(records) if i not in taken], "/".join(start))

    @staticmethod
    def _best_matches(image: str, names: dict[int, str], records: Sequence[Record]) -> list[int]:
        """Of several records that match an image, keep those with its exact path, if there are any."""
        spelled, chosen = set(names.values()), list(names)
        if len(set(map(_parts, spelled))) > 1 or image in spelled:
            chosen = [i for i in chosen if _same_path(names[i], image)] or chosen
        if len({records[i].names[0] for i in chosen if _UPLOAD.search(records[i].names[0])}) > 1:
            first, last = records[chosen[0]].where, records[chosen[-1]].where
            raise FixcoreError(f"{first} and {last} could both be {image}: export the images too")
        return chosen

    def _find(self, record: Record, name: str) -> tuple[str, Parts] | None:
        """The image, and the start of the name that is not in its path."""
        if record.relative_to:
            beside = posixpath.normpath(f"{record.relative_to}/{name}").removeprefix(f"{self._folder}/")
            if beside in self._splits:
                return beside, ()
        if name in self._splits and ("/" in name or not record.subset):
            return name, ()
        parts = _parts(name)
        for cut in range(len(parts)):
            images = self._by_path.get(parts[cut:], []) or (self._by_ending.get(parts, []) if cut == 0 else [])
            if record.subset:
                images = [image for image in images if self._splits[image] in ("", record.subset)]
            if record.split == "train" and len(parts) == 1:  # A bare name cannot bring a held-out image into training.
                images = [image for image in images if self._splits[image] not in ("val", "test")]
            if len(images) > 1:
                images = [one for one in images if self._splits[one] == record.split] or images
                images = [one for one in images if _same_path(name, one)] or images
            if len(images) > 1:
                raise FixcoreError(
                    f"{record.where}: {name!r} could be {images[0]} or {images[1]}: give more of its path"
                )
            if images and (cut == 0 or parts[:cut] == self._root[-cut:]):
                return images[0], ()
            if images and (cut < len(parts) - 1 or _ELSEWHERE.match(name)):  # day2/1.jpg is not day1's 1.jpg.
                return images[0], parts[:cut]
        return None

    def _choose_start(self, starts: list[Parts], where: str) -> Parts:
        """The one place where the data set used to be, among the starts of names that are in no image's path."""
        if () in starts or not starts:
            return ()
        parent = Path(self._folder).parent
        neighbours = {path.name.casefold() for path in parent.iterdir()} if os.access(parent, os.R_OK) else set()
        same_name = [start for start in starts if start[-1:] == self._root[-1:]]
        starts = same_name or [start for start in starts if start[-1] not in neighbours]
        if len(starts) > 1:
            first, second = ("/".join(start) for start in starts[:2])
            raise FixcoreError(
                f"{where}: paths start with both {first}/ and {second}/: make them relative to {self._folder}"
            )
        return starts[0] if starts else ()

    @cached_property
    def _by_path(self) -> dict[Parts, list[str]]:
        """The images by their whole paths, with and without the suffix."""
        index = defaultdict(list)
        for image in self._splits:
            parts = _parts(image)
            index[parts].append(image)
            index[*parts[:-1], parts[-1].rpartition(".")[0]].append(image)
        return dict(index)

    @cached_property
    def _by_ending(self) -> dict[Parts, list[str]]:
        """The images by each ending of their paths. It is made only if some name is not a whole path."""
        index: dict[Parts, list[str]] = defaultdict(list)
        for parts, images in self._by_path.items():
            for cut in range(len(parts)):
                index[parts[cut:]] += images
        return dict(index)


def absolute(path: Path) -> str:
    """One spelling for a file that is reached from two folders. Links are not followed, which would merge files."""
    return os.path.abspath(path).replace(os.sep, "/")  # noqa: PTH100


def spellings(name: str) -> list[str]:
    """A path as a tool wrote it, then what it would be outside Label Studio, which serves files and renames them."""
    if "?d=" in name:
        return ["/" + unquote(name.partition("?d=")[2])]
    if "://" in name:
        name = unquote(name.partition("?")[0])
    file = name.replace("\\", "/").rpartition("/")[2]
    if upload := _UPLOAD.match(file):
        return [name, unquote(file), unquote(file[upload.end() :])]
    return [name]


def _parts(path: str) -> Parts:
    """A path's folders and name, without what differs from one system or tool to the next."""
    folder, _, name = unicodedata.normalize("NFC", path).casefold().replace("\\", "/").rpartition("/")
    return (*_folder_parts(folder), name.strip())


@lru_cache(maxsize=4096)
def _folder_parts(folder: str) -> Parts:
    return tuple(filter(None, (_IMAGES.sub("", name) for name in folder.split("/") if name not in (".", ".."))))


def _is_whole(name: str, image: str) -> bool:
    """Whether the name has all of the image's path, in any letter case."""
    return name == image or _same_path(*(unicodedata.normalize("NFC", path).casefold() for path in (name, image)))


def _same_path(name: str, image: str) -> bool:
    """Whether the name has all of the image's path, in its own letter case."""
    name = "/" + name.replace("\\", "/")
    return name.endswith((f"/{image}", f"/{image.rpartition('.')[0]}"))
