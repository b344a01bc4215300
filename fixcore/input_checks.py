"""Whether an image is like those that a model was trained on, and the fixes for one that is not."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fixcore.config import Config
from fixcore.errors import UsageError
from fixcore.io.decode import Pixels, check_floats, check_pixel_count, to_uint8
from fixcore.kernels._native import brightness

SIZE_SLACK = 2.5  # A factor.
BRIGHTNESS_SLACK = 0.25


def tolerated(config: Config) -> tuple[float, float, float, float]:
    """The least and the most that draw no warning: of an image's longer side, and then of its brightness."""
    shortest, longest = map(max, config.seen_widths or (0, math.inf), config.seen_heights or (0, math.inf))
    dark, light = config.seen_brightness or (-math.inf, math.inf)
    return shortest / SIZE_SLACK, longest * SIZE_SLACK, dark - BRIGHTNESS_SLACK, light + BRIGHTNESS_SLACK


def strangeness(config: Config, pixels: Pixels) -> str:
    """What sets these (H, W, C) pixels far apart from the model's training, and the fix; or ""."""
    (shortest, longest, dark, light), (height, width, _), message = tolerated(config), pixels.shape, ""
    if not shortest <= max(width, height) <= longest:
        message = f" It is {width}×{height}, and they were {seen_sizes(config)}: pass resize=True (--resize)."
    if (found := brightness(pixels)) < dark or found > light:
        least, most = config.seen_brightness
        # Training on both sides of mid-grey means photos, whose negatives are no more familiar.
        helps = dark <= 1 - found <= light and not least < 0.5 < most
        fix = "pass invert=True (--invert)" if helps else "change its exposure, or train on images like it"
        message += f" Its brightness is {found:.2f}, and theirs was {least:.2f} to {most:.2f}: {fix}."
    return message and "this image is unlike those that the model was trained on, so the answer may be wrong." + message


def seen_sizes(config: Config) -> str:
    return " to ".join(dict.fromkeys(f"{x}×{y}" for x, y in zip(config.seen_widths, config.seen_heights, strict=True)))


class Placement(NamedTuple):
    """Where a point (x, y) of the original image is in the adapted one: at point * scale + offset."""

    scale: NDArray[np.float32]
    offset: NDArray[np.float32]

    def inward(self, points: NDArray[np.float32]) -> NDArray[np.float32]:
        return points * self.scale + self.offset

    def outward(self, points: NDArray[np.float32]) -> NDArray[np.float32]:
        return (points - self.offset) / self.scale


def adapt(config: Config, pixels: Pixels, resize: bool, invert: bool) -> tuple[Pixels, Placement]:
    """Invert, and scale into the sizes that the model saw. The shape is kept, and a side that falls short is padded."""
    for name, value in {"resize": resize, "invert": invert}.items():
        if not isinstance(value, bool | np.bool_):
            raise UsageError(f"{name} must be True or False, not {value!r}")
    if resize and not config.seen_widths:
        raise UsageError("resize needs a model that records the sizes that it was trained on, and this one does not")
    check_pixel_count(pixels.shape[1], pixels.shape[0], "resize and invert read all of them")
    if pixels.dtype.kind == "f":
        check_floats(pixels)
    pixels, size = to_uint8(pixels), np.array(pixels.shape[1::-1])
    scaled = padded = size
    if resize:
        least, most = np.transpose([config.seen_widths, config.seen_heights])
        scaled = np.rint(size * min((most / size).min(), max(1, (least / size).min()))).clip(1).astype(int)
        padded = np.maximum(scaled, least)
        check_pixel_count(int(padded[0]), int(padded[1]), "resize would make it")
        picture = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
        pixels = np.atleast_3d(np.asarray(picture.resize(scaled.tolist(), Image.Resampling.BILINEAR)))
    before, after = (padded - scaled) // 2, (padded - scaled + 1) // 2
    pixels = np.pad(255 - pixels if invert else pixels, [(before[1], after[1]), (before[0], after[0]), (0, 0)])
    return pixels, Placement((scaled / size).astype(np.float32), before.astype(np.float32))
