"""Annotations that come as a file for each image, and are tied to it by the file's own name."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from fixcore.datasets.names import spellings
from fixcore.datasets.readers.folders import subset_of
from fixcore.datasets.records import Record, reading

T = TypeVar("T")

# The folders that tools keep such files in, where the images are in a folder of their own.
OWN_FOLDER = re.compile(
    r"(^|[ _-])(labels|annotations|masks|xmls?)$|^(mask|gt|ground[ _-]?truth|segmentationclass(png)?)$", re.IGNORECASE
)
MARKER = re.compile(r"[ ._-](mask|gt|seg|segmentation|label)$", re.IGNORECASE)  # As in 001_mask.png.


def sidecar_records(root: Path, files: Sequence[Path], ending: re.Pattern[str] | None = None) -> Iterator[Record]:
    """A record with only the image's names, for each file under `root`. The `ending` of a name is not the image's."""
    depth = len(root.parts)
    paths = [file.parts[depth - 1 :] for file in files]
    shared = 2 if len({path[1] for path in paths}) == 1 else 1  # All may lie in one more folder, of any name.
    folders = {}
    for file, path in zip(files, paths, strict=True):
        if path[:-1] not in folders:
            plain = [OWN_FOLDER.sub("", folder) for folder in file.parts[:-1]]
            starts = ["".join(f"{name}/" for name in plain[depth - 1 + cut :] if name) for cut in (0, 1, shared)]
            folders[path[:-1]] = starts, subset_of(plain[depth - 2 :])
        starts, subset = folders[path[:-1]]
        stem = path[-1].rpartition(".")[0]
        name = ending.sub("", stem) if ending else stem
        names = [*(start + name for start in starts), starts[1] + stem, spellings(name)[-1]]
        names[-1] = names[-1] if names[-1] != name else names[0]
        yield Record(str(file), names, subset=subset)


def read_small(file: Path) -> bytes:
    """Without a buffer, which takes longer to set up than such a file takes to read."""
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
