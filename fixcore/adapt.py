"""Scaling and inverting an image, to make it like those that a model was trained on."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fixcore.config import Config
from fixcore.errors import FixcoreError, UsageError
from fixcore.io.pixels import Pixels, block_means, check_floats, check_pixel_count, usual_type, white_level
from fixcore.io.sources import ArraySource, ImageSource, read_region, read_thumbnail

Size = tuple[int, int]

RESIZED_TO = 2**28  # The most pixels that come out of a resize.
SAME_SHAPE = 1.02  # The factor within which two ratios of width to height are one shape, rounding apart.
SAME_SIZE = 1.05  # The factor within which a photo is not worth scaling.
CHEAP_BLOCK = 8  # A JPEG gives the means of such blocks without being decoded.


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


def check_fixes(config: Config, resize: bool | None, invert: bool) -> None:
    if not (resize is None or isinstance(resize, bool | np.bool_)):
        raise UsageError(f"resize must be True or False, or None for the model's choice, not {resize!r}")
    if not isinstance(invert, bool | np.bool_):
        raise UsageError(f"invert must be True or False, not {invert!r}")
    if resize and not config.seen_widths:
        raise UsageError("resize needs a model that records the sizes that it was trained on, and this one does not")


def place(config: Config, size: Size, resize: bool | None, invert: bool = False) -> Placement | None:
    """How an image of this size is to be adapted, or None if it is taken as it is.

    Where `resize` is None, only a model for photos scales, and only an image that has a shape of its training.
    """
    scaled = padded = size
    if resize or (resize is None and config.is_for_photos and config.seen_widths):
        least, most = _trained_sizes(config)
        if size == most and not invert:  # The usual case, which should take no time.
            return None
        if config.is_for_photos and (same_shape := _at_trained_size(size, least, most)):
            change = max(same_shape) / max(size)
            if resize or not 1 / SAME_SIZE <= change <= SAME_SIZE:
                scaled = padded = same_shape
        elif resize:
            scaled = padded = _inside(size, least, most)
            if not config.is_for_photos:  # Black is where a digit is not, but in a photo it would be a new object.
                padded = max(scaled[0], least[0]), max(scaled[1], least[1])
    if scaled == padded == size:
        return Placement(size, size, size, True) if invert else None
    if math.prod(padded) > RESIZED_TO:
        raise FixcoreError(f"resize would make {padded[0]}×{padded[1]} pixels, and the limit is {RESIZED_TO:,}")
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
        across, down = (theirs / ours for theirs, ours in zip(self._source.size, self.size, strict=True))
        corners, span = [side * across for side in (x0, y0, x1, y1)], factor * across
        aligned = across == down and all(side.is_integer() for side in corners)
        if aligned and span >= 1 and math.log2(span).is_integer():  # The source has these very blocks.
            pixels = usual_type(self._read(tuple(map(int, corners)), int(span)))
        else:
            pixels = self._scaled((x0, y0, x1, y1), factor)
        return white_level(pixels) - pixels if self._invert else pixels

    def _scaled(self, box: tuple[int, int, int, int], factor: int) -> Pixels:
        """Blocks are averaged from 2 by 2 resampled pixels, which comes near their true means at a small cost."""
        samples = 1 if factor % 2 else 2
        extent = np.array(self._source.size)
        ratio = extent / self.size
        counts = -(np.subtract(box[:2], box[2:]) // (factor // samples))  # Of resampled pixels, across and down.
        step = ratio * (factor // samples)  # From one of them to the next, in pixels of the source.
        first = box[:2] * ratio
        last = first + counts * step

        block = _block_to_read(ratio.min() * factor)
        reach = 2 * np.maximum(step, block)  # Of the filter.
        low = (np.maximum(first - reach, 0) // block * block).astype(int)
        high = np.minimum(np.ceil((last + reach) / block) * block, extent).astype(int)
        pixels = self._read((*low.tolist(), *high.tolist()), block)
        window = np.concatenate([first - low, last - low]) / block
        return block_means(_resample(pixels, counts.tolist(), window.tolist()), samples)

    def _read(self, box: tuple[int, ...], factor: int) -> Pixels:
        if box == (0, 0, *self._source.size):
            return read_thumbnail(self._source, factor)
        x0, y0, x1, y1 = box
        return read_region(self._source, x0, y0, x1, y1, factor)


def _trained_sizes(config: Config) -> tuple[Size, Size]:
    """The least and the most. A few odd images among many of one size do not make a model one for many sizes."""
    if config.usual_size:
        usual = config.usual_size[0], config.usual_size[1]
        return usual, usual
    return (config.seen_widths[0], config.seen_heights[0]), (config.seen_widths[1], config.seen_heights[1])


def _at_trained_size(size: Size, least: Size, most: Size) -> Size | None:
    """The nearest size from `least` to `most` that has this shape, if there is one."""
    width, height = size
    if least[0] <= width <= most[0] and least[1] <= height <= most[1]:
        return size
    lowest, highest = max(least[0] / width, least[1] / height), min(most[0] / width, most[1] / height)
    if lowest > highest * min(SAME_SHAPE + 1 / min(size), SAME_SHAPE**2):
        return None
    scale = min(max(lowest, 1), highest)
    return min(max(round(width * scale), least[0]), most[0]), min(max(round(height * scale), least[1]), most[1])


def _inside(size: Size, least: Size, most: Size) -> Size:
    """The size with its shape kept, at which no side is over `most`, and at least one reaches `least`."""
    width, height = size
    scale = min(most[0] / width, most[1] / height, max(1, min(least[0] / width, least[1] / height)))
    return max(round(width * scale), 1), max(round(height * scale), 1)


def _block_to_read(span: float) -> int:
    """The side of the blocks whose means are read, for a result whose pixels each span so many of the source's.

    It is a power of two, as a pyramid's levels are, and leaves four blocks to a span, or two where that is far cheaper.
    """
    block = 2 ** max(math.floor(math.log2(span / 4)), 0)
    return CHEAP_BLOCK if 2 * block == CHEAP_BLOCK else block


def _resample(pixels: Pixels, size: list[int], window: list[float]) -> Pixels:
    """The `window` (x0, y0, x1, y1) of the pixels at a new size. Where it passes their edge, the edge is repeated."""
    rows, columns, channels = pixels.shape
    below, beside = max(math.ceil(window[3]) - rows, 0), max(math.ceil(window[2]) - columns, 0)
    if below or beside:
        pixels = np.pad(pixels, [(0, below), (0, beside), (0, 0)], "edge")

    def resized(plane: NDArray[Any]) -> NDArray[Any]:
        left, top, right, bottom = window
        return np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BICUBIC, (left, top, right, bottom)))

    if pixels.dtype == np.uint8:
        return np.atleast_3d(resized(pixels if channels == 3 else pixels[..., 0]))
    planes = np.divide(pixels.transpose(2, 0, 1), white_level(pixels), dtype=np.float32, order="C")
    return np.array([resized(plane) for plane in planes]).clip(0, 1).transpose(1, 2, 0)
