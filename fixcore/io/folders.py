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


def is_image(name: str) -> bool:
    return not _hidden(name) and bool(SUFFIXES.fullmatch(Path(name).suffix))


def walk(
    folder: Path,
    failed: Callable[[OSError], None],
    enter: Callable[[Path], bool],
    passed_over: Counter[str] | None = None,
) -> Iterator[Path]:
    """The images under a folder, by name. `enter` chooses the subfolders, and must refuse links that loop.

    `passed_over` counts the other files by suffix.
    """
    for path in _files(folder, failed, enter):
        if is_image(path.name):
            yield path
        elif passed_over is not None:
            passed_over[path.suffix.lower()] += 1


def describe_passed_over(suffixes: Counter[str]) -> str:
    kinds = ", ".join(f"{count:,} {suffix or 'without a suffix'}" for suffix, count in suffixes.most_common())
    return f"Passed over {counted(suffixes.total(), 'file')} without the suffix of an image that fixcore reads: {kinds}"


def all_files(folder: Path) -> list[Path]:
    """Every file under a folder that is not hidden, in the order of their paths, with numbers by value."""
    return sorted(_files(folder, _refuse, following_links()), key=_file_order)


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


def _files(folder: Path, failed: Callable[[OSError], None], enter: Callable[[Path], bool]) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, onerror=failed, followlinks=True):
        folders[:] = [name for name in sorted(folders) if not _hidden(name) and enter(Path(parent, name))]
        yield from (Path(parent, name) for name in sorted(names) if not _hidden(name))


def _hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _refuse(error: OSError) -> None:
    raise FixcoreError(f"cannot read folder {error.filename}: {describe(error)}") from error


def _file_order(path: Path) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", str(path)))]
