"""Image sources, which give a thumbnail and regions, and what a model reads from one."""

import math
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from fixcore.config import LONGEST_SIDE, Config
from fixcore.errors import FixcoreError
from fixcore.io.decode import Pixels, check_floats, check_pixel_count, view_image, white_level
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

    def thumbnail(self, factor: int) -> Pixels:
        return block_means(self.pixels, factor)

    def region(self, x0: int, y0: int, x1: int, y1: int, factor: int) -> Pixels:
        return block_means(self.pixels[y0:y1, x0:x1], factor)


def open_source(image: Any) -> ImageSource:
    """A source for anything that `load_image` takes. One that has to be decoded whole gives an `ArraySource`."""
    if not (hasattr(image, "region") and isinstance(image, ImageSource)):
        return ArraySource(view_image(image))
    if image.channels not in (1, 3) or not all(1 <= side <= LONGEST_SIDE for side in image.size):
        raise FixcoreError(f"an image source must have 1 or 3 channels, and sides from 1 to {LONGEST_SIDE:,}")
    return image


def image_size(image: Any) -> tuple[int, int]:
    """The upright width and height."""
    return open_source(image).size


def read_glimpse(source: ImageSource, center: NDArray[np.float32], config: Config) -> NDArray[np.float32]:
    """The (scales, C, size, size) glimpse at (x, y) in the source's own colours: what `crop` gives for the array."""
    glimpse = np.zeros((config.scales, source.channels, config.size, config.size), np.float32)
    if not np.isfinite(center).all():
        return glimpse
    for scale in range(config.scales):
        block = config.glimpse_pool << scale
        side, inside, padding = config.size * block, [], []
        for middle, extent in zip(np.float32(center), source.size, strict=True):
            corner = min(max(math.floor(middle - np.float32((side - 1) / 2)), -side), extent)
            if config.padding_mode == "edge":
                corner = min(max(corner, 1 - side), extent - 1)
            inside.append((max(corner, 0), min(corner + side, extent)))
            padding.append((inside[-1][0] - corner, corner + side - inside[-1][1]))
        (x0, x1), (y0, y1) = inside
        if x0 < x1 and y0 < y1:
            window = _checked(source.region(x0, y0, x1, y1, 1), (y1 - y0, x1 - x0, source.channels), "region")
            window = np.pad(window, (*padding[::-1], (0, 0)), "edge" if config.padding_mode == "edge" else "constant")
            glimpse[scale] = _native.pool(window[None], block)[0].transpose(2, 0, 1)
    return glimpse


def read_thumbnail(source: ImageSource, factor: int) -> Pixels:
    columns, rows = (-(-side // factor) for side in source.size)
    check_pixel_count(columns, rows, "that is the thumbnail that the model would take")
    return _checked(source.thumbnail(factor), (rows, columns, source.channels), "thumbnail")


def read_pooled(source: ImageSource, config: Config) -> NDArray[np.float32]:
    """The (rows, columns, C) image from 0 to 1 that the overview takes, in the source's own colours."""
    (width, height), block = source.size, config.overview_pool
    thumbnail = read_thumbnail(source, block)
    pooled = np.divide(thumbnail, white_level(thumbnail), dtype=np.float32, order="C")
    if config.padding_mode == "zeros":
        pooled[-1] *= (height % block or block) / block
        pooled[:, -1] *= (width % block or block) / block
    return pooled


def block_means(pixels: Pixels, factor: int) -> Pixels:
    """(H, W, C) pixels reduced as a source reduces them. A factor over 1 gives float32."""
    if factor == 1:
        return pixels
    height, width, _ = pixels.shape
    means = _native.pool(pixels[None], factor)[0]
    means[-1] *= factor / (height % factor or factor)
    means[:, -1] *= factor / (width % factor or factor)
    return means


def _checked(pixels: Any, shape: tuple[int, int, int], method: str) -> Pixels:
    """A source may be the user's own."""
    if not isinstance(pixels, np.ndarray):
        raise FixcoreError(f"an image source's {method}() must return an array, not {type(pixels).__name__}")
    if (pixels := view_image(pixels)).shape != shape:
        raise FixcoreError(f"an image source's {method}() returned the shape {pixels.shape}, where {shape} was due")
    if pixels.dtype.kind == "f":
        check_floats(pixels)
    return pixels
