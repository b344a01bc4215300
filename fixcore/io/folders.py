"""Finding the images in a folder."""

import os
import re
import unicodedata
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


VALIDATION = ("val", "valid", "validation")
SPLITS = {"train", "test", *VALIDATION}


def splits(folder: Path) -> tuple[Path, Path | None]:
    """The folders of classes to train on and to report on. A `train` that holds images itself is a class."""
    inner = {path.name.lower(): path for path in _subfolders(folder)}
    if "train" not in inner or not _subfolders(inner["train"]):
        return folder, None
    if any(is_image(path.name) for path in inner["train"].iterdir()) and not inner.keys() & set(VALIDATION):
        return folder, None
    return inner["train"], next((inner[name] for name in VALIDATION if name in inner), None)


def classes_in(folder: Path, bare: Callable[[Path], None] = lambda folder: None) -> dict[str, list[Path]]:
    """The images of each subfolder that has any, in file order: that of their names, with numbers by value."""
    found: dict[str, list[Path]] = {}
    for path in _subfolders(folder):
        if files := sorted(_images_of_class(path), key=_file_order):
            # macOS spells accents apart from their letters.
            found.setdefault(unicodedata.normalize("NFC", path.name), []).extend(files)
        else:
            bare(path)
    return dict(sorted(found.items()))


def _images_of_class(folder: Path) -> Iterator[Path]:
    """Follow links, but to no folder twice, and to none above the class: that would bring in the other classes."""
    seen = {above for start in (folder.resolve(), folder.parent.resolve()) for above in (start, *start.parents)}

    def is_new(path: Path) -> bool:
        new = (real := path.resolve()) not in seen
        seen.add(real)
        return new

    return walk(folder, _refuse, is_new)


def _subfolders(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not _hidden(path.name) and path.is_dir())
    except OSError as error:
        raise FixcoreError(f"cannot read folder {folder}: {describe(error)}") from error
