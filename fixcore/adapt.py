"""`resize` and `invert`: the fixes for an image that is unlike those that a model was trained on."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fixcore.config import Config
from fixcore.errors import FixcoreError, UsageError
from fixcore.io.pixels import Pixels, check_floats, check_pixel_count, to_uint8
from fixcore.io.sources import read_thumbnail

RESIZED_TO = 2**28  # The most pixels that come out of a resize.


class Placement(NamedTuple):
    """Where a point (x, y) of the original image is in the adapted one: at point * scale + offset."""

    scale: NDArray[np.float32]
    offset: NDArray[np.float32]

    def inward(self, points: NDArray[np.float32]) -> NDArray[np.float32]:
        return points * self.scale + self.offset

    def outward(self, points: NDArray[np.float32]) -> NDArray[np.float32]:
        return (points - self.offset) / self.scale


def adapt(config: Config, image: Any, resize: bool, invert: bool) -> tuple[Pixels, Placement]:
    """Invert an array or a source, and scale it into the sizes that the model saw.

    The shape is kept, and a side that falls short is padded.
    """
    for name, value in {"resize": resize, "invert": invert}.items():
        if not isinstance(value, bool | np.bool_):
            raise UsageError(f"{name} must be True or False, not {value!r}")
    if resize and not config.seen_widths:
        raise UsageError("resize needs a model that records the sizes that it was trained on, and this one does not")
    in_memory = isinstance(image, np.ndarray)
    size = np.array(image.shape[1::-1] if in_memory else image.size)
    scaled, padded = _fit(config, size) if resize else (size, size)
    factor = 1 if in_memory else _thumbnail_factor(size, scaled)
    check_pixel_count(int(size[0]) // factor, int(size[1]) // factor, "resize and invert read all of them")
    pixels = image if in_memory else read_thumbnail(image, factor)
    if pixels.dtype.kind == "f":
        check_floats(pixels)
    pixels = to_uint8(pixels)
    if resize:
        picture = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
        box = (0, 0, size[0] / factor, size[1] / factor)  # The thumbnail's last blocks may be partial.
        pixels = np.atleast_3d(np.asarray(picture.resize(scaled.tolist(), Image.Resampling.BILINEAR, box)))
    before, after = (padded - scaled) // 2, (padded - scaled + 1) // 2
    pixels = np.pad(255 - pixels if invert else pixels, [(before[1], after[1]), (before[0], after[0]), (0, 0)])
    return pixels, Placement((scaled / size).astype(np.float32), before.astype(np.float32))


def _fit(config: Config, size: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The width and height of the scaled image, and of that with its padding."""
    least, most = np.transpose([config.seen_widths, config.seen_heights])
    scaled = np.rint(size * min((most / size).min(), max(1, (least / size).min()))).clip(1).astype(np.int64)
    if (padded := np.maximum(scaled, least)).prod() > RESIZED_TO:
        raise FixcoreError(f"resize would make {padded[0]}×{padded[1]} pixels, and the limit is {RESIZED_TO:,}")
    return scaled, padded


def _thumbnail_factor(size: NDArray[np.int64], scaled: NDArray[np.int64]) -> int:
    """A power of two, as a pyramid's levels are, that leaves four pixels a side for each one of the result.

    Below 8 it is 1, since a JPEG would be decoded whole anyway.
    """
    factor = 2 ** math.floor(math.log2((size / scaled).min() / 4))
    return factor if factor >= 8 else 1
