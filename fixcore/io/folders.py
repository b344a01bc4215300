"""Finding the images in a folder."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from fixcore._utils.text import counted
from fixcore.errors import FixcoreError, describe

SUFFIXES = re.compile(
    r"\.(avif|bmp|btf|dib|gif|hei[cf]|hif|j2k|jfif|jp2|jpe|jpe?g|mpo|p[bfgnp]m|png|qoi|svs|tga|tiff?|webp)",
    re.IGNORECASE,
)
_DIGITS = re.compile(r"([0-9]+)")


def is_image(name: str) -> bool:
    """By a file's name, or a path to it."""
    return "." in name[1:] and bool(SUFFIXES.fullmatch(name[name.rfind(".") :]))


def walk(
    folder: Path,
    failed: Callable[[OSError], None],
    enter: Callable[[Path], bool],
    passed_over: Counter[str] | None = None,
) -> Iterator[Path]:
    """The images under a folder, by name. `enter` chooses the subfolders, and must refuse links that loop.

    `passed_over` counts the other files by suffix.
    """
    for parent, names in _files(folder, failed, enter):
        for name in names:
            if is_image(name):
                yield Path(parent, name)
            elif passed_over is not None:
                passed_over[Path(name).suffix.lower()] += 1


def describe_passed_over(suffixes: Counter[str]) -> str:
    kinds = ", ".join(f"{count:,} {suffix or 'without a suffix'}" for suffix, count in suffixes.most_common())
    return f"Passed over {counted(suffixes.total(), 'file')} without the suffix of an image that fixcore reads: {kinds}"


def all_files(folder: Path) -> list[str]:
    """The path in a folder of every file that is not hidden, with forward slashes, in order, with numbers by value."""
    files = []
    for parent, names in _files(folder, _refuse, following_links()):
        start = "".join(f"{part}/" for part in Path(parent).parts[len(folder.parts) :])
        files += [start + name for name in names]
    return sorted(files, key=_file_order)


def following_links() -> Callable[[Path], bool]:
    """An `enter` for one walk. It refuses a link to a folder above, or to the same folder as another name beside it."""
    seen: set[tuple[Path, Path]] = set()

    def enter(path: Path) -> bool:
        real = path.resolve()
        if (path.parent, real) in seen:
            return False
        seen.add((path.parent, real))
        above = path.absolute().parents if path.is_symlink() else ()
        return not any(parent.resolve().is_relative_to(real) for parent in above)

    return enter


def _files(
    folder: Path, failed: Callable[[OSError], None], enter: Callable[[Path], bool]
) -> Iterator[tuple[str, list[str]]]:
    for parent, folders, names in os.walk(folder, onerror=failed, followlinks=True):
        folders[:] = [name for name in sorted(folders) if not _hidden(name) and enter(Path(parent, name))]
        yield parent, [name for name in sorted(names) if not _hidden(name)]


def _hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _refuse(error: OSError) -> None:
    raise FixcoreError(f"cannot read folder {error.filename}: {describe(error)}") from error


def _file_order(path: str) -> list[str | int]:
    parts: list[str | int] = list(_DIGITS.split(path))
    parts[1::2] = map(int, parts[1::2])
    return parts
