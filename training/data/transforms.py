"""Augmenting an image, along with the points that are marked on it.

A small image is transformed whole. A large one becomes another source, which transforms only what is read from it.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fixcore.io.pixels import Pixels, white_level
from fixcore.io.sources import ArraySource, ImageSource, block_means
from fixcore.training.recipe import TaskConfig

SMALLEST_PATCH = 14  # Pasting shrinks nothing below this side.
FULL_ZOOM, FULL_TINT = 0.5, 0.3  # The bounds from which a pasted patch changes all that it can in size and in light.
BILINEAR, AFFINE = Image.Resampling.BILINEAR, Image.Transform.AFFINE

Points = NDArray[np.float64]


def augment(
    task: TaskConfig, source: ImageSource, points: Points, rng: np.random.Generator
) -> tuple[ImageSource, Points]:
    """Trim, mirror, warp and tint an image with (K, 2) points. The size changes, and no point is cut off."""
    room = [points.min(axis=0, initial=np.inf), source.size - points.max(axis=0, initial=-np.inf)]
    low, trimmed = np.minimum(rng.uniform(0, task.shift, (2, 2)) * source.size, np.divide(room, 2)).astype(int)
    size, mirror = source.size - trimmed - low, task.mirror and rng.random() < 0.5
    points = (points - low) * (-1, 1) + (size[0], 0) if mirror else points - low
    if not isinstance(source, ArraySource):
        matrix, origin, warped = _draw_warp(task, size, rng)
        flip = np.diag([-1 if mirror else 1, 1])
        inverse, corner = flip @ np.linalg.inv(matrix), np.add(low, (size[0] * mirror, 0))
        tint = _draw_tint(task, source.channels, rng)
        return Warped(source, warped, inverse, corner + inverse @ origin, tint), points @ matrix.T - origin

    pixels = source.pixels[low[1] : low[1] + size[1], low[0] : low[0] + size[0]]
    pixels = pixels[:, ::-1].copy() if mirror else pixels
    if not (task.rotate or task.zoom or task.shear or task.tint):
        return ArraySource(pixels), points
    matrix, origin, warped = _draw_warp(task, size, rng)
    if task.rotate or task.shear:
        inverse = np.linalg.pinv(matrix).astype(np.float64)
        pixels = _warp(pixels, warped, inverse, inverse @ origin)
    else:  # Several times faster.
        pixels = _with_pillow(_resamplable(pixels), lambda image: image.resize(warped, BILINEAR))
    return ArraySource(_draw_tint(task, source.channels, rng)(pixels)), points @ matrix.T - origin


def paste(task: TaskConfig, patch: Pixels, ground: ImageSource, rng: np.random.Generator) -> tuple[ImageSource, Points]:
    """`ground` with `patch` somewhere on it, and the patch's middle.

    Its size changes only as far as the task zooms, and its light only as far as the task tints.
    """
    resizing, relighting = min(1, task.zoom / FULL_ZOOM), min(1, task.tint / FULL_TINT)
    shape = np.array(patch.shape[1::-1])
    zoom = max(math.exp(resizing * rng.uniform(-1.2, 0.2)), min(1, SMALLEST_PATCH / shape.max()))
    size = np.rint(shape * zoom * rng.uniform(0.8, 1.1, 2) ** resizing).clip(1, ground.size).astype(int)
    x, y = rng.integers(ground.size - size + 1).tolist()
    under = ground.region(x, y, x + int(size[0]), y + int(size[1]), 1)
    patch = (patch * (white_level(under) / white_level(patch))).astype(np.float32)
    patch = _with_pillow(patch, lambda image: image.resize(size.tolist(), BILINEAR))
    patch = patch if ground.channels == 3 else patch.mean(axis=2, keepdims=True)
    haze, gain = rng.uniform((0, 0.55), (0.45, 1.2))
    haze, gain = haze * relighting, gain**relighting
    patch = ((1 - haze) * gain * patch + haze * under.mean(axis=(0, 1))).clip(0, white_level(under))
    pasted, middle = Pasted(ground, patch.astype(under.dtype), x, y), np.array([[x, y]]) + size / 2
    return ArraySource(pasted.region(0, 0, *ground.size, 1)) if isinstance(ground, ArraySource) else pasted, middle


def to_floats(pixels: Pixels) -> NDArray[np.float32]:
    """From 0 to 1."""
    return np.divide(pixels, white_level(pixels), dtype=np.float32)


class Warped:
    """A source whose point p is that of another at `inverse @ p + offset`. Beyond that one's edges it is black."""

    def __init__(
        self,
        source: ImageSource,
        size: tuple[int, int],
        inverse: Points,
        offset: Points,
        tint: Callable[[Pixels], Pixels],
    ) -> None:
        self.source, self.size, self.channels = source, size, source.channels
        self.inverse, self.offset, self.tint = inverse, offset, tint

    def thumbnail(self, factor: int) -> Pixels:
        # The last blocks reach past the edge.
        pixels = np.pad(self.source.thumbnail(factor), [(2, 2), (2, 2), (0, 0)], "edge")
        size = -(-self.size[0] // factor), -(-self.size[1] // factor)
        return self.tint(_warp(pixels, size, self.inverse, self.offset / factor + 2))

    def region(self, x0: int, y0: int, x1: int, y1: int, factor: int) -> Pixels:
        corners = np.array([[x0, y0], [x1, y0], [x0, y1], [x1, y1]]) @ self.inverse.T + self.offset
        low = np.clip(np.floor(corners.min(axis=0)) - 1, 0, np.subtract(self.source.size, 1)).astype(int)
        high = np.clip(np.ceil(corners.max(axis=0)) + 1, low + 1, self.source.size).astype(int)
        (left, top), (right, bottom) = low.tolist(), high.tolist()
        pixels = self.source.region(left, top, right, bottom, 1)
        return block_means(self.tint(_warp(pixels, (x1 - x0, y1 - y0), self.inverse, corners[0] - low)), factor)


class Pasted:
    """A source with a patch at (x, y)."""

    def __init__(self, ground: ImageSource, patch: Pixels, x: int, y: int) -> None:
        self.ground, self.size, self.channels = ground, ground.size, ground.channels
        self.patch, self.x, self.y = patch, x, y

    def thumbnail(self, factor: int) -> Pixels:
        patch = block_means(self.patch, factor)
        return _overlay(self.ground.thumbnail(factor), patch, round(self.x / factor), round(self.y / factor))

    def region(self, x0: int, y0: int, x1: int, y1: int, factor: int) -> Pixels:
        pixels = _overlay(self.ground.region(x0, y0, x1, y1, 1), self.patch, self.x - x0, self.y - y0)
        return block_means(pixels, factor)


def _overlay(pixels: Pixels, patch: Pixels, x: int, y: int) -> Pixels:
    result, patch = pixels.copy(), patch[max(-y, 0) :, max(-x, 0) :]
    under = result[max(y, 0) :, max(x, 0) :][: patch.shape[0], : patch.shape[1]]
    under[:] = patch[: under.shape[0], : under.shape[1]] * (white_level(pixels) / white_level(patch))
    return result


def _draw_warp(task: TaskConfig, size: Points, rng: np.random.Generator) -> tuple[Points, Points, tuple[int, int]]:
    """A point p goes to `matrix @ p - origin`, in an image of the size that comes last."""
    turn, zoom, stretch, shear = rng.uniform(-1, 1, 4)
    cos, sin = math.cos(math.radians(turn * task.rotate)), math.sin(math.radians(turn * task.rotate))
    scale = (1 + task.zoom) ** (zoom + np.array([stretch, -stretch]) / 4)
    matrix = np.array([[cos, task.shear * shear - sin], [sin, cos]]) * scale
    corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * size @ matrix.T
    width, height = np.rint(np.ptp(corners, axis=0)).clip(1).astype(int).tolist()
    if not (task.rotate or task.shear):  # It fills the whole pixels exactly.
        matrix = np.diag((width, height) / size)
    return matrix, corners.min(axis=0), (width, height)


def _draw_tint(task: TaskConfig, channels: int, rng: np.random.Generator) -> Callable[[Pixels], Pixels]:
    """A change of contrast, brightness and colour, for uint8 or for floats from 0 to 1."""
    if not task.tint:
        return lambda pixels: pixels
    gamma, gain, *cast = np.exp(rng.uniform(-task.tint, task.tint, 2 + channels))
    gains = gain * np.power(cast, 0.25)
    table = (255 * gains[:, None] * np.linspace(0, 1, 256) ** gamma).clip(0, 255).round().astype(np.uint8)

    def tint(pixels: Pixels) -> Pixels:
        if pixels.dtype == np.uint8:
            return np.stack([row.take(pixels[..., i]) for i, row in enumerate(table)], axis=2)
        return (gains.astype(np.float32) * pixels.clip(0) ** np.float32(gamma)).clip(0, 1)

    return tint


def _warp(pixels: Pixels, size: tuple[int, int], inverse: Points, offset: Points) -> Pixels:
    back = np.column_stack([inverse, offset]).ravel().tolist()
    return _with_pillow(_resamplable(pixels), lambda image: image.transform(size, AFFINE, back, BILINEAR))


def _resamplable(pixels: Pixels) -> Pixels:
    """uint8 stays so, and anything deeper becomes floats."""
    return pixels if pixels.dtype == np.uint8 else to_floats(pixels)


def _with_pillow(pixels: Pixels, change: Callable[[Image.Image], Image.Image]) -> Pixels:
    """Pillow takes colours only in uint8, and floats plane by plane."""
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return np.array(change(Image.fromarray(pixels)))
    return np.stack([np.asarray(change(Image.fromarray(plane))) for plane in np.moveaxis(pixels, 2, 0)], axis=2)
