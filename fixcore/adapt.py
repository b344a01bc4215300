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

RESIZED_FROM = 2**26  # The most pixels that are taken from a source to be resized,
RESIZED_TO = 2**28  # and that come out.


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
    width, height = image.shape[1::-1] if isinstance(image, np.ndarray) else image.size
    factor = math.ceil(math.sqrt(width * height / RESIZED_FROM)) if resize and not isinstance(image, np.ndarray) else 1
    check_pixel_count(width // factor, height // factor, "resize and invert read all of them")
    pixels = image if isinstance(image, np.ndarray) else read_thumbnail(image, factor)
    if pixels.dtype.kind == "f":
        check_floats(pixels)
    pixels, size = to_uint8(pixels), np.array([width, height])
    scaled = padded = size
    if resize:
        least, most = np.transpose([config.seen_widths, config.seen_heights])
        scaled = np.rint(size * min((most / size).min(), max(1, (least / size).min()))).clip(1).astype(int)
        padded = np.maximum(scaled, least)
        if padded.prod() > RESIZED_TO:
            raise FixcoreError(f"resize would make {padded[0]}×{padded[1]} pixels, and the limit is {RESIZED_TO:,}")
        picture = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
        pixels = np.atleast_3d(np.asarray(picture.resize(scaled.tolist(), Image.Resampling.BILINEAR)))
    before, after = (padded - scaled) // 2, (padded - scaled + 1) // 2
    pixels = np.pad(255 - pixels if invert else pixels, [(before[1], after[1]), (before[0], after[0]), (0, 0)])
    return pixels, Placement((scaled / size).astype(np.float32), before.astype(np.float32))
