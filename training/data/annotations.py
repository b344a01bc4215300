"""The boxes file: a CSV of path, x0, y0, x1 and y1, as people and spreadsheets write it."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from fixcore.errors import FixcoreError, describe
from fixcore.io.folders import SPLITS
from fixcore.training.data.image_folder import Box, ImageDataset, Sample

COLUMNS = ("path", "x0", "y0", "x1", "y1")
_SYNONYMS = {
    "file": "path",
    "filename": "path",
    "image": "path",
    "xmin": "x0",
    "ymin": "y0",
    "xmax": "x1",
    "ymax": "y1",
}


def read_boxes(file: Path, album: ImageDataset) -> None:
    """Give the album's training pictures their boxes. Those of other pictures are checked, and not used."""
    pictures = {picture.id: picture for picture in album.train + album.val}
    by_name: dict[str, list[str]] = {}
    for name in [*pictures, *album.unreadable]:
        by_name.setdefault(_parts(name)[-1].casefold(), []).append(name)
    splits = {_split(name) for name in pictures}
    for number, (path, *corners) in _rows(file):
        if _split(path) not in {"", "train", *splits}:  # Of a split that is not in use.
            continue
        try:
            name = _match(path, by_name)
            if name in pictures and any(corners):  # A path alone is an image without a box.
                pictures[name].boxes.append(_box(corners, pictures[name]))
        except FixcoreError as error:
            raise FixcoreError(f"{file}, row {number}: {error}") from None
    if not any(picture.boxes for picture in album.train):
        raise FixcoreError(f"{file} has no box for any training image")


def _rows(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row's number as a spreadsheet shows it, and its cells in the order of `COLUMNS`."""
    text = _text(file)
    hint = re.match(r'"?sep=(.)"?[\r\n]+', text)  # Excel's.
    text = text[hint.end() :] if hint else text
    lines = text.splitlines()  # A title may stand above the header.
    titles = next((i for i, line in enumerate(lines[:20]) if re.search(r"\bx[ _-]?(0|min)\b", line, re.IGNORECASE)), 0)
    delimiter = hint[1] if hint else max(",;\t|", key="".join(lines[titles : titles + 1]).count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    columns: list[int] = []
    width = 0
    try:
        for number, row in enumerate(reader, start=1):
            if not any(cells := [cell.strip() for cell in row]) or reader.line_num <= titles:
                continue
            if columns:
                if any(cells[width:]):
                    raise FixcoreError(f"{file}, row {number}: it has more cells than the header")
                yield number, [cells[i] if i < len(cells) else "" for i in columns]
                continue
            names = [re.sub(r"[\s_-]", "", cell.lower()) for cell in cells]
            names = [name if _SYNONYMS.get(name, name) in names else _SYNONYMS[name] for name in names]
            if wrong := [name for name in COLUMNS if names.count(name) != 1]:
                needs = f"the header must name {', '.join(COLUMNS)} once each"
                raise FixcoreError(f"{file}, row {number}: {needs}, and is wrong in {', '.join(wrong)}")
            columns, width = [names.index(name) for name in COLUMNS], len(names)
    except csv.Error as error:
        raise FixcoreError(f"{file}, row {reader.line_num}: {describe(error)}") from error


def _text(file: Path) -> str:
    try:
        data = file.read_bytes()
        try:
            return data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
        except UnicodeDecodeError:
            return data.decode("cp1252")  # Excel's plain "CSV" on Windows.
    except (OSError, UnicodeDecodeError) as error:
        raise FixcoreError(f"cannot read boxes {file}: {describe(error)}") from error


def _parts(path: str) -> list[str]:
    return [part for part in re.split(r"[\\/]", unicodedata.normalize("NFC", path)) if part not in ("", ".")] or [""]


def _split(path: str) -> str:
    """As in SPLIT/CLASS/FILE, or ""."""
    return next((part.lower() for part in _parts(path)[-3:-2] if part.lower() in SPLITS), "")


def _match(path: str, by_name: dict[str, list[str]]) -> str:
    """The image whose path ends most like this one. If this one names a folder, that must agree too."""
    wanted = _parts(path)

    def likeness(name: str) -> tuple[int, int]:
        pairs = list(zip(reversed(wanted), reversed(_parts(name)), strict=False))
        shared = next((i for i, (a, b) in enumerate(pairs) if a.casefold() != b.casefold()), len(pairs))
        return shared, sum(a == b for a, b in pairs[:shared])

    names = by_name.get(wanted[-1].casefold(), [])
    names = [name for name in names if len({_split(name), _split(path)} - {""}) < 2]
    ranked = sorted(((likeness(name), name) for name in names), reverse=True)
    if not ranked or ranked[0][0][0] < min(2, len(wanted)):
        raise FixcoreError(f"there is no image {path!r}")
    if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
        raise FixcoreError(f"{path!r} could be {ranked[0][1]} or {ranked[1][1]}: give more of its path")
    return ranked[0][1]


def _box(cells: list[str], picture: Sample) -> Box:
    numbers = []
    for name, cell in zip(COLUMNS[1:], cells, strict=True):
        try:
            numbers.append(float(cell.replace(",", ".")))
        except ValueError:
            numbers.append(math.nan)
        if not math.isfinite(numbers[-1]):
            raise FixcoreError(f"{name} must be a number, not {cell!r}")
    (x0, y0, x1, y1), (width, height) = numbers, picture.size
    if x1 <= x0 or y1 <= y0:
        raise FixcoreError("x1 and y1 are the far corner, and must be more than x0 and y0")
    if x1 - x0 < 1 or y1 - y0 < 1:
        raise FixcoreError("the box is under a pixel: give pixels, and not shares of the image")
    if not (0 <= (x0 + x1) / 2 <= width and 0 <= (y0 + y1) / 2 <= height):
        raise FixcoreError(f"the middle of the box is outside the {width}×{height} image")
    return Box(x0, y0, x1, y1, picture.labels[0])
