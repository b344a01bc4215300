"""What every kind of annotation and label table is read into."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from json import JSONDecodeError
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError

from fixcore.errors import FixcoreError, describe

Report = Callable[[str], None]


class Box(NamedTuple):
    """Corners in pixels of the upright image. (x1, y1) is just beyond the last pixel."""

    x0: float
    y0: float
    x1: float
    y1: float
    label: str = ""


@dataclass(frozen=True)
class Record:
    """What one row or one file says about one image."""

    where: str  # For messages, as in "boxes.csv, row 3".
    names: Sequence[str]  # Of the image, the surest first.
    boxes: Sequence[Box] = ()
    labels: Sequence[str] = ()
    size: tuple[float, float] | None = None  # Of the image that the boxes were drawn on, if it is stated.
    relative: bool = False  # Whether the corners are shares of the image's sides.
    split: str = ""  # The one that the row states, or that the file's own name or place suggests.


@contextmanager
def reading(where: Path | str) -> Iterator[None]:
    """Report whatever is wrong in a file by its place."""
    try:
        yield
    except OSError as error:
        raise FixcoreError(f"cannot read {where}: {describe(error)}") from error
    except RecursionError:
        raise FixcoreError(f"{where}: it is nested too deeply") from None
    except (JSONDecodeError, ParseError) as error:
        raise FixcoreError(f"{where}: it is damaged, or not in the format of its suffix ({describe(error)})") from error
    except (FixcoreError, ValueError) as error:
        raise FixcoreError(f"{where}: {describe(error)}") from error


def number(name: str, value: Any) -> float:
    try:
        if math.isfinite(result := float(value)):
            return result
    except (TypeError, ValueError, OverflowError):
        pass
    raise FixcoreError(f"{name} must be a number, not {value!r:.40}")


def box_around(points: Sequence[float], label: str) -> Box:
    """Of a polygon given as x, y, x, y and so on."""
    return Box(min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2]), label)
