"""Annotations that come as a file for each image, and are tied to it by the file's own name."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Generic, TypeVar

from fixcore.datasets.path_matching import spellings
from fixcore.datasets.readers.folders import subset_of
from fixcore.datasets.records import Record, reading

T = TypeVar("T")

# The folders that tools keep such files in, where the images are in a folder of their own.
OWN_FOLDER = re.compile(
    r"(^|[ _-])(labels|annotations|masks|xmls?)$|^(mask|gt|ground[ _-]?truth|segmentationclass(png)?)$", re.IGNORECASE
)
MARKER = re.compile(r"[ ._-]((?i:mask|gt|seg|segmentation|label)(_\d+)?|L|P)$")  # As in 001_mask.png.


def sidecar_records(root: Path, files: Sequence[Path], ending: re.Pattern[str] | None = None) -> Iterator[Record]:
    """A record with only the image's names, for each file under `root`. The `ending` of a name is not the image's."""
    depth = len(root.parts)
    # The image's path may start with the root's own name, or below it, or below a folder that all the files are in.
    in_one_folder = len({file.parts[depth] for file in files}) == 1
    cuts = depth - 1, depth, depth + 1 if in_one_folder else depth
    for file in files:
        starts, subset = _starts(file.parts[:-1], cuts)
        stem = file.stem
        name = ending.sub("", stem) if ending else stem
        names = [start + name for start in starts] + [starts[1] + stem, *spellings(name)[2:]]
        yield Record(str(file), names, subset=subset)


@lru_cache(maxsize=256)
def _starts(folders: tuple[str, ...], cuts: tuple[int, ...]) -> tuple[list[str], str]:
    """The folders from each cut on, as an image's path would have them, and the split among them."""
    plain = [OWN_FOLDER.sub("", folder) for folder in folders]
    return ["".join(f"{name}/" for name in plain[cut:] if name) for cut in cuts], subset_of(plain[cuts[0] - 1 :])


def read_small(file: Path) -> bytes:
    """Read a small file without a buffer, which would take longer to set up than the reading does."""
    with file.open("rb", buffering=0) as opened:
        return opened.readall()


class NearestLegend(Generic[T]):
    """The file that names the classes of an annotation: beside it, or above it as far as two folders above the root."""

    def __init__(self, root: Path, patterns: Sequence[str], read: Callable[[Path], T | None]) -> None:
        self._top, self._patterns, self._read = len(root.parts) - 2, patterns, read
        self._by_folder: dict[tuple[str, ...], T | None] = {}
        self.files: list[Path] = []

    def of(self, file: Path) -> T | None:
        folder = file.parts[:-1]
        if folder not in self._by_folder:
            self._by_folder[folder] = self._in(file.parent)
            if self._by_folder[folder] is None and len(folder) > max(self._top, 1):
                self._by_folder[folder] = self.of(file.parent)
        return self._by_folder[folder]

    def _in(self, folder: Path) -> T | None:
        for pattern in self._patterns:
            for file in sorted(folder.glob(pattern)):
                with reading(file):
                    legend = self._read(file)
                if legend is not None:
                    self.files.append(file)
                    return legend
        return None
