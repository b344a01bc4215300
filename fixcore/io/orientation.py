"""The eight ways in which EXIF says that stored pixels are to be turned."""

from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from fixcore.io.pixels import Pixels

Box = tuple[int, int, int, int]  # x0, y0, x1, y1
_BAND = 256  # Columns. NumPy copies fastest one channel at a time, in bands that stay in the cache.


class Orientation(NamedTuple):
    """Stored pixels become upright by swapping the axes, and then flipping them."""

    swap: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def from_tag(cls, tag: object) -> "Orientation":
        return cls(tag in (5, 6, 7, 8), tag in (2, 3, 6, 7), tag in (3, 4, 7, 8))

    @classmethod
    def from_metadata(cls, info: dict[Any, Any]) -> "Orientation":
        """The orientation in the EXIF or XMP of what Pillow calls an image's `info`."""
        if not info:
            return cls()
        holder = Image.Image()
        holder.info = info
        return cls.of(holder)

    @classmethod
    def of(cls, image: Image.Image) -> "Orientation":
        try:
            return cls.from_tag(image.getexif().get(ExifTags.Base.Orientation))
        except Exception:  # Metadata that cannot be parsed takes nothing from the pixels.
            return cls()

    def size(self, width: int, height: int) -> tuple[int, int]:
        return (height, width) if self.swap else (width, height)

    def stored_box(self, box: Box, upright_size: tuple[int, int]) -> Box:
        (x0, y0, x1, y1), (width, height) = box, upright_size
        if self.flip_x:
            x0, x1 = width - x1, width - x0
        if self.flip_y:
            y0, y1 = height - y1, height - y0
        return (y0, x0, y1, x1) if self.swap else (x0, y0, x1, y1)

    def upright(self, stored: Pixels) -> Pixels:
        """Turn (H, W, C) pixels upright. If that changes them, the result is a contiguous copy."""
        if not any(self):
            return stored
        view = stored.swapaxes(0, 1) if self.swap else stored
        view = view[:: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1]
        turned = np.empty(view.shape, view.dtype)
        for left in range(0, view.shape[1], _BAND):
            for channel in range(view.shape[2]):
                turned[:, left : left + _BAND, channel] = view[:, left : left + _BAND, channel]
        return turned
