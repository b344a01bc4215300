"""Finding the image that a table or an annotation names."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote

from fixcore.errors import FixcoreError
from fixcore.io.dataset.layout import Place, split_named
from fixcore.io.dataset.records import Record, Report, reading

_FORMAT_FOLDER = re.compile(r"(jpeg)?images|labels|annotations|masks|ground_truth|segmentationclass", re.IGNORECASE)
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio's.


class ImageIndex:
    """Paths come from other machines, so a name needs only enough of its end to tell one image from the others."""

    def __init__(self, places: Sequence[Place]) -> None:
        self._by_name: dict[str, list[tuple[Place, list[str]]]] = {}
        for place in places:
            parts = _parts(str(place.path.absolute()))
            for name in (parts[-1], parts[-1].rpartition(".")[0]):
                self._by_name.setdefault(name.casefold(), []).append((place, parts))

    def knows(self, name: str) -> bool:
        return bool(self._candidates(_parts(name)[-1]))

    def find(self, names: Sequence[str], split: str = "") -> Path | None:
        """The image for the first of these names that fits exactly one. `split` is for those that name none."""
        doubt = None
        for name in names:
            match self._best(_parts(name), split):
                case [path]:
                    return path
                case [first, second, *_]:
                    doubt = doubt or FixcoreError(f"{name!r} could be {first} or {second}: give more of its path")
        if doubt:
            raise doubt
        return None

    def _candidates(self, name: str) -> list[tuple[Place, list[str]]]:
        spellings = (name, unquote(name), _UPLOAD_PREFIX.sub("", unquote(name)))
        return next(filter(None, (self._by_name.get(one.casefold()) for one in spellings)), [])

    def _best(self, wanted: list[str], split: str) -> list[Path]:
        split, folders = split_in(wanted) or split, _telling(wanted)
        likeness = {}
        for place, parts in self._candidates(wanted[-1]):
            if split and (place.split or split_in(parts) or split) != split:
                continue
            if folders and place.folder and folders[-1] not in map(str.casefold, parts):
                continue
            folded = [[part.casefold() for part in path] for path in (wanted, parts)]
            likeness[place.path] = _shared(folders, _telling(parts)), _shared(*folded), _shared(wanted, parts)
        best = max(likeness.values(), default=None)
        return [path for path, value in likeness.items() if value == best]


def match_records(
    records: Iterable[Record], index: ImageIndex, source: Path, report: Report
) -> dict[Path, list[Record]]:
    """The records of each image. Those of absent images are counted and skipped, unless they are all there is."""
    matched: dict[Path, list[Record]] = {}
    absent: list[Record] = []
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


def split_in(parts: Sequence[str]) -> str:
    """The split in a path such as SPLIT/CLASS/FILE or images/SPLIT/FILE, or ""."""
    return next(filter(None, map(split_named, parts[-3:-1])), "")


def _parts(path: str) -> list[str]:
    parts = re.split(r"[\\/]|\?d=", unicodedata.normalize("NFC", path))  # Label Studio has /local-files/?d=PATH.
    return [part for part in parts if part not in ("", ".", "..")] or [""]


def _telling(parts: list[str]) -> list[str]:
    """The folders of a path that are there for neither a split nor a format."""
    return [part.casefold() for part in parts[:-1] if not (split_named(part) or _FORMAT_FOLDER.fullmatch(part))]


def _shared(a: list[str], b: list[str]) -> int:
    """How many of their last items are equal."""
    pairs = list(zip(reversed(a), reversed(b), strict=False))
    return next((i for i, (one, other) in enumerate(pairs) if one != other), len(pairs))
