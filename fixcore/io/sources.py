"""Image sources, which give a thumbnail and regions, and what a model reads from one."""

import math
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from fixcore.config import Config
from fixcore.errors import FixcoreError
from fixcore.io.pixels import (
    LARGE_THUMBNAIL,
    Pixels,
    block_means,
    check_floats,
    check_pixel_count,
    view_array,
    white_level,
)
from fixcore.kernels import _native


@runtime_checkable
class ImageSource(Protocol):
    """An upright image that is read in parts.

    Both methods return (rows, columns, channels) pixels: uint8, uint16, or floats from 0 to 1. Each is the mean of a
    block of `factor` by `factor` pixels, and a block that the edge cuts is the mean of the pixels that it has.
    """

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height."""

    @property
    def channels(self) -> int:
        """1 for grey, or 3 for RGB."""

    def thumbnail(self, factor: int) -> Pixels:
        """The whole image, in ⌈height / factor⌉ rows and ⌈width / factor⌉ columns."""

    def region(self, x0: int, y0: int, x1: int, y1: int, factor: int) -> Pixels:
        """The columns [x0, x1) of the rows [y0, y1), which lie inside the image. Blocks start at (x0, y0)."""


class ArraySource:
    """(H, W, C) pixels that are in memory, or mapped into it."""

    def __init__(self, pixels: Pixels) -> None:
        self.pixels = pixels
        self.size: tuple[int, int] = (pixels.shape[1], pixels.shape[0])
        self.channels: int = pixels.shape[2]
        self.nbytes = pixels.nbytes

    def thumbnail(self, factor: int) -> Pixels:
        return block_means(self.pixels, factor)

    def region(self, x0: int, y0: int, x1: int, y1: int, factor: int) -> Pixels:
        return block_means(self.pixels[y0:y1, x0:x1], factor)


def is_source(source: object) -> bool:
    """`isinstance(source, ImageSource)`, in a hundredth of the time."""
    return all(hasattr(source, name) for name in ("region", "thumbnail", "size", "channels"))


def callback_source(source: ImageSource, pooled: Pixels | None = None) -> _native.CallbackSource:
    """The source as the core reads it. `pooled` is what the overview takes, if that has been read."""
    sample = getattr(source, "sparse_sample", None)
    return _native.CallbackSource(source.size, source.channels, partial(read_box, source), sample, pooled)


def read_glimpse(source: ImageSource, center: NDArray[np.float32], config: Config) -> NDArray[np.float32]:
    """The (scales, C, size, size) glimpse at (x, y) in the source's own colours: what `crop` gives for the array."""
    edge = config.padding_mode == "edge"
    return _native.glimpse(callback_source(source), center, config.size, config.scales, config.glimpse_pool, edge)


def read_box(source: ImageSource, x0: int, y0: int, x1: int, y1: int, factor: int) -> Pixels:
    """A region or, if that is the whole image, the thumbnail."""
    if (x0, y0, x1, y1) == (0, 0, *source.size):
        return read_thumbnail(source, factor)
    return read_region(source, x0, y0, x1, y1, factor)


def read_region(source: ImageSource, x0: int, y0: int, x1: int, y1: int, factor: int) -> Pixels:
    shape = math.ceil((y1 - y0) / factor), math.ceil((x1 - x0) / factor), source.channels
    return _checked(source.region(x0, y0, x1, y1, factor), shape, "region")


def read_thumbnail(source: ImageSource, factor: int) -> Pixels:
    columns, rows = (math.ceil(side / factor) for side in source.size)
    check_pixel_count(columns, rows, "that is the thumbnail that the model would take")
    return _checked(source.thumbnail(factor), (rows, columns, source.channels), "thumbnail")


def read_pooled(source: ImageSource, config: Config) -> Pixels:
    """The (rows, columns, C) image that the overview takes, in the source's own colours.

    It is float32, unless it is large and the source gave integers.
    """
    (width, height), block = source.size, config.overview_pool
    pooled = read_thumbnail(source, block)
    if pooled.shape[0] * pooled.shape[1] <= LARGE_THUMBNAIL:
        pooled = np.divide(pooled, white_level(pooled), dtype=np.float32, order="C")
    elif getattr(source, "keeps_pixels", True):
        pooled = pooled.copy()  # The edges are changed below.
    if config.padding_mode == "zeros":
        for edge, side in (pooled[-1], height), (pooled[:, -1], width):
            if side % block:  # The blocks at this edge are partly padding.
                edge[:] = edge * (side % block / block)
    return pooled


def _checked(pixels: Any, shape: tuple[int, int, int], method: str) -> Pixels:
    """Check what a method of a source returned, since the source may be the user's own."""
    if not isinstance(pixels, np.ndarray):
        raise FixcoreError(f"an image source's {method}() must return an array, not {type(pixels).__name__}")
    if (pixels := view_array(pixels)).shape != shape:
        raise FixcoreError(f"an image source's {method}() returned the shape {pixels.shape}, where {shape} was due")
    if pixels.dtype.kind == "f":
        check_floats(pixels)
    return pixels
