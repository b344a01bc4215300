"""The geometry of boxes: around a shape, turned, and in the pixels of their image."""

import math
from collections.abc import Sequence

from fixcore.datasets.manifest import SHARES, Box, Row
from fixcore.datasets.records import number, reading
from fixcore.errors import FixcoreError

Corners = tuple[float, float, float, float]

_ASPECT_TOLERANCE = 0.01  # The share by which rounding may change the aspect ratio of a resized copy.


def around(points: Sequence[object], least: float = 0) -> Corners:
    """The box around points given as x, y, x, y and so on. Its sides are at least `least`."""
    xs, ys = ([number("each point", value) for value in points[axis::2]] for axis in (0, 1))
    return min(xs), min(ys), max(*xs, min(xs) + least), max(*ys, min(ys) + least)


def turned(corners: Corners, degrees: object, pivot: tuple[float, float] | None = None) -> Corners:
    """The box around one that is turned clockwise about a point, or else about its middle."""
    if not (angle := math.radians(number("a rotation", degrees or 0))):
        return corners
    x0, y0, x1, y1 = corners
    x, y = pivot or ((x0 + x1) / 2, (y0 + y1) / 2)
    points = []
    for dx in (x0 - x, x1 - x):
        for dy in (y0 - y, y1 - y):
            points += [x + dx * math.cos(angle) - dy * math.sin(angle), y + dx * math.sin(angle) + dy * math.cos(angle)]
    return around(points)


def has_area(box: Box) -> bool:
    """Whether a box is more than a stray click. Corners that no tool would write are an error."""
    width, height = box.x1 - box.x0, box.y1 - box.y0
    if width < 0 or height < 0:
        raise FixcoreError(f"{box.where}: a box's far corner must be to the right of its near one, and below it")
    if box.size != SHARES and max(box.x1, box.y1) <= 1 and 0 < min(width, height) < 1:
        raise FixcoreError(f"{box.where}: the box is under a pixel: give pixels, and not shares of the image")
    return width > 0 and height > 0


def in_pixels(row: Row, size: tuple[int, int]) -> tuple[Box, ...]:
    """The row's boxes in its image, which has this size. They are scaled if need be, and cut off at its edges."""
    (width, height), boxes = size, []
    for box in row.boxes:
        across, down = box.size or size
        with reading(box.where):
            if box.size != SHARES and abs(across / down * height / width - 1) > _ASPECT_TOLERANCE:
                exif = " once it is turned as its EXIF says" if (down, across) == size else ""
                raise FixcoreError(
                    f"it is for an image of {across:g}×{down:g}, and {row.path} is {width}×{height}{exif}"
                )
            x0, x1 = (min(max(x * width / across, 0), width) for x in (box.x0, box.x1))
            y0, y1 = (min(max(y * height / down, 0), height) for y in (box.y0, box.y1))
            if x0 == x1 or y0 == y1:
                raise FixcoreError(f"a box is outside {row.path}, which is {width}×{height}")
        digits = 1 if box.size == SHARES else 6  # YOLO's six decimals stand for whole pixels, to a hundredth or so.
        boxes.append(Box(round(x0, digits), round(y0, digits), round(x1, digits), round(y1, digits), box.label))
    return tuple(sorted(boxes))
