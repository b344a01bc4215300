"""Averaging, cropping and scaling pixels, as csrc/core/crop.h, placement.h and csrc/sources/scaled.h do."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Floats = NDArray[np.float32]
Size = tuple[int, int]

SAME_SHAPE = 1.02  # The factor within which two ratios of width to height are one shape.
SAME_SIZE = 1.05  # The factor within which a photo is not worth scaling.


class CallbackSource(NamedTuple):
    size: Size
    channels: int
    read: Callable[[int, int, int, int, int], NDArray[Any]]
    sample: object
    pooled: object


def white_level(pixels: NDArray[Any]) -> int:
    return 256**pixels.itemsize - 1 if pixels.dtype.kind == "u" else 1


def to_floats(pixels: NDArray[Any]) -> Floats:
    return np.divide(pixels, white_level(pixels), dtype=np.float32)


def block_means(pixels: NDArray[Any], block: int) -> Floats:
    sums = []
    for top in range(0, len(pixels), block):  # A band at a time, so that no copy of the whole image is made.
        sums.append(pixels[top : top + block].mean(axis=0, dtype=np.float64))
    starts = np.arange(0, pixels.shape[1], block)
    widths = np.diff(starts, append=pixels.shape[1])
    means = np.add.reduceat(np.array(sums), starts, axis=1) / widths[:, None]
    return (means / white_level(pixels)).astype(np.float32)


def crop(pixels: NDArray[Any], centers: Floats, size: int, scales: int, pool: int, padding_mode: str) -> Floats:
    glimpses = np.zeros((*centers.shape[:2], scales, pixels.shape[3], size, size), np.float32)
    for image, step in np.argwhere(np.isfinite(centers).all(axis=2)):
        for scale in range(scales):
            block = pool << scale
            window = _window(pixels[image], centers[image, step], size * block, padding_mode)
            glimpses[image, step, scale] = block_means(window, block).transpose(2, 0, 1)
    return glimpses


def glimpse(source: CallbackSource, center: Floats, size: int, scales: int, pool: int, edge: bool) -> Floats:
    pixels = source.read(0, 0, *source.size, 1)
    return crop(pixels[None], center[None, None], size, scales, pool, "edge" if edge else "zeros")[0, 0]


def _window(pixels: NDArray[Any], center: Floats, side: int, padding_mode: str) -> NDArray[Any]:
    height, width, _ = pixels.shape
    left, top = np.floor(center.astype(np.float64) - side / 2 + 0.5).clip(-side, (width, height)).astype(int)
    columns, rows = np.arange(left, left + side), np.arange(top, top + side)
    window = pixels[np.ix_(rows.clip(0, height - 1), columns.clip(0, width - 1))]
    if padding_mode == "zeros":
        window[(rows < 0) | (rows >= height)] = 0
        window[:, (columns < 0) | (columns >= width)] = 0
    return window


def place(size: Size, least: Size, most: Size, for_photos: bool, forced: bool) -> tuple[Size, Size]:
    (width, height), ratios = size, np.divide(least, size)
    highest = min(np.divide(most, size))
    if for_photos and max(ratios) <= highest * min(SAME_SHAPE + 1 / min(size), SAME_SHAPE**2):
        scale = min(max(*ratios, 1), highest)
        scaled = tuple(np.clip([round(width * scale), round(height * scale)], least, most).tolist())
        if forced or not 1 / SAME_SIZE <= max(scaled) / max(size) <= SAME_SIZE:
            return scaled, scaled
    elif forced:
        scale = min(highest, max(min(ratios), 1))
        fitted = max(round(width * scale), 1), max(round(height * scale), 1)
        return fitted, fitted if for_photos else (max(fitted[0], least[0]), max(fitted[1], least[1]))
    return size, size


class Resampling:
    """Scales the whole image by Pillow's bicubic filter, and then takes the region that is wanted."""

    block, is_exact = 1, False

    def __init__(self, original: Size, scaled: Size, wanted: tuple[int, int, int, int], factor: int) -> None:
        self.box, self._scaled, self._wanted, self._factor = (0, 0, *original), scaled, wanted, factor

    def apply(self, pixels: NDArray[Any]) -> NDArray[Any]:
        is_deep, planes = pixels.dtype != np.uint8, []
        for plane in pixels.transpose(2, 0, 1):
            image = Image.fromarray(to_floats(plane) if is_deep else plane)
            planes.append(image.resize(self._scaled, Image.Resampling.BICUBIC).crop(self._wanted))
        scaled = np.dstack([np.asarray(plane) for plane in planes])
        if is_deep:
            scaled = scaled.clip(0, 1)
        return scaled if self._factor == 1 else block_means(scaled, self._factor)
