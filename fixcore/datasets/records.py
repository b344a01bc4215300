"""What a reader gives: the records of a table or of annotations, before their images are looked up."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from json import JSONDecodeError
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError

from fixcore.datasets.manifest import Box
from fixcore.errors import FixcoreError, describe


class Record(NamedTuple):
    """What one row or one file says about one image."""

    where: str  # For messages, as in "boxes.csv, row 3".
    names: Sequence[str]  # Of the image, the surest first.
    labels: Sequence[str] = ()
    boxes: Sequence[Box] = ()
    split: str = ""  # The one that it states.
    subset: str = ""  # The split in the name or the folder of the file that it is from.
    group: str = ""
    relative_to: str = ""  # The absolute path of the folder in which to look for the name first.


@dataclass
class RecordSet:
    """A table, or a set of annotations in one format."""

    kind: str
    records: list[Record]
    files: list[Path]  # Those that were read.
    omits_empty: bool = False  # Whether an image with nothing in it goes unmentioned.
    background: str | None = None  # The class that it states as that. "" states that there is none.
    notes: list[str] = field(default_factory=list)


@contextmanager
def reading(where: Path | str) -> Iterator[None]:
    """Report whatever is wrong in a file by its place."""
    try:
        yield
    except OSError as error:
        raise FixcoreError(f"cannot read {where}: {describe(error)}") from error
    except RecursionError:
        raise FixcoreError(f"{where}: it is nested too deeply") from None
    except UnicodeError as error:
        raise FixcoreError(f"{where}: it is not text in a known encoding: save it as UTF-8") from error
    except (JSONDecodeError, ParseError) as error:
        cause = "it is damaged, or not in the format or the encoding that it claims"
        raise FixcoreError(f"{where}: {cause} ({describe(error)})") from error
    except (FixcoreError, ValueError) as error:
        raise FixcoreError(f"{where}: {describe(error)}") from error
    except KeyError as error:
        raise FixcoreError(f"{where}: an entry lacks {error}") from error
    except (TypeError, AttributeError, LookupError) as error:
        raise FixcoreError(f"{where}: it is not laid out as its format requires ({describe(error)})") from error


def number(name: str, value: Any) -> float:
    try:
        if math.isfinite(result := float(value)):
            return result
    except (TypeError, ValueError, OverflowError):
        pass
    raise FixcoreError(f"{name} must be a number, not {value!r:.40}")


def stated_size(width: Any, height: Any) -> tuple[float, ...]:
    """The size that an annotation states, or () if its tool could not open the image and wrote 0 or nothing."""
    size = number("width", width or 0), number("height", height or 0)
    return size if min(size) > 0 else ()
