"""Scaling and inverting an image, to make it like those that a model was trained on."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fixcore.config import Config
from fixcore.errors import FixcoreError
from fixcore.io.pixels import Pixels, check_floats, check_pixel_count, usual_type, white_level
from fixcore.io.sources import ArraySource, ImageSource, read_box
from fixcore.kernels import _native

Size = tuple[int, int]

MOST_PIXELS = 2**28  # In a scaled image.


class Placement(NamedTuple):
    """How an image is adapted. A point (x, y) of the original goes to point * scale + offset."""

    original: Size
    scaled: Size
    padded: Size
    invert: bool

    @property
    def scale(self) -> NDArray[np.float32]:
        return np.divide(self.scaled, self.original).astype(np.float32)

    @property
    def offset(self) -> NDArray[np.float32]:
        return (np.subtract(self.padded, self.scaled) // 2).astype(np.float32)

    def inward(self, points: NDArray[np.float32]) -> NDArray[np.float32]:
        return points * self.scale + self.offset

    def outward(self, points: NDArray[np.float32]) -> NDArray[np.float32]:
        return (points - self.offset) / self.scale


def place(config: Config, size: Size, resize: bool | None, invert: bool = False) -> Placement | None:
    """How an image of this size is to be adapted, or None if it is taken as it is.

    Where `resize` is None, only a model for photos scales, and only an image that has a shape of its training.
    """
    scaled = padded = size
    if resize or (resize is None and config.is_for_photos and config.seen_widths):
        least, most = config.trained_sizes()
        if size == most and not invert:  # The usual case, which should take no time.
            return None
        scaled, padded = _native.place(size, least, most, config.is_for_photos, bool(resize))
    if scaled == padded == size:
        return Placement(size, size, size, True) if invert else None
    if math.prod(padded) > MOST_PIXELS:
        raise FixcoreError(f"resize would make {padded[0]}×{padded[1]} pixels, and the limit is {MOST_PIXELS:,}")
    return Placement(size, scaled, padded, bool(invert))


def adapt(config: Config, image: Any, placement: Placement) -> Any:
    """An array or a source as the model is to get it. An overview gets a source, which scales only what is read."""
    if isinstance(image, np.ndarray):
        check_pixel_count(*placement.original, "resize and invert read all of them")
        if image.dtype.kind == "f":
            check_floats(image)
        image = ArraySource(image)
    source = AdaptedSource(image, placement.scaled, placement.invert)
    if config.has_overview and placement.original != placement.scaled == placement.padded:
        return source
    pixels = source.thumbnail(1)
    if placement.scaled == placement.padded:
        return pixels
    (width, height), (left, top) = placement.scaled, placement.offset.astype(int)
    canvas = np.zeros((*placement.padded[::-1], source.channels), pixels.dtype)
    canvas[top : top + height, left : left + width] = pixels
    return canvas


class AdaptedSource:
    """Another source at a new size, and perhaps inverted. Pixels of more than 8 bits keep their depth."""

    def __init__(self, source: ImageSource, size: Size, invert: bool) -> None:
        self._source, self._invert = source, invert
        self.size, self.channels = size, source.channels

    def thumbnail(self, factor: int) -> Pixels:
        return self.region(0, 0, *self.size, factor)

    def region(self, x0: int, y0: int, x1: int, y1: int, factor: int) -> Pixels:
        resampling = _native.Resampling(self._source.size, self.size, (x0, y0, x1, y1), factor)
        read = read_box(self._source, *resampling.box, resampling.block)
        pixels = usual_type(read) if resampling.is_exact else resampling.apply(read)
        return white_level(pixels) - pixels if self._invert else pixels
