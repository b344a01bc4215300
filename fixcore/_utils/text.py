"""Reading text files, and writing messages and progress bars."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def read_text(path: Path) -> str:
    """A text file, in whichever encoding an editor or a spreadsheet saved it."""
    import chardet

    data = path.read_bytes()
    # Without the exclusion, the detector takes French and Danish for Baltic or Vietnamese.
    found = chardet.detect(
        data,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        exclude_encodings=["cp1257", "cp1258"],
        max_bytes=len(data) + 1,
    )
    return data.decode(found["encoding"] or "utf-8")


def plain(text: object) -> str:
    """Text from files and their names, with nothing in it that a terminal would act on."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def counted(number: int, noun: str) -> str:
    """As in "1 image" and "1,200 images"."""
    plural = noun + ("es" if noun.endswith(("s", "x")) else "s")
    return f"{number:,} {noun if number == 1 else plural}"


def say(text: object) -> None:
    """Report progress, which is kept apart from results."""
    if sys.stderr:  # An application may have no console.
        print(plain(text), file=sys.stderr)


def on_terminal() -> bool:
    """Whether to draw progress bars, which would flood a log."""
    return sys.stderr is not None and sys.stderr.isatty()


def progress(items: Iterable[T], title: str, total: int | None = None, unit: str = "images") -> Iterator[T]:
    """The items, with a bar on stderr if that is a terminal and they take a while."""
    return iter(tqdm(items, title, total, leave=False, unit=f" {unit}", delay=1) if on_terminal() else items)
