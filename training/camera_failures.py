"""The ways in which a camera fails, imitated on a thumbnail.

Each takes (H, W, 3) floats from 0 to 1, the side of the blocks whose means they are, and a generator that draws how bad
the failure is: from where it begins to matter, to severe.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from fixcore.config import LUMA

Floats = NDArray[np.floating[Any]]


class Failure(NamedTuple):
    symptom: str  # As in "an image that is noisy".
    imitate: Callable[[Floats, int, Generator], Floats]
    in_colour: bool = False  # A grey model cannot see it.


def _defocus(pixels: Floats, block: int, rng: Generator) -> Floats:
    sigma = rng.uniform(0.5, 1.5)
    return ndimage.gaussian_filter(pixels, (sigma, sigma, 0), mode="nearest")


def _motion(degrees: float, pixels: Floats, block: int, rng: Generator) -> Floats:
    angle, length = np.radians(degrees + rng.uniform(-20, 20)), rng.uniform(2.5, 6)
    along = np.linspace(-length / 2, length / 2, 16)
    taps = np.arange(-3, 4)[:, None]
    down, across = (np.maximum(1 - abs(taps - along * step), 0) for step in (np.sin(angle), np.cos(angle)))
    return ndimage.correlate(pixels, (down @ across.T / len(along))[..., None], mode="nearest")


def _darken(pixels: Floats, block: int, rng: Generator) -> Floats:
    return pixels * rng.uniform(0.25, 0.55)


def _brighten(pixels: Floats, block: int, rng: Generator) -> Floats:
    return pixels * rng.uniform(1.7, 3)


def _veil(light: tuple[float, float], pixels: Floats, block: int, rng: Generator) -> Floats:
    """Mixed with a grey, whose range is `light`."""
    share = rng.uniform(0.45, 0.75)
    return (1 - share) * pixels + share * rng.uniform(*light)


def _noise(channels: int, pixels: Floats, block: int, rng: Generator) -> Floats:
    spread = rng.uniform(0.1, 0.25) / block
    return pixels + spread * rng.standard_normal((*pixels.shape[:2], channels), np.float32)


def _cover(turns: int, pixels: Floats, block: int, rng: Generator) -> Floats:
    covered = pixels.copy()
    side = np.rot90(covered, turns)
    side[: round(len(side) * rng.uniform(0.27, 0.6))] = rng.random() ** 2 * rng.uniform(0.6, 1, 3)  # Most are dark.
    return covered


def _lose_colour(pixels: Floats, block: int, rng: Generator) -> Floats:
    """Half are tinted, as by a night mode."""
    tint = rng.uniform(0.85, 1.15, 3) if rng.random() < 0.5 else np.ones(3)
    return _grey(pixels) * tint


def _fade(pixels: Floats, block: int, rng: Generator) -> Floats:
    grey = _grey(pixels)
    return grey + rng.uniform(0.1, 0.4) * (pixels - grey)


def _grey(pixels: Floats) -> Floats:
    return (pixels @ np.array(LUMA, np.float32))[..., None]


def _cast(degrees: float, pixels: Floats, block: int, rng: Generator) -> Floats:
    """Toward a hue, where red is at 0 degrees and green at 120."""
    hue = np.radians(degrees + rng.uniform(-45, 45))
    gains = np.exp(rng.uniform(0.25, 0.6) * np.cos(hue - np.radians([0, 120, 240])))
    return pixels * gains / max(1, gains.max() / 1.3)


FAILURES = (
    Failure("is out of focus", _defocus),
    *(Failure("is blurred by motion", partial(_motion, degrees)) for degrees in (0, 45, 90, 135)),
    Failure("is too dark", _darken),
    Failure("is too bright", _brighten),
    Failure("is foggy", partial(_veil, (0.7, 1))),
    Failure("has too little contrast", partial(_veil, (0.35, 0.7))),
    Failure("is noisy", partial(_noise, 1)),
    Failure("is noisy", partial(_noise, 3), in_colour=True),
    *(Failure("is partly covered", partial(_cover, turns)) for turns in range(4)),
    Failure("has lost its colour", _lose_colour, in_colour=True),
    Failure("has lost its colour", _fade, in_colour=True),
    *(Failure("has a colour cast", partial(_cast, degrees), in_colour=True) for degrees in (30, 120, 210, 300)),
)
