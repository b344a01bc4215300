"""The manifest: a row for each image of a data set."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from fixcore._utils.files import StrPath
from fixcore.errors import UsageError

SPLITS = ("train", "val", "test")
SHARES = (1.0, 1.0)  # The `size` of a box whose corners are shares of the image's sides.


class Box(NamedTuple):
    """Corners in the upright image. (x1, y1) is just beyond the last pixel."""

    x0: float
    y0: float
    x1: float
    y1: float
    label: str = ""  # Empty if it is not known which of the image's classes this is.
    size: tuple[float, ...] = ()  # The width and height in which the corners are given. Empty for the image's own.
    where: str = ""  # For messages, as in "boxes.csv, row 3".


class Row(NamedTuple):
    path: Path
    split: str
    labels: tuple[str, ...]  # Never empty: an image with nothing in it has the background's name.
    boxes: tuple[Box, ...] = ()
    group: str = ""  # Images of one group are trained on or held out together.


@dataclass(frozen=True)
class Options:
    """The data flags. fixcore/cli/data_flags.py describes each."""

    labels: StrPath | None = None
    annotations: StrPath | None = None
    background: str | None = None
    group: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    split_values: Mapping[str, str] | None = None
    label_separator: str | None = None
    folders: Literal["classes", "splits", "batches"] | None = None
    unlisted: Literal["background", "skip"] | None = None

    def __post_init__(self) -> None:
        _check_choice("folders", self.folders, ("classes", "splits", "batches"))
        _check_choice("unlisted", self.unlisted, ("background", "skip"))
        for split in (self.split_values or {}).values():
            _check_choice("each split of split_values", split, SPLITS)


def _check_choice(name: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


@dataclass(frozen=True)
class Manifest:
    folder: Path
    rows: list[Row]  # In file order.
    background: str  # The class that means "nothing to find", or "".
    has_splits: bool  # Whether any image is kept from training, even one that has no row.
    left_out: dict[str, str]  # The reason, by each file's path in the folder.
    copies: list[list[str]]  # The paths of each set of copies of one photo.
    notes: list[str]  # How the files were read, where that was not plain.

    def split(self, name: str) -> list[Row]:
        return [row for row in self.rows if row.split == name]

    @property
    def classes(self) -> tuple[str, ...]:
        return in_class_order({label for row in self.rows for label in row.labels})

    def name(self, row: Row) -> str:
        """Its path in the folder, with forward slashes."""
        return "/".join(row.path.parts[len(self.folder.parts) :])


def in_class_order(names: Iterable[str]) -> tuple[str, ...]:
    """Sort classes alphabetically, or by value if all are whole numbers."""
    classes = sorted(names)
    if all(name.isascii() and name.isdigit() for name in classes):
        classes.sort(key=lambda name: (len(name.lstrip("0")), name.lstrip("0")))  # int() refuses very long numbers.
    return tuple(classes)
