"""One of a user's images: its labels, what a first look at it showed, and the way back to its pixels."""

import math
import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from fixcore.datasets import Box
from fixcore.datasets.copies import fingerprint, preview
from fixcore.errors import FixcoreError
from fixcore.io.jpeg import JpegSource
from fixcore.io.loading import open_source
from fixcore.io.pixels import Pixels, check_floats, usual_type, white_level
from fixcore.io.sources import ArraySource, ImageSource, read_thumbnail
from fixcore.kernels._native import brightness

T = TypeVar("T")

WHOLE_UP_TO = 2**20  # Pixels. Larger images are read as thumbnails and regions.
SOURCE_BYTES, THUMBNAIL_BYTES = 3 * 2**29, 2**29
NARROW = 0.25  # A band that is less than this share of the brightest value does not count from black.
LEAST_SPAN = 1e-3  # Of the range from 0 to 1: some 65 levels of 16 bits.


class Cache:
    """It keeps what comes first. Images are drawn uniformly, so evicting would gain nothing."""

    def __init__(self, room: float) -> None:
        self.room, self._items = room, dict[Hashable, Any]()

    def get(self, key: Hashable, make: Callable[[], T], nbytes: Callable[[T], float]) -> T:
        if key in self._items:
            return self._items[key]
        if (size := nbytes(item := make())) <= self.room:
            self.room, self._items[key] = self.room - size, item
        return item


class Sample:
    def __init__(
        self,
        id: str,
        labels: tuple[str, ...],
        boxes: tuple[Box, ...],
        read: Callable[[], Any],
        caches: tuple[Cache, Cache],
    ) -> None:
        """The `id` is a path in the folder, or a number. `caches` are for sources and for thumbnails."""
        self.id, self.labels, self.boxes, self.read = id, labels, boxes, read
        self._sources, self._thumbnails = caches
        self.lost = False
        self.group = ""  # Images of one group are trained on or held out together. Copies of a photo share one.

        source = self.source()
        self.size, self.whole = source.size, isinstance(source, ArraySource)
        pixels = preview(source)
        (height, width, channels), white = pixels.shape, white_level(pixels)
        self.brightness = brightness(pixels)
        if self.whole:
            self.deep = pixels.itemsize > 1
        some = pixels[::2, ::2].astype(np.float32)
        spread = white if pixels.dtype == np.uint8 else np.ptp(some)
        self.coloured = channels == 3 and bool(abs(np.diff(some)).max() > spread / 64)
        self.dots = pixels[height // 16 :: height // 8 + 1, width // 16 :: width // 8 + 1].reshape(-1, channels) / white
        self.fingerprint = fingerprint(pixels, self.size)

    @cached_property
    def deep(self) -> bool:
        """Whether it has more than 8 bits, which a thumbnail does not tell."""
        source = self.source_if_readable()
        return source is None or source.region(0, 0, 1, 1, 1).itemsize > 1

    def source(self) -> ImageSource:
        """An `ArraySource` of uint8, uint16 or float32 if the image is small, and does not come in tiles."""
        source = self._sources.get(self, lambda: _open(self.read()), _nbytes)
        if isinstance(source, ArraySource) and math.prod(source.size) <= WHOLE_UP_TO:
            return source
        return _WithThumbnails(source, self, self._thumbnails)

    def source_if_readable(self) -> ImageSource | None:
        """A file may vanish while the run goes on."""
        try:
            return None if self.lost else self.source()
        except FixcoreError as error:
            self.lost = True
            warnings.warn(f"going on without an image: {error}", stacklevel=1)
            return None

    def pixels(self) -> Pixels:
        return self.source().region(0, 0, *self.size, 1)


class _WithThumbnails:
    """A source whose thumbnails are made once, since that may mean reading all of it."""

    def __init__(self, source: ImageSource, key: Hashable, cache: Cache) -> None:
        self.size, self.channels, self.region = source.size, source.channels, source.region
        self._source, self._key, self._cache = source, key, cache

    def thumbnail(self, factor: int) -> Pixels:
        return self._cache.get((self._key, factor), lambda: read_thumbnail(self._source, factor), lambda x: x.nbytes)


def used_range(samples: Sequence[Sample]) -> tuple[float, float]:
    """The start and the length of the part of the range from 0 to 1 that the images use, with room to spare.

    Dim images use little of it, and deep ones may use a narrow band anywhere in it, as a thermal camera's do.
    """
    low, high = min(float(one.dots.min()) for one in samples), max(float(one.dots.max()) for one in samples)
    if all(sample.deep for sample in samples) and 0 < high - low < NARROW * high:
        span = max(2 * (high - low), LEAST_SPAN)
        return (low + high - span) / 2, span
    return 0.0, min(max(2 * high, LEAST_SPAN), 1.0)


def _open(image: Any) -> ImageSource:
    source = open_source(image)
    if not isinstance(source, ArraySource | JpegSource) or math.prod(source.size) > WHOLE_UP_TO:
        return source
    pixels = source.region(0, 0, *source.size, 1)
    if pixels.dtype.kind == "f":
        check_floats(pixels)
        pixels = pixels.astype(np.float32, copy=False)
    return ArraySource(np.require(usual_type(pixels), requirements=["C", "W"]))  # As torch needs them.


def _nbytes(source: ImageSource) -> float:
    """One that holds no pixels is not kept: opening it again is cheap, and shows that its file is still there."""
    return getattr(source, "nbytes", 0) or math.inf
