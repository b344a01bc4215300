"""Augmenting a small image, along with the points that are marked on it."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fixcore.io.pixels import Pixels, white_level
from fixcore.training.recipe import TaskConfig

SMALLEST_PATCH = 14  # Pasting shrinks nothing below this side.
FULL_ZOOM, FULL_TINT = 0.5, 0.3  # The bounds from which a pasted patch changes all that it can in size and in light.
BILINEAR, AFFINE = Image.Resampling.BILINEAR, Image.Transform.AFFINE

Points = NDArray[np.float64]


def augment(task: TaskConfig, image: Pixels, points: Points, rng: np.random.Generator) -> tuple[Pixels, Points]:
    """Trim, mirror, warp and tint an image with (K, 2) points. The size changes, and no point is cut off."""
    whole = np.array(image.shape[1::-1])
    room = [points.min(axis=0, initial=np.inf), whole - points.max(axis=0, initial=-np.inf)]
    low, trimmed = np.minimum(rng.uniform(0, task.shift, (2, 2)) * whole, np.divide(room, 2)).astype(int)
    size, mirror = whole - trimmed - low, task.mirror and rng.random() < 0.5
    points = (points - low) * (-1, 1) + (size[0], 0) if mirror else points - low
    pixels = image[low[1] : low[1] + size[1], low[0] : low[0] + size[0]]
    pixels = pixels[:, ::-1].copy() if mirror else pixels
    if not (task.rotate or task.zoom or task.shear or task.tint):
        return pixels, points
    matrix, origin, warped = _draw_warp(task, size, rng)
    if task.rotate or task.shear:
        inverse = np.linalg.pinv(matrix).astype(np.float64)
        pixels = _warp(pixels, warped, inverse, inverse @ origin)
    else:  # Several times faster.
        pixels = _with_pillow(_resamplable(pixels), lambda image: image.resize(warped, BILINEAR))
    return _draw_tint(task, image.shape[2], rng)(pixels), points @ matrix.T - origin


def paste(task: TaskConfig, patch: Pixels, ground: Pixels, rng: np.random.Generator) -> tuple[Pixels, Points]:
    """`ground` with `patch` somewhere on it, and the patch's middle.

    Its size changes only as far as the task zooms, and its light only as far as the task tints.
    """
    resizing, relighting = min(1, task.zoom / FULL_ZOOM), min(1, task.tint / FULL_TINT)
    shape, room = np.array(patch.shape[1::-1]), np.array(ground.shape[1::-1])
    zoom = max(math.exp(resizing * rng.uniform(-1.2, 0.2)), min(1, SMALLEST_PATCH / shape.max()))
    size = np.rint(shape * zoom * rng.uniform(0.8, 1.1, 2) ** resizing).clip(1, room).astype(int)
    x, y = rng.integers(room - size + 1).tolist()
    pasted = ground.copy()
    under = pasted[y : y + size[1], x : x + size[0]]
    patch = (patch * (white_level(under) / white_level(patch))).astype(np.float32)
    patch = _with_pillow(patch, lambda image: image.resize(size.tolist(), BILINEAR))
    patch = patch if ground.shape[2] == 3 else patch.mean(axis=2, keepdims=True)
    haze, gain = rng.uniform((0, 0.55), (0.45, 1.2))
    haze, gain = haze * relighting, gain**relighting
    under[:] = ((1 - haze) * gain * patch + haze * under.mean(axis=(0, 1))).clip(0, white_level(under))
    return pasted, np.array([[x, y]]) + size / 2


def to_floats(pixels: Pixels) -> NDArray[np.float32]:
    """From 0 to 1."""
    return np.divide(pixels, white_level(pixels), dtype=np.float32)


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
