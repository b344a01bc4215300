"""Finding the images in a folder."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from fixcore._utils.text import counted
from fixcore.errors import FixcoreError, describe

_IMAGE_SUFFIX = re.compile(
    r"avif|bmp|btf|dib|gif|hei[cf]|hif|j2k|jfif|jp2|jpe|jpe?g|mpo|p[bfgnp]m|png|qoi|svs|tga|tiff?|webp", re.IGNORECASE
)
_DIGITS = re.compile(r"([0-9]+)")


def is_image(name: str) -> bool:
    """Whether a file's name or path has the suffix of an image."""
    stem, _, suffix = name.rpartition(".")
    return bool(stem and _IMAGE_SUFFIX.fullmatch(suffix))


def walk(
    folder: Path, on_error: Callable[[OSError], None], enter: Callable[[Path], bool] | None = None
) -> Iterator[str]:
    """The path in a folder, with forward slashes, of each file that is not hidden. `enter` chooses the subfolders.

    Links are followed, unless they lead to a folder above, or to the same folder as another name beside them.
    """
    for parent, folders, files in os.walk(folder, onerror=on_error, followlinks=True):
        entered: dict[Path, str] = {}  # The first name of each real folder.
        for name in _visible(folders):
            path = Path(parent, name)
            if (enter is None or enter(path)) and not _links_upward(path):
                entered.setdefault(path.resolve(), name)
        folders[:] = entered.values()
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        for name in _visible(files):
            yield prefix + name


def all_files(folder: Path) -> list[str]:
    """All that `walk` gives, sorted so that 9.jpg comes before 10.jpg. A folder that cannot be read is an error."""

    def refuse(error: OSError) -> None:
        raise FixcoreError(f"cannot read folder {error.filename}: {describe(error)}") from error

    return sorted(walk(folder, refuse), key=_natural_order)


def describe_passed_over(suffixes: Counter[str]) -> str:
    kinds = ", ".join(f"{count:,} {suffix or 'without a suffix'}" for suffix, count in suffixes.most_common())
    return f"Passed over {counted(suffixes.total(), 'file')} without the suffix of an image that fixcore reads: {kinds}"


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith(".") and name not in ("__MACOSX", "@eaDir"))


def _links_upward(path: Path) -> bool:
    return path.is_symlink() and any(
        above.resolve().is_relative_to(path.resolve()) for above in path.absolute().parents
    )


def _natural_order(path: str) -> list[str | int]:
    parts: list[str | int] = list(_DIGITS.split(path))
    parts[1::2] = map(int, parts[1::2])
    return parts
