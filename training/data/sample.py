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
from fixcore.io.loading import open_source
from fixcore.io.pixels import Pixels, check_floats, to_uint8, usual_type, white_level
from fixcore.io.sources import ArraySource, ImageSource, read_region, read_thumbnail
from fixcore.kernels._native import brightness

T = TypeVar("T")

WHOLE_UP_TO = 2**20  # Pixels. Larger images are read as thumbnails and regions.
SOURCE_BYTES, THUMBNAIL_BYTES = 2**30, 2**30
NARROW = 0.25  # A band that is less than this share of the brightest value does not count from black.
DIM = 0.1  # A darker image keeps the fractions of its levels when it is shrunk.
LEAST_SPAN = 1e-3  # Of the range from 0 to 1: some 65 levels of 16 bits.


class Cache:
    """It keeps what comes first. Images are drawn uniformly, so evicting would gain nothing."""

    def __init__(self, room: float) -> None:
        self.room, self._items = room, dict[Hashable, Any]()

    def find(self, key: Hashable) -> Any:
        return self._items.get(key)

    def add(self, key: Hashable, item: Any, nbytes: float) -> None:
        if nbytes <= self.room:
            self.room, self._items[key] = self.room - nbytes, item

    def may_hold(self, key: Hashable) -> bool:
        """Whether it has this image, or room for any that is read whole."""
        return key in self._items or self.room >= 12 * WHOLE_UP_TO

    def get(self, key: Hashable, make: Callable[[], T], nbytes: Callable[[T], float]) -> T:
        if (item := self.find(key)) is None:
            self.add(key, item := make(), nbytes(item))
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

    @property
    def boxed_labels(self) -> set[str]:
        """Those that its boxes locate. A box that names none of them may stand for any."""
        named = {box.label for box in self.boxes}
        return named if named <= set(self.labels) else set(self.labels)

    @property
    def fully_boxed(self) -> bool:
        """Whether there is nothing to find outside its boxes."""
        return self.boxed_labels == set(self.labels)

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

    def shrunk(self, factor: int, keep: bool = True) -> Pixels | None:
        """The whole image at 1 / `factor` of its size, or None if it has vanished. Without `keep`, it is not cached."""
        if (kept := self._thumbnails.find((self, "shrunk", factor))) is not None:
            return kept
        if (source := self.source_if_readable()) is None:
            return None
        if isinstance(source, _WithThumbnails):
            source = source.source
        pixels = self._compact(read_thumbnail(source, factor))
        if keep and factor > 1 and pixels.shape[0] * pixels.shape[1] <= WHOLE_UP_TO:
            self._thumbnails.add((self, "shrunk", factor), pixels, pixels.nbytes)
        return pixels

    def around(self, x: float, y: float, reach: int, factor: int) -> tuple[Pixels, int, int] | None:
        """The part of the shrunk image within `reach` of its point (x, y), and the column and row where that begins."""
        columns, rows = (-(-side // factor) for side in self.size)
        left, top = min(max(int(x) - reach, 0), columns - 1), min(max(int(y) - reach, 0), rows - 1)
        right, bottom = max(min(int(x) + reach + 1, columns), left + 1), max(min(int(y) + reach + 1, rows), top + 1)
        if factor > 1 and columns * rows <= WHOLE_UP_TO and self._thumbnails.may_hold((self, "shrunk", factor)):
            pixels = self.shrunk(factor)
            return None if pixels is None else (pixels[top:bottom, left:right], left, top)
        if (source := self.source_if_readable()) is None:
            return None
        far = min(right * factor, self.size[0]), min(bottom * factor, self.size[1])
        return self._compact(read_region(source, left * factor, top * factor, *far, factor)), left, top

    def pixels(self) -> Pixels:
        return self.source().region(0, 0, *self.size, 1)

    def _compact(self, pixels: Pixels) -> Pixels:
        """As torch takes them, and in 8 bits unless that would lose what the image shows."""
        exact = self.deep or self.brightness < DIM
        return np.require(usual_type(pixels) if exact else to_uint8(pixels), requirements=["C", "W"])


class _WithThumbnails:
    """A source whose thumbnails are made once, since that may mean reading all of it."""

    def __init__(self, source: ImageSource, key: Hashable, cache: Cache) -> None:
        self.size, self.channels, self.region = source.size, source.channels, source.region
        self.source, self._key, self._cache = source, key, cache

    def thumbnail(self, factor: int) -> Pixels:
        return self._cache.get((self._key, factor), lambda: read_thumbnail(self.source, factor), lambda x: x.nbytes)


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
    if math.prod(source.size) > WHOLE_UP_TO or not (isinstance(source, ArraySource) or _is_jpeg(source)):
        return source
    pixels = source.region(0, 0, *source.size, 1)
    if pixels.dtype.kind == "f":
        check_floats(pixels)
        pixels = pixels.astype(np.float32, copy=False)
    return ArraySource(np.require(usual_type(pixels), requirements=["C", "W"]))  # As torch needs them.


def _is_jpeg(source: ImageSource) -> bool:
    from fixcore.io.jpeg import JpegSource  # Training on arrays needs no decoder.

    return isinstance(source, JpegSource)


def _nbytes(source: ImageSource) -> float:
    """One that holds no pixels is not kept: opening it again is cheap, and shows that its file is still there."""
    return getattr(source, "nbytes", 0) or math.inf
